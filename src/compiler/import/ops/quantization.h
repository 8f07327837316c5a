// Linear quantisation: a real number is (quantised - zero point) * scale.
#pragma once

#include <optional>
#include <string_view>

#include "compiler/import/ops/narrow_types.h"

namespace castiron::ops {

// Which elements share a scale and a zero point: all of them if there is just one, else those at one position
// along `axis`, or else each run of `block` positions along it.
struct Granularity {
  int64_t axis = 1;
  int64_t block = 0;
};

// A scale or a zero point, shaped to broadcast against `x`.
Expr spread_over(Expr x, Expr parameter, const Granularity& granularity, std::string_view role);

// `x` less its zero point, which is of its type and broadcasts against it: as int32, which holds every such
// difference of narrower integers, or else as float32.
Expr centred(Expr x, std::optional<Expr> zero_point);

// Takes a float that is already divided by its scale. Integers round ties to even, and saturate.
Expr quantized(Expr steps, std::optional<Expr> zero_point, DType to, const Narrowing& narrowing = {});

}  // namespace castiron::ops
