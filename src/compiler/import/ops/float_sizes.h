// Sizes that an exporter computes through floats, such as ceil(height / 2.0).
#pragma once

#include <optional>

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

// graph::known_sizes, but it also follows float arithmetic wherever integers give the very same result.
// That holds while no float needs more digits than it has, which becomes a check.
std::optional<std::vector<Dim>> sizes_through_floats(Expr x);

}  // namespace castiron::ops
