// Resize, and Upsample, which it replaced.
#include "compiler/import/ops/resize.h"
#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/run_time.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

using ops::Coordinates;
using ops::Fraction;
using ops::Interpolation;
using ops::ResizeAxis;
using ops::Rounding;

void require_count(Layer& layer, const Dim& count, size_t needed, std::string_view role) {
  const auto wanted = static_cast<int64_t>(needed);
  layer.builder().require_equal(
      count, wanted,
      text("for an input of rank {}, its {} must have {{}} values, not {{}}", layer.input(0).rank(), role),
      {wanted, count});
}

// An operand that holds `count` floats.
Expr reals(Layer& layer, Expr operand, size_t count, std::string_view role) {
  require_count(layer, product(operand.shape()), count, role);
  return ops::reshape(operand, {static_cast<int64_t>(count)}).cast(DType::Float32);
}

std::vector<ResizeAxis> by_scales(Layer& layer, const std::vector<int>& axes, Expr operand) {
  const Expr scales = reals(layer, operand, axes.size(), "scales");
  const ops::Fractions fractions = ops::simplest_fractions(scales, "scales");
  ops::require(ops::greater(fractions.numerators, 0.0), "its scales must be positive");
  const Shape up = ops::read_sizes(fractions.numerators);
  const Shape down = ops::read_sizes(fractions.denominators);
  std::vector<ResizeAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim size = floor_div(layer.input(0).dim(axes[i]) * up[i], down[i]);
    resized.push_back(
        {.axis = axes[i], .size = size, .scale = {up[i], down[i]}, .may_stay = !up[i].is_constant()});
  }
  return resized;
}

// Gives every axis the smallest or the largest of their scales. Comparing floats keeps the choice in tensors.
void keep_aspect_ratio(Layer& layer, std::vector<ResizeAxis>& axes, bool smallest) {
  const auto real = [&](const Dim& size) {
    return ops::size_scalar(layer.builder(), size).cast(DType::Float64);
  };
  Expr up = real(axes.front().scale.numerator);
  Expr down = real(axes.front().scale.denominator);
  for (const ResizeAxis& axis : axes) {
    const auto& [numerator, denominator] = axis.scale;
    layer.builder().require(denominator - 1, "it cannot keep the aspect ratio of the empty axis {}",
                            {axis.axis});
    const Expr scaled = real(numerator) * down;
    const Expr excess = scaled - up * denominator;
    const Expr is_better = smallest ? ops::less(excess, 0.0) : ops::greater(excess, 0.0);
    up = ops::where(is_better, numerator, up);
    down = ops::where(is_better, denominator, down);
  }
  const Fraction common = {ops::read_size(up.cast(DType::Int64)), ops::read_size(down.cast(DType::Int64))};
  for (ResizeAxis& axis : axes) {
    axis.size =
        floor_div(2 * axis.scale.denominator * common.numerator + common.denominator, 2 * common.denominator);
    axis.scale = common;
  }
}

std::vector<ResizeAxis> by_sizes(Layer& layer, const std::vector<int>& axes) {
  const Expr list = layer.vector_input(3, "sizes");
  require_count(layer, list.dim(0), axes.size(), "sizes");
  const std::vector<Expr> sizes = ops::elements_of(ops::reshape(list, {std::ssize(axes)}));
  std::vector<ResizeAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim size = ops::read_count(sizes[i], "sizes");
    resized.push_back({.axis = axes[i],
                       .size = size,
                       .scale = {size, layer.input(0).dim(axes[i])},
                       .may_stay = !ops::known_size(sizes[i])});
  }
  const auto smallest = layer.choice<std::optional<bool>>(
      "keep_aspect_ratio_policy", {{"stretch", std::nullopt}, {"not_larger", true}, {"not_smaller", false}});
  if (smallest && !axes.empty()) keep_aspect_ratio(layer, resized, *smallest);
  return resized;
}

void set_regions(Layer& layer, std::vector<ResizeAxis>& axes) {
  const ops::Fractions region =
      ops::simplest_fractions(reals(layer, layer.input(1), 2 * axes.size(), "roi"), "roi");
  const std::vector<Expr> numerators = ops::elements_of(region.numerators);
  const Shape denominators = ops::read_sizes(region.denominators);
  const auto bound = [&](size_t i) { return Fraction{ops::read_signed(numerators[i]), denominators[i]}; };
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].start = bound(i);
    axes[i].end = bound(axes.size() + i);
    axes[i].may_stay = axes[i].may_stay || !denominators[i].is_constant();
  }
}

ops::ResizeMethod resize_method(Layer& layer) {
  return {
      .interpolation = layer.choice<Interpolation>("mode", {{"nearest", Interpolation::Nearest},
                                                            {"linear", Interpolation::Linear},
                                                            {"cubic", Interpolation::Cubic}}),
      .coordinates = layer.choice<Coordinates>("coordinate_transformation_mode",
                                               {{"half_pixel", Coordinates::HalfPixel},
                                                {"half_pixel_symmetric", Coordinates::HalfPixelSymmetric},
                                                {"pytorch_half_pixel", Coordinates::PytorchHalfPixel},
                                                {"tf_half_pixel_for_nn", Coordinates::HalfPixelForNearest},
                                                {"align_corners", Coordinates::AlignCorners},
                                                {"asymmetric", Coordinates::Asymmetric},
                                                {"tf_crop_and_resize", Coordinates::CropAndResize}}),
      .rounding = layer.choice<Rounding>("nearest_mode", {{"round_prefer_floor", Rounding::HalfDown},
                                                          {"round_prefer_ceil", Rounding::HalfUp},
                                                          {"floor", Rounding::Floor},
                                                          {"ceil", Rounding::Ceil}}),
      .cubic_coefficient = layer.real("cubic_coeff_a", -0.75F),
      .exclude_outside = layer.flag("exclude_outside"),
      .antialias = layer.flag("antialias"),
      .outside_value = layer.real("extrapolation_value", 0),
  };
}

Results resize(Layer& layer) {
  const Expr x = layer.input(0);
  const ops::ResizeMethod method = resize_method(layer);
  const std::vector<int> axes =
      ops::distinct_axes(x, layer.integers_or("axes", ops::axis_range(0, x.rank())));
  const auto is_given = [&](size_t position) {
    return layer.has_input(position) && product(layer.input(position).shape()) != Dim(0);
  };
  const bool has_scales = is_given(2);
  if (has_scales == is_given(3)) throw layer.invalid("Resize needs either scales or sizes, and not both");
  layer.without_effect("keep_aspect_ratio_policy");  // on scales
  std::vector<ResizeAxis> resized =
      has_scales ? by_scales(layer, axes, layer.input(2)) : by_sizes(layer, axes);

  layer.without_effect(1);  // unless it crops
  if (method.coordinates == Coordinates::CropAndResize) {
    // The standard's text and its reference code give such a result different sizes.
    if (has_scales)
      throw layer.unsupported("tf_crop_and_resize by scales", "give the result's sizes instead");
    set_regions(layer, resized);
  }
  // The corners that are aligned are those of the result, whose length is rounded.
  if (method.coordinates == Coordinates::AlignCorners) {
    for (ResizeAxis& axis : resized) axis.scale = {axis.size, x.dim(axis.axis)};
  }
  return ops::resize(x, resized, method);
}

Expr upsample_scales(Layer& layer) {
  if (layer.opset() >= 9) return layer.input(1);
  if (layer.opset() >= 7) return layer.constant(layer.reals_tensor("scales"));
  const std::vector<double> scales = {1, 1, layer.real("height_scale"), layer.real("width_scale")};
  return layer.constant(Tensor::from_doubles(DType::Float32, {4}, scales));
}

// Upsample, and Resize in opset 10.
Results upsample(Layer& layer) {
  const Expr x = layer.input(0);
  const Expr scales = upsample_scales(layer);
  const ops::ResizeMethod method = {
      .interpolation = layer.choice<Interpolation>(
          "mode", {{"nearest", Interpolation::Nearest},
                   {layer.opset() < 7 ? "bilinear" : "linear", Interpolation::Linear}}),
      .coordinates = Coordinates::Asymmetric,
      .rounding = Rounding::CeilWhenShrinking,
  };
  return ops::resize(x, by_scales(layer, ops::distinct_axes(x, ops::axis_range(0, x.rank())), scales),
                     method);
}

constexpr Operator kOperators[] = {
    {"Resize", 10, upsample},
    {"Resize", 11, resize},
    {"Upsample", 1, upsample},
};

}  // namespace

Operators resize_operators() { return kOperators; }

}  // namespace castiron::onnx
