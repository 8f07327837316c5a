// pow, for floats and for integers.
#include "compiler/kernel/math/functions.h"

namespace castiron::kernel::math {
namespace {

// The exponents that models write out, as in a variance or GELU's cube. Empty for any other.
Val common_power(Val x, double y) {
  if (y == 1) return x;
  if (y == 2) return x * x;
  if (y == 3) return x * x * x;
  if (y == -1) return like(x, 1) / x;
  if (y != 0.5 && y != -0.5) return {};
  // Unlike sqrt, pow drops the sign of -0 and of -infinity.
  const Val root = select(is(x, -kInfinity), like(x, kInfinity), abs(sqrt(x)));
  return y > 0 ? root : like(x, 1) / root;
}

// exp magnifies the error of y log(x) by that product's size, so the product takes extra precision.
Val positive_power(Val x, Val y) {
  // This is far enough to overflow unless x is 1, which an infinite y would turn into NaN.
  y = clamp(y, -0x1p70, 0x1p70);
  if (!is_single(x)) return long_exp(long_scaled_log(x, y));
  return convert(exp(log(convert(x, DType::Float64)) * convert(y, DType::Float64)), DType::Float32);
}

Val is_whole(Val x) { return equal(round_even(x), x); }

}  // namespace

Val real_power(Val x, Val y) {
  if (const std::optional<double> constant = y.builder().real_constant(y)) {
    if (const Val power = common_power(x, *constant)) return power;
  }
  const Val magnitude = positive_power(abs(x), y);
  const Val is_odd = is_whole(y) & ~is_whole(y * 0.5);
  const Val is_complex = below(x, 0) & above(x, -kInfinity) & ~is_whole(y);
  const Val power = select(is_complex, like(x, kNaN), select(is_odd, copy_sign(magnitude, x), magnitude));
  return select(is(x, 1) | is(y, 0), like(x, 1), power);
}

Val integer_power(Val x, Val y) {
  Builder& builder = x.builder();
  // Only 1 and -1 have inverses, and for those the exponent's parity is all that counts.
  const Val is_inverse = below(y, 0);
  const Var exponent = builder.variable(select(is_inverse, y & 1, y));
  const Var square = builder.variable(x);
  const Var power = builder.variable(like(x, 1));
  builder.loop_while([&] { return any(above(exponent.get(), 0)); },
                     [&] {
                       const Val factor = square.get();
                       power.set(power.get() * select(is(exponent.get() & 1, 0), like(x, 1), factor));
                       square.set(factor * factor);
                       exponent.set(exponent.get() >> 1);
                     });
  return select(is_inverse & ~is(abs(x), 1), like(x, 0), power.get());
}

}  // namespace castiron::kernel::math
