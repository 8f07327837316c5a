#include "compiler/import/ops/resize.h"

#include "compiler/import/ops/maths.h"
#include "compiler/import/ops/reductions.h"
#include "compiler/import/ops/run_time.h"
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

// Positive unless the axis stays as it is.
Dim change(const ResizeAxis& axis) {
  const auto magnitude = [](const Dim& size) { return max(size, -size); };
  return magnitude(axis.scale.numerator - axis.scale.denominator) + magnitude(axis.start.numerator) +
         magnitude(axis.end.numerator - axis.end.denominator);
}

// The convergents of continued fractions, each up to the first that rounds to its float32.
struct Convergents {
  Expr goes_on;
  Expr rest;
  Fractions previous;
  Fractions current;

  Convergents next(Expr target) const {
    const auto largest = static_cast<double>(kLargestTerm);
    const Expr whole = floor(rest);
    const Fractions closer = {whole * current.numerators + previous.numerators,
                              whole * current.denominators + previous.denominators};
    const Expr advances = goes_on & less_equal(closer.denominators, largest);
    const Expr is_found = equal((closer.numerators / closer.denominators).cast(DType::Float32), target);
    return {advances & ~is_found,
            reciprocal(rest - whole),
            current,
            {where(advances, closer.numerators, current.numerators),
             where(advances, closer.denominators, current.denominators)}};
  }
  Expr any_goes_on() const { return reduce(graph::ReduceOp::Max, goes_on, {0}); }

  graph::Builder::Values carried() const {
    return {
        any_goes_on(),       goes_on, rest, previous.numerators, previous.denominators, current.numerators,
        current.denominators};
  }
  Convergents from_carried(const graph::Builder::Values& values) const {
    const auto at = [&](size_t i) { return rest.with(values[i]); };
    return {at(1), at(2), {at(3), at(4)}, {at(5), at(6)}};
  }
};

}  // namespace

Fractions simplest_fractions(Expr values, std::string_view role) {
  const Expr target = abs(values);
  const Expr is_in_range = less_equal(target, static_cast<double>(kLargestTerm));
  require(is_in_range, text("its {} holds a number that is out of range", role));
  const Expr rest = target.cast(DType::Float64);
  const Expr zero = broadcast(rest.scalar(0.0), rest.shape());
  const Expr one = broadcast(rest.scalar(1.0), rest.shape());
  Convergents state = {is_in_range, rest, {zero, one}, {one, zero}};
  // Constants fold step by step. Denominators grow at least as Fibonacci's numbers do, so the steps are few.
  while (known_size(state.any_goes_on()) == Dim(1)) state = state.next(target);
  if (!known_size(state.any_goes_on())) {
    state = state.from_carried(
        values.builder().loop({}, true, state.carried(), [&](const Dim&, const auto& carried) {
          return graph::Builder::Iteration{state.from_carried(carried).next(target).carried()};
        }));
  }
  const Expr magnitude = state.current.numerators.cast(DType::Int64);
  const Expr is_negative = less(values, 0.0);
  return {where(is_negative, -magnitude, magnitude), state.current.denominators.cast(DType::Int64)};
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
    if (change(axis) == Dim(0)) continue;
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
    const auto resample = [&] {
      return graph::Builder::Values{
          copies ? nearest(result, axis, rounded_line(line, axis.scale, method.rounding))
                 : interpolate(result, axis, line, method)};
    };
    const auto keep = [&] {
      Shape shape = result.shape();
      shape[axis.axis] = axis.size;
      return graph::Builder::Values{reshape(result, shape)};
    };
    result = x.with(builder.branch(axis.may_stay ? change(axis) : 1, resample, keep).front());
    if (crops) {
      const Expr within = aligned(inside_input(builder, input, axis), axis.axis, x.rank());
      inside = inside ? *inside & within : within;
    }
  }
  return (inside ? where(*inside, result, method.outside_value) : result).cast(x.dtype());
}

}  // namespace castiron::ops
