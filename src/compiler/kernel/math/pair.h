// Numbers of about 100 bits, as the sum of two float64 values. Nothing here needs a fused multiply-add.
#pragma once

#include "compiler/kernel/math/support.h"

namespace castiron::kernel::math {

// `high` is the sum, rounded.
struct Pair {
  Val high;
  Val low;
};

// The leading 26 bits of x and the rest, so that either times another 26 bits is exact.
inline Pair halves(Val x) {
  const Val high = bitcast(bits_of(x) & -(int64_t{1} << 27), x.type());
  return {high, x - high};
}

inline Pair exact_sum(Val a, Val b) {
  const Val sum = a + b;
  const Val from_b = sum - a;
  return {sum, (a - (sum - from_b)) + (b - from_b)};
}

inline Pair long_product(Val a, Val b) {
  const Pair x = halves(a);
  const Pair y = halves(b);
  const Val product = a * b;
  return {product, x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
}

// Adds a correction that is far smaller than the pair.
inline Pair corrected(const Pair& a, Val correction) {
  const Val low = a.low + correction;
  const Val high = a.high + low;
  return {high, low - (high - a.high)};
}

inline Pair pair_like(Val model, Table parts) { return {like(model, parts[0]), like(model, parts[1])}; }

inline Pair operator+(const Pair& a, Val b) { return corrected(exact_sum(a.high, b), a.low); }
inline Pair operator+(const Pair& a, const Pair& b) { return corrected(a + b.high, b.low); }
inline Pair operator*(const Pair& a, Val b) { return corrected(long_product(a.high, b), a.low * b); }
inline Pair operator*(const Pair& a, const Pair& b) { return corrected(a * b.high, a.high * b.low); }

inline Pair operator/(Val a, const Pair& b) {
  const Val quotient = a / b.high;
  const Pair product = b * quotient;
  return {quotient, (a - product.high - product.low) / b.high};
}

}  // namespace castiron::kernel::math
