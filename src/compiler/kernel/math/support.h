// What the maths is written with: literals beside values, and the fields of a float.
#pragma once

#include <concepts>
#include <cstdint>
#include <limits>
#include <span>

#include "compiler/kernel/builder.h"

namespace castiron::kernel::math {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// A constant of the type of `model`.
inline Val like(Val model, double value) { return model.builder().real(model.type(), value); }
Val like(Val model, std::integral auto value) {
  return model.builder().integer(model.type(), static_cast<int64_t>(value));
}

template <typename T>
concept Literal = std::integral<T> || std::floating_point<T>;

Val operator+(Val a, Literal auto b) { return a + like(a, b); }
Val operator-(Val a, Literal auto b) { return a - like(a, b); }
Val operator*(Val a, Literal auto b) { return a * like(a, b); }
Val operator&(Val a, Literal auto b) { return a & like(a, b); }
Val operator|(Val a, Literal auto b) { return a | like(a, b); }
Val operator<<(Val a, Literal auto b) { return a << like(a, b); }
Val operator>>(Val a, Literal auto b) { return a >> like(a, b); }
Val is(Val a, Literal auto b) { return equal(a, like(a, b)); }
Val below(Val a, Literal auto b) { return less(a, like(a, b)); }
Val above(Val a, Literal auto b) { return less(like(a, b), a); }
inline Val is_nan(Val x) { return not_equal(x, x); }

// These keep a NaN in `x`, and have the form of x86's min and max instructions.
inline Val at_most(Val x, Val limit) { return select(less(limit, x), limit, x); }
inline Val at_least(Val x, Val limit) { return select(less(x, limit), limit, x); }
Val at_most(Val x, Literal auto limit) { return at_most(x, like(x, limit)); }
Val at_least(Val x, Literal auto limit) { return at_least(x, like(x, limit)); }
inline Val clamp(Val x, double low, double high) { return at_most(at_least(x, low), high); }

inline int bit_width(DType element) { return 8 * static_cast<int>(dtype_bytes(element)); }
inline bool is_single(Val x) { return x.type().element == DType::Float32; }

struct FloatFormat {
  DType bits;  // the signed integer of the same width
  int fraction_bits;
  int bias;
  int64_t sign_mask;
  double smallest_normal;
  // Adding this rounds a moderate number to an integer, which then lies in the low bits of the sum.
  double rounder;
};
const FloatFormat& format_of(Val x);

inline Val reinterpret(Val x, DType element) { return bitcast(x, x.type().with_element(element)); }
inline Val bits_of(Val x) { return reinterpret(x, format_of(x).bits); }
inline Val sign_bit(Val x) { return bits_of(x) & format_of(x).sign_mask; }
// `x` negated where `sign`, which has no other bit, is set.
inline Val flip_sign(Val x, Val sign) { return bitcast(bits_of(x) ^ sign, x.type()); }
inline Val copy_sign(Val magnitude, Val x) {
  return bitcast(bits_of(abs(magnitude)) | sign_bit(x), x.type());
}

// x = significand * 2^exponent. Both are finite floats whatever x is.
struct Decomposed {
  Val significand;
  Val exponent;
};
// For a positive normal x, with the significand in [lowest, 2 * lowest).
Decomposed decompose(Val x, double lowest);
// For a float that holds the exponent of a normal number.
Val power_of_two(Val exponent);

using Table = std::span<const double>;
inline Table table_for(Val x, Table single, Table twice) { return is_single(x) ? single : twice; }
Val polynomial(Val x, Table coefficients);

}  // namespace castiron::kernel::math
