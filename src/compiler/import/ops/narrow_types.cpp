#include "compiler/import/ops/narrow_types.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "compiler/import/ops/maths.h"

namespace castiron::ops {
namespace {

using graph::BinaryOp;

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

// A float with a sign bit. The codes are those of positive numbers.
struct NarrowFloat {
  DType dtype;
  int fraction_bits;
  int bias;
  int largest;
  int overflow;  // what comes after the largest: infinity, NaN, or nothing new
  int nan;       // float4 has none, and takes -0 for it

  int sign() const { return 1 << (dtype_bits(dtype) - 1); }
  bool nan_is_negative_zero() const { return overflow == sign(); }
  double least_subnormal() const { return std::ldexp(1, 1 - bias - fraction_bits); }
};

constexpr std::array<NarrowFloat, 5> kNarrowFloats = {{
    {DType::Float8E4M3FN, 3, 7, 0x7e, 0x7f, 0x7f},
    {DType::Float8E4M3FNUZ, 3, 8, 0x7f, 0x80, 0x80},
    {DType::Float8E5M2, 2, 15, 0x7b, 0x7c, 0x7e},
    {DType::Float8E5M2FNUZ, 2, 16, 0x7f, 0x80, 0x80},
    {DType::Float4E2M1FN, 1, 1, 0x7, 0x7, 0x8},
}};

const NarrowFloat& narrow_float(DType dtype) {
  return *std::ranges::find(kNarrowFloats, dtype, &NarrowFloat::dtype);
}

struct WideFloat {
  DType bits;
  int fraction_bits;
  int64_t bias;
};
constexpr WideFloat kSingle = {DType::Int32, 23, 127};
constexpr WideFloat kDouble = {DType::Int64, 52, 1023};

Expr reinterpreted(Expr x, DType to) { return x.with(x.builder().bitcast(x, to)); }
Expr shifted_left(Expr x, int count) { return binary(BinaryOp::ShiftLeft, x, Dim(count)); }
Expr shifted_right(Expr x, int count) { return binary(BinaryOp::ShiftRight, x, Dim(count)); }

Expr decoded_integer(Expr code, DType dtype) {
  const int spare = 8 - dtype_bits(dtype);
  return shifted_right(shifted_left(holds_signed_integers(dtype) ? code.cast(DType::Int8) : code, spare),
                       spare);
}

Expr decoded_power(Expr code) {
  // The least, 2^-127, is a subnormal float32.
  const Expr bits = maximum(shifted_left(code, kSingle.fraction_bits), Dim(1 << (kSingle.fraction_bits - 1)));
  return where(equal(code, Dim(0xff)), kNan, reinterpreted(bits, DType::Float32));
}

Expr decoded_float(Expr code, const NarrowFloat& format) {
  const Expr magnitude = code & Dim(format.sign() - 1);
  const Expr rebiased = magnitude + Dim((kSingle.bias - format.bias) << format.fraction_bits);
  const Expr normal =
      reinterpreted(shifted_left(rebiased, kSingle.fraction_bits - format.fraction_bits), DType::Float32);
  const Expr subnormal = magnitude.cast(DType::Float32) * format.least_subnormal();
  Expr value = where(less(magnitude, Dim(1 << format.fraction_bits)), subnormal, normal);
  value = where(
      format.nan_is_negative_zero() ? equal(code, Dim(format.nan)) : greater(magnitude, Dim(format.largest)),
      kNan, value);
  if (format.dtype == DType::Float8E5M2) {
    value = where(equal(magnitude, Dim(format.overflow)), std::numeric_limits<double>::infinity(), value);
  }
  return where(equal(code & Dim(format.sign()), 0.0), value, -value);
}

Expr integer_code(Expr x, DType to) {
  const Expr whole = is_float(x.dtype()) ? round(widened(x)).cast(DType::Int64) : x;
  return whole.cast(DType::UInt8) & Dim((1 << dtype_bits(to)) - 1);
}

// |x| as float64. Kernels flush a subnormal float32 to zero, so that is read from its bits. An integer too
// long for float64 keeps a trace of its last bits, so that it is not rounded twice.
Expr exact_magnitude(Expr x) {
  x = widened(x);
  if (x.dtype() == DType::Float32) {
    const Expr bits = reinterpreted(x, kSingle.bits) & Dim(std::numeric_limits<int32_t>::max());
    const Expr is_subnormal = less(bits, Dim(1 << kSingle.fraction_bits));
    const Expr subnormal = bits.cast(DType::Float64) * 0x1p-149;
    return where(is_subnormal, subnormal, abs(x).cast(DType::Float64));
  }
  if (!is_integer(x.dtype()) || dtype_bytes(x.dtype()) < 8) return abs(x.cast(DType::Float64));
  const Dim lost = (1 << 11) - 1;
  const Expr low = x & lost;
  const Expr traced = (x | (low + lost)) & ~x.scalar(lost);
  return abs(where(less(x, 0x1p53), x, traced).cast(DType::Float64));
}

Expr power_code(Expr x, const Narrowing& narrowing) {
  constexpr double kLeast = 0x1p-127;
  constexpr double kLargest = 0x1p127;
  constexpr int64_t kWhole = int64_t{1} << kDouble.fraction_bits;
  const Expr size = exact_magnitude(x);
  const Expr inside = minimum(maximum(size, kLeast), kLargest);
  int64_t carry = narrowing.rounding == PowerRounding::Up ? kWhole - 1 : 0;
  if (narrowing.rounding == PowerRounding::Nearest) carry = kWhole / 2;
  const Expr exponent =
      shifted_right(reinterpreted(inside, kDouble.bits) + Dim(carry), kDouble.fraction_bits);
  const Expr is_number = equal(size, narrowing.saturate ? size : inside);
  return where(is_number, exponent - Dim(kDouble.bias - kSingle.bias), Dim(0xff));
}

Expr float_code(Expr x, const NarrowFloat& format, const Narrowing& narrowing) {
  // An integer that float32 would round is far out of range anyway.
  const bool is_double = x.dtype() == DType::Float64;
  const WideFloat& wide = is_double ? kDouble : kSingle;
  if (!is_double) x = x.cast(DType::Float32);
  const Expr size = abs(x);

  // A fraction that rounds up to one carries into the exponent by itself.
  const int dropped = wide.fraction_bits - format.fraction_bits;
  const Expr rebiased = reinterpreted(size, wide.bits) - Dim((wide.bias - format.bias) << wide.fraction_bits);
  const Expr is_odd = shifted_right(rebiased, dropped) & 1.0;
  const Expr normal = shifted_right(rebiased + is_odd + Dim((int64_t{1} << (dropped - 1)) - 1), dropped);
  const Expr subnormal = round(size * (1 / format.least_subnormal())).cast(wide.bits);
  const Expr rounded = where(less(size, std::ldexp(1, 1 - format.bias)), subnormal, normal);
  const Expr magnitude = minimum(rounded, Dim(narrowing.saturate ? format.largest : format.overflow));

  Expr is_negative = less(reinterpreted(x, wide.bits), 0.0);
  Expr is_lost = is_nan(x);
  if (format.nan_is_negative_zero()) {
    is_negative = is_negative & greater(magnitude, 0.0);
    if (!narrowing.saturate_infinity) is_lost = is_lost | is_infinite(x);
  }
  const Expr code = where(is_lost, Dim(format.nan), magnitude);
  return where(is_negative, code | Dim(format.sign()), code);
}

}  // namespace

bool holds_signed_integers(DType dtype) {
  return is_signed_integer(dtype) || dtype == DType::Int4 || dtype == DType::Int2;
}

bool holds_integers(DType dtype) {
  return holds_signed_integers(dtype) || is_unsigned_integer(dtype) || dtype == DType::UInt4 ||
         dtype == DType::UInt2;
}

Expr decoded(Expr x) {
  if (!is_opaque(x.dtype())) return x;
  const Expr code = reinterpreted(x, DType::UInt8);
  if (holds_integers(x.dtype())) return decoded_integer(code, x.dtype());
  if (x.dtype() == DType::Float8E8M0FNU) return decoded_power(code.cast(kSingle.bits));
  return decoded_float(code.cast(kSingle.bits), narrow_float(x.dtype()));
}

Expr convert(Expr x, DType to, const Narrowing& narrowing) {
  // Of all casts to the same type, only this one changes anything: it saturates infinities.
  if (x.dtype() == to && to != DType::Float8E5M2) return x;
  const bool may_be_flushed =
      x.dtype() == DType::Float8E8M0FNU && (to == DType::Float64 || to == DType::Bool);
  x = may_be_flushed ? exact_magnitude(decoded(x)) : decoded(x);
  if (!is_opaque(to)) return x.cast(to);
  if (holds_integers(to)) return reinterpreted(integer_code(x, to), to);
  const Expr code =
      to == DType::Float8E8M0FNU ? power_code(x, narrowing) : float_code(x, narrow_float(to), narrowing);
  return reinterpreted(code.cast(DType::UInt8), to);
}

Expr bitcast(Expr x, DType to) {
  if (dtype_bits(x.dtype()) != dtype_bits(to)) {
    throw x.invalid(text("it cannot read the {} bits of {} as the {} bits of {}", dtype_bits(x.dtype()),
                         dtype_name(x.dtype()), dtype_bits(to), dtype_name(to)));
  }
  if (x.dtype() == DType::Bool) x = x.cast(DType::UInt8);
  return to == DType::Bool ? reinterpreted(x, DType::UInt8).cast(to) : reinterpreted(x, to);
}

}  // namespace castiron::ops
