// Einstein summation, as transposes and matrix products.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

// NumPy's notation. The operands, of which there is at least one, are multiplied from left to right.
Expr einsum(std::string_view equation, const std::vector<Expr>& operands);

}  // namespace castiron::ops
