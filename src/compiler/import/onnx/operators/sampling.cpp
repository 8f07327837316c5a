// Operators that read an image at places given by another input.
#include "compiler/import/ops/sampling.h"
#include "compiler/import/onnx/window_attributes.h"
#include "compiler/import/ops/reductions.h"

namespace castiron::onnx {
namespace {

using ops::Interpolation;
using ops::Outside;

Results grid_sample(Layer& layer) {
  // Opset 20 dropped the "bi".
  const auto interpolation = layer.choice<Interpolation>("mode", {{"linear", Interpolation::Linear},
                                                                  {"nearest", Interpolation::Nearest},
                                                                  {"cubic", Interpolation::Cubic},
                                                                  {"bilinear", Interpolation::Linear},
                                                                  {"bicubic", Interpolation::Cubic}});
  const auto outside = layer.choice<Outside>(
      "padding_mode",
      {{"zeros", Outside::Zeros}, {"border", Outside::Border}, {"reflection", Outside::Reflection}});
  return ops::grid_sample(layer.input(0), layer.input(1),
                          {interpolation, outside, layer.flag("align_corners")});
}

Results affine_grid(Layer& layer) {
  const Shape image = layer.counts_input(1, "size");
  if (image.size() < 3) {
    throw layer.invalid(text("its size must be that of a batch of images, but is {}", shape_text(image)));
  }
  const Shape sizes(image.begin() + 2, image.end());
  const int64_t rank = std::ssize(sizes);
  return on_floats(layer, [&](Expr theta) {
    return ops::affine_grid(ops::with_shape(theta, {image[0], rank, rank + 1}, "theta"), sizes,
                            layer.flag("align_corners"));
  });
}

Results deform_conv(Layer& layer) {
  const graph::Window window = stated_window(layer, kernel_sizes(layer, layer.input(1)));
  const auto floats = [&](size_t position) { return ops::widened_float(layer.input(position)); };
  return on_floats(layer, [&](Expr x) {
    const ops::Deformation deformation = {floats(2),
                                          layer.has_input(4) ? std::optional(floats(4)) : std::nullopt,
                                          layer.integer("offset_group", 1)};
    const Expr y = ops::deformable_conv(x, floats(1), window, layer.integer("group", 1), deformation);
    return layer.has_input(3) ? y + ops::per_channel(floats(3), y, "bias") : y;
  });
}

Expr in_pixels(Layer& layer, Expr corners) {
  return ops::widened_float(corners) * layer.real("spatial_scale", 1);
}

Results roi_align(Layer& layer) {
  const ops::Regions regions = {in_pixels(layer, layer.input(1)), layer.input(2),
                                layer.integer("output_height", 1), layer.integer("output_width", 1)};
  const ops::RegionSampling sampling = {
      layer.integer("sampling_ratio", 0),
      layer.opset() >= 16 && layer.choice<bool>("coordinate_transformation_mode",
                                                {{"half_pixel", true}, {"output_half_pixel", false}}),
      layer.choice<bool>("mode", {{"avg", false}, {"max", true}})};
  return on_floats(layer, [&](Expr x) { return ops::roi_align(x, regions, sampling); });
}

Results max_roi_pool(Layer& layer) {
  const Layer::Integers bins = layer.integers("pooled_shape");
  if (bins.size() != 2)
    throw layer.invalid(text("its pooled_shape must have two sizes, not {}", list_text(bins)));
  ops::require_rank(layer.input(1), 2, "regions");
  const Expr rows = ops::with_shape(layer.input(1), {layer.input(1).dim(0), 5}, "regions");
  return ops::roi_max_pool(layer.input(0),
                           {in_pixels(layer, ops::narrow(rows, 1, 1, 4)),
                            ops::element_at(rows, 1, 0).cast(DType::Int64), bins[0], bins[1]});
}

constexpr Operator kOperators[] = {
    {"AffineGrid", 20, affine_grid}, {"DeformConv", 19, deform_conv}, {"GridSample", 16, grid_sample},
    {"MaxRoiPool", 1, max_roi_pool}, {"RoiAlign", 10, roi_align},
};

}  // namespace

Operators sampling_operators() { return kOperators; }

}  // namespace castiron::onnx
