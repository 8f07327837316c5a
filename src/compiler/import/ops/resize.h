// Resampling, one axis at a time. Coordinates are exact fractions, so no tie depends on a rounding error.
#pragma once

#include <string_view>
#include <vector>

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

struct Fraction {
  Dim numerator = 1;
  Dim denominator = 1;  // positive
};

struct Fractions {
  Expr numerators;
  Expr denominators;
};

// What the author of each element of a float32 vector meant by it: 7/10 for 0.7f. One that is not finite or
// is out of all proportion is an error, which names the vector by its `role`.
Fractions simplest_fractions(Expr values, std::string_view role);

enum class Interpolation : uint8_t { Nearest, Linear, Cubic };

// How a position of the result maps to the input, under ONNX's names.
enum class Coordinates : uint8_t {
  HalfPixel,
  HalfPixelSymmetric,
  PytorchHalfPixel,
  HalfPixelForNearest,
  AlignCorners,
  Asymmetric,
  CropAndResize,
};

enum class Rounding : uint8_t {
  HalfDown,
  HalfUp,
  Floor,
  Ceil,
  CeilWhenShrinking,  // and Floor otherwise
};

struct ResizeMethod {
  Interpolation interpolation = Interpolation::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Rounding rounding = Rounding::HalfDown;
  double cubic_coefficient = -0.75;
  bool exclude_outside = false;
  bool antialias = false;
  double outside_value = 0;  // of Coordinates::CropAndResize
};

struct ResizeAxis {
  int axis;
  Dim size;
  Fraction scale;
  // The region of Coordinates::CropAndResize.
  Fraction start = {0, 1};
  Fraction end = {1, 1};
  // Whether to find out at run time if the axis stays as it is, and skip it then.
  bool may_stay = false;
};

Expr resize(Expr x, const std::vector<ResizeAxis>& axes, const ResizeMethod& method);

}  // namespace castiron::ops
