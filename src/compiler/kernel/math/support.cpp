#include "compiler/kernel/math/support.h"

#include "support/error.h"

namespace castiron::kernel::math {

const FloatFormat& format_of(Val x) {
  static constexpr FloatFormat kSingle{DType::Int32, 23, 127, INT32_MIN, 0x1p-126, 0x1.8p23};
  static constexpr FloatFormat kDouble{DType::Int64, 52, 1023, INT64_MIN, 0x1p-1022, 0x1.8p52};
  const DType element = x.type().element;
  ensure(is_float(element), "a kernel applies a function of floats to {}", dtype_name(element));
  return is_single(x) ? kSingle : kDouble;
}

Decomposed decompose(Val x, double lowest) {
  const int fraction_bits = format_of(x).fraction_bits;
  const Val exponent = (bits_of(x) - bits_of(like(x, lowest))) >> fraction_bits;
  // Few CPUs convert vectors of int64.
  return {bitcast(bits_of(x) - (exponent << fraction_bits), x.type()),
          convert(convert(exponent, DType::Int32), x.type().element)};
}

Val power_of_two(Val exponent) {
  const FloatFormat& format = format_of(exponent);
  return bitcast(bits_of(exponent + (format.rounder + format.bias)) << format.fraction_bits, exponent.type());
}

Val polynomial(Val x, Table coefficients) {
  Val sum = like(x, coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = multiply_add(sum, x, like(x, coefficients[i]));
  return sum;
}

}  // namespace castiron::kernel::math
