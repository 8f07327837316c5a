// Conversions to and from the 8-bit floats and the narrower types, whose bits are all that a graph can read.
#pragma once

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

// The same numbers as float32, int8 or uint8 if their type is opaque, and otherwise `x`.
Expr decoded(Expr x);

// Of the integer types, opaque or not.
bool holds_integers(DType dtype);
bool holds_signed_integers(DType dtype);

// Nearest sends a tie up.
enum class PowerRounding : uint8_t { Up, Down, Nearest };

struct Narrowing {
  // Whether a number beyond an 8-bit float's range becomes its limit, and not infinity or NaN.
  bool saturate = true;
  // If not, an infinity becomes NaN in the "fnuz" types even when finite numbers saturate.
  bool saturate_infinity = true;
  PowerRounding rounding = PowerRounding::Up;  // of float8_e8m0fnu, which holds only powers of two
};

// A cast between any two types. An opaque one is reached by rounding once, ties to even; integers then wrap.
Expr convert(Expr x, DType to, const Narrowing& narrowing = {});

// The types must have equally many bits.
Expr bitcast(Expr x, DType to);

}  // namespace castiron::ops
