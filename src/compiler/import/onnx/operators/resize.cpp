// Resize, and Upsample, which it replaced.
#include "compiler/import/ops/resize.h"
#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

using ops::Coordinates;
using ops::Fraction;
using ops::Interpolation;
using ops::ResizeAxis;
using ops::Rounding;

Fraction fraction(Layer& layer, double value, std::string_view role) {
  const std::optional<Fraction> result = ops::simplest_fraction(static_cast<float>(value));
  if (!result) throw layer.invalid(text("its {} holds {}, which is out of range", role, value));
  return *result;
}

void require_count(Layer& layer, size_t count, size_t needed, std::string_view role) {
  if (count == needed) return;
  throw layer.invalid(text("for an input of shape {}, its {} must have {} values, not {}",
                           shape_text(layer.input(0).shape()), role, needed, count));
}

std::vector<ResizeAxis> by_scales(Layer& layer, const std::vector<int>& axes,
                                  const std::vector<double>& scales) {
  require_count(layer, scales.size(), axes.size(), "scales");
  std::vector<ResizeAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i) {
    const Fraction scale = fraction(layer, scales[i], "scales");
    if (scale.numerator.value() <= 0)
      throw layer.invalid(text("its scales must be positive, but one is {}", scales[i]));
    resized.push_back(
        {axes[i], floor_div(layer.input(0).dim(axes[i]) * scale.numerator, scale.denominator), scale});
  }
  return resized;
}

// Gives every axis the smallest or the largest of their scales.
void keep_aspect_ratio(Layer& layer, std::vector<ResizeAxis>& axes, bool smallest) {
  Fraction common = axes.front().scale;
  for (const ResizeAxis& axis : axes) {
    const std::optional<int64_t> excess =
        (axis.scale.numerator * common.denominator - common.numerator * axis.scale.denominator).constant();
    if (!excess || axis.scale.denominator == Dim(0)) {
      throw layer.unsupported("keeping the aspect ratio of free or empty axes",
                              "give the model's inputs fixed shapes");
    }
    if (smallest ? *excess < 0 : *excess > 0) common = axis.scale;
  }
  for (ResizeAxis& axis : axes) {
    axis.size =
        floor_div(2 * axis.scale.denominator * common.numerator + common.denominator, 2 * common.denominator);
    axis.scale = common;
  }
}

std::vector<ResizeAxis> by_sizes(Layer& layer, const std::vector<int>& axes, const Shape& sizes) {
  require_count(layer, sizes.size(), axes.size(), "sizes");
  std::vector<ResizeAxis> resized;
  for (size_t i = 0; i < axes.size(); ++i)
    resized.push_back({axes[i], sizes[i], {sizes[i], layer.input(0).dim(axes[i])}});
  const auto smallest = layer.choice<std::optional<bool>>(
      "keep_aspect_ratio_policy", {{"stretch", std::nullopt}, {"not_larger", true}, {"not_smaller", false}});
  if (smallest) keep_aspect_ratio(layer, resized, *smallest);
  return resized;
}

void set_regions(Layer& layer, std::vector<ResizeAxis>& axes) {
  const std::vector<double> region = layer.reals_input(1, "roi");
  require_count(layer, region.size(), 2 * axes.size(), "roi");
  for (size_t i = 0; i < axes.size(); ++i) {
    axes[i].start = fraction(layer, region[i], "roi");
    axes[i].end = fraction(layer, region[axes.size() + i], "roi");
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
  const std::vector<double> scales =
      layer.has_input(2) ? layer.reals_input(2, "scales") : std::vector<double>();
  const Shape sizes = layer.has_input(3) ? layer.sizes_input(3, "sizes") : Shape();
  if (scales.empty() == sizes.empty())
    throw layer.invalid("Resize needs either scales or sizes, and not both");
  layer.without_effect("keep_aspect_ratio_policy");  // on scales
  std::vector<ResizeAxis> resized =
      scales.empty() ? by_sizes(layer, axes, sizes) : by_scales(layer, axes, scales);

  layer.without_effect(1);  // unless it crops
  if (method.coordinates == Coordinates::CropAndResize) {
    // The standard's text and its reference code give such a result different sizes.
    if (!scales.empty())
      throw layer.unsupported("tf_crop_and_resize by scales", "give the result's sizes instead");
    set_regions(layer, resized);
  }
  // The standard aligns the corners of a result whose length is not rounded. PyTorch writes the same node
  // for a layer that aligns those of the rounded one.
  if (method.coordinates == Coordinates::AlignCorners && layer.producer() == "pytorch") {
    for (ResizeAxis& axis : resized) axis.scale = {axis.size, x.dim(axis.axis)};
  }
  return ops::resize(x, resized, method);
}

// Upsample, and Resize in opset 10.
Results upsample(Layer& layer) {
  const Expr x = layer.input(0);
  const std::vector<float> listed = layer.opset() < 9 ? layer.reals("scales") : std::vector<float>();
  const std::vector<double> scales =
      layer.opset() < 9 ? std::vector<double>(listed.begin(), listed.end()) : layer.reals_input(1, "scales");
  const ops::ResizeMethod method = {
      .interpolation = layer.choice<Interpolation>(
          "mode", {{"nearest", Interpolation::Nearest}, {"linear", Interpolation::Linear}}),
      .coordinates = Coordinates::Asymmetric,
      .rounding = Rounding::CeilWhenShrinking,
  };
  return ops::resize(x, by_scales(layer, ops::distinct_axes(x, ops::axis_range(0, x.rank())), scales),
                     method);
}

constexpr Operator kOperators[] = {
    {"Resize", 10, upsample},
    {"Resize", 11, resize},
    {"Upsample", 7, upsample},
};

}  // namespace

Operators resize_operators() { return kOperators; }

}  // namespace castiron::onnx
