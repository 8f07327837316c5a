#include "compiler/import/ops/resize.h"

#include <cmath>
#include <utility>

#include "compiler/import/ops/maths.h"
#include "compiler/import/ops/reductions.h"
#include "compiler/import/ops/views.h"

namespace castiron::ops {
namespace {

constexpr int64_t kLargestTerm = int64_t{1} << 24;
// Up to this many taps are added one by one, which fuses; more are a reduction.
constexpr int64_t kUnrolledTaps = 4;

// Position o of the result reads the input at (slope * o + offset) / divisor.
struct Line {
  Dim slope;
  Dim offset;
  Dim divisor;
};

Line source_line(const Dim& input, const ResizeAxis& axis, Coordinates coordinates) {
  const auto& [up, down] = axis.scale;
  const Dim several = min(max(axis.size - 1, 0), 1);
  switch (coordinates) {
    case Coordinates::HalfPixel: return {2 * down, down - up, 2 * up};
    case Coordinates::PytorchHalfPixel: return {2 * down, (down - up) * several, 2 * up};
    case Coordinates::HalfPixelSymmetric:
      return {2 * down, down - up + input * up - axis.size * down, 2 * up};
    case Coordinates::HalfPixelForNearest: return {2 * down, down, 2 * up};
    case Coordinates::Asymmetric: return {down, 0, up};
    case Coordinates::AlignCorners: return {(input - 1) * down, 0, max(input * up - down, 1)};
    case Coordinates::CropAndResize: break;
  }
  const Dim start = axis.start.numerator * axis.end.denominator * (input - 1);
  const Dim length = axis.end.numerator * axis.start.denominator * (input - 1) - start;
  const Dim steps = max(axis.size - 1, 1);
  // A single sample is taken from the middle of the region.
  return {2 * length, 2 * start * steps + length * (1 - several),
          2 * axis.start.denominator * axis.end.denominator * steps};
}

// The line whose floor is the nearest element.
Line rounded_line(const Line& line, const Fraction& scale, Rounding rounding) {
  const auto& [slope, offset, divisor] = line;
  switch (rounding) {
    case Rounding::Floor: return line;
    case Rounding::Ceil: return {slope, offset + divisor - 1, divisor};
    case Rounding::HalfUp: return {2 * slope, 2 * offset + divisor, 2 * divisor};
    case Rounding::HalfDown: return {2 * slope, 2 * offset + divisor - 1, 2 * divisor};
    case Rounding::CeilWhenShrinking: break;
  }
  const Dim shrinking = min(max(scale.denominator - scale.numerator, 0), 1);
  return {slope, offset + (divisor - 1) * shrinking, divisor};
}

// The same scale, as a plain number if it is a whole one.
Fraction reduced(const Fraction& scale) {
  const Dim whole = floor_div(scale.numerator, scale.denominator);
  return whole.is_constant() && whole * scale.denominator == scale.numerator ? Fraction{whole, 1} : scale;
}

// Whether the floor of the line is o / count.
bool repeats_each(const Line& line, const Dim& count) {
  return line.slope * count == line.divisor && provably_nonnegative(line.offset) &&
         provably_less(line.offset, line.slope);
}

struct Sample {
  Expr whole;
  Expr rest;  // over the line's divisor
};

Sample sample(graph::Builder& builder, const Line& line, const Dim& count) {
  const Expr scaled = positions(builder, count) * line.slope + line.offset;
  const Expr divisor = scaled.scalar(line.divisor);
  const Expr rest =
      provably_nonnegative(min(line.slope, line.offset)) ? scaled % divisor : floor_mod(scaled, divisor);
  return {(scaled - rest) / divisor, rest};
}

Expr clamped(Expr position, const Dim& size) { return minimum(maximum(position, 0.0), size - 1); }

Expr nearest(Expr x, const ResizeAxis& axis, const Line& line) {
  const Dim& input = x.dim(axis.axis);
  const Dim& count = axis.scale.numerator;
  if (axis.size == input * count && repeats_each(line, count)) {
    Shape counts(x.rank(), 1);
    counts[axis.axis] = count;
    return repeat_elements(x, counts);
  }
  return gather(x, clamped(sample(x.builder(), line, axis.size).whole, input), axis.axis);
}

Expr filter_weight(Expr distance, const ResizeMethod& method) {
  if (method.interpolation == Interpolation::Linear) return relu(1.0 - distance);
  const double a = method.cubic_coefficient;
  const Expr near = (distance * (a + 2) - (a + 3)) * distance * distance + 1.0;
  const Expr far = (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a;
  const Expr tail = where(less(distance, 2.0), far, 0.0);
  return where(less_equal(distance, 1.0), near, tail);
}

Expr interpolate(Expr x, const ResizeAxis& axis, const Line& line, const ResizeMethod& method) {
  graph::Builder& builder = x.builder();
  const auto& [up, down] = axis.scale;
  // Antialiasing widens the filter by the factor that the axis shrinks.
  const Fraction width = method.antialias ? Fraction{max(up, down), up} : Fraction{};
  const int64_t radius = method.interpolation == Interpolation::Linear ? 1 : 2;
  const Dim reach = ceil_div(radius * width.numerator, width.denominator);

  // Reads and weights are [taps, positions].
  const auto [whole, rest] = sample(builder, line, axis.size);
  const Expr tap = unsqueeze(positions(builder, 2 * reach) - (reach - 1), {1});
  const Expr wanted = whole + tap;
  const Expr read = clamped(wanted, x.dim(axis.axis));
  Expr distance = abs(tap * line.divisor - rest).cast(x.dtype()) / line.divisor;
  if (method.antialias) distance = distance * width.denominator / width.numerator;
  Expr weights = filter_weight(distance, method);
  if (method.exclude_outside) weights = where(equal(read, wanted), weights, 0.0);
  if (method.exclude_outside || method.antialias) weights = weights / sum(weights, {0});

  if (!reach.is_constant() || 2 * reach.value() > kUnrolledTaps) {
    const Expr values = gather(x, read, axis.axis);
    return squeeze(sum(values * aligned(weights, axis.axis, values.rank()), {axis.axis}), {axis.axis});
  }
  const auto term = [&](int64_t t) {
    const Expr values = gather(x, squeeze(narrow(read, 0, t, 1), {0}), axis.axis);
    return values * aligned(squeeze(narrow(weights, 0, t, 1), {0}), axis.axis, x.rank());
  };
  Expr total = term(0);
  for (int64_t t = 1; t < 2 * reach.value(); ++t) total = total + term(t);
  return total;
}

Expr inside_input(graph::Builder& builder, const Dim& input, const ResizeAxis& axis) {
  const Line line = source_line(input, axis, Coordinates::CropAndResize);
  const Expr scaled = positions(builder, axis.size) * line.slope + line.offset;
  const Expr after_start = greater_equal(scaled, 0.0);
  return after_start & less_equal(scaled, (input - 1) * line.divisor);
}

}  // namespace

std::optional<Fraction> simplest_fraction(float value) {
  if (!(std::abs(value) <= static_cast<float>(kLargestTerm))) return std::nullopt;
  // The convergents of its continued fraction, up to the first that rounds to it.
  std::pair<int64_t, int64_t> previous = {0, 1};
  std::pair<int64_t, int64_t> current = {1, 0};
  double rest = std::abs(value);
  while (rest <= kLargestTerm) {
    const auto whole = static_cast<int64_t>(rest);
    const std::pair next = {whole * current.first + previous.first, whole * current.second + previous.second};
    if (next.second > kLargestTerm) break;
    previous = std::exchange(current, next);
    const double ratio = static_cast<double>(current.first) / static_cast<double>(current.second);
    if (static_cast<float>(ratio) == std::abs(value)) break;
    rest = 1 / (rest - static_cast<double>(whole));
  }
  return Fraction{value < 0 ? -current.first : current.first, current.second};
}

Expr resize(Expr x, const std::vector<ResizeAxis>& axes, const ResizeMethod& method) {
  graph::Builder& builder = x.builder();
  const bool crops = method.coordinates == Coordinates::CropAndResize;
  const bool copies = method.interpolation == Interpolation::Nearest;
  if (!copies && !is_float(x.dtype())) {
    throw builder.error(ErrorKind::Unsupported,
                        text("interpolating {} is not supported", dtype_name(x.dtype())),
                        "cast the image to float32 before resizing it");
  }
  Expr result = copies ? x : widened(x);
  std::optional<Expr> inside;
  for (ResizeAxis axis : axes) {
    const Dim& input = x.dim(axis.axis);
    const bool whole_region = axis.start.numerator == Dim(0) && axis.end.numerator == axis.end.denominator;
    if (axis.scale.numerator == axis.scale.denominator && whole_region) continue;
    builder.require(axis.size, "it cannot resize axis {} to {}", {axis.axis, axis.size});
    if (axis.size == Dim(0)) {
      result = narrow(result, axis.axis, 0, 0);
      continue;
    }
    axis.scale = reduced(axis.scale);
    if (!axis.scale.denominator.is_constant() || input == Dim(0)) {
      builder.require(input - min(axis.size, 1), "it cannot resize the empty axis {} to {}",
                      {axis.axis, axis.size});
    }
    const Line line = source_line(input, axis, method.coordinates);
    result = copies ? nearest(result, axis, rounded_line(line, axis.scale, method.rounding))
                    : interpolate(result, axis, line, method);
    if (crops) {
      const Expr within = aligned(inside_input(builder, input, axis), axis.axis, x.rank());
      inside = inside ? *inside & within : within;
    }
  }
  return (inside ? where(*inside, result, method.outside_value) : result).cast(x.dtype());
}

}  // namespace castiron::ops
