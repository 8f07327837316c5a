// Convolutions and pools.
#include "compiler/import/ops/windows.h"
#include "compiler/import/onnx/window_attributes.h"
#include "compiler/import/ops/products.h"
#include "compiler/import/ops/reductions.h"

namespace castiron::onnx {
namespace {

using graph::Window;
using Integers = Layer::Integers;

Expr with_bias(Layer& layer, Expr y) {
  return layer.has_input(2) ? y + ops::per_channel(layer.input(2), y, "bias") : y;
}

Results conv(Layer& layer) {
  const Window window = padded_window(layer, kernel_sizes(layer, layer.input(1)));
  return with_bias(layer, ops::conv(layer.input(0), layer.input(1), window, layer.integer("group", 1)));
}

Results conv_transpose(Layer& layer) {
  const Expr x = layer.input(0);
  Window window = stated_window(layer, kernel_sizes(layer, layer.input(1)));
  const Integers extra = axis_values(layer, "output_padding", window.size(), 0);
  Integers wanted = layer.integers_or("output_shape", {});
  if (!wanted.empty()) {
    // Some exporters put the batch and the channels in front.
    if (std::ssize(wanted) == x.rank()) wanted.erase(wanted.begin(), wanted.begin() + 2);
    if (wanted.size() != window.size()) {
      throw layer.invalid(text("its output_shape {} does not fit an input of shape {}", list_text(wanted),
                               shape_text(x.shape())));
    }
  }
  for (size_t i = 0; i < window.size(); ++i) {
    graph::WindowAxis& axis = window[i];
    const Dim& size = x.shape()[2 + i];
    if (!wanted.empty() || pads_to_same(layer)) {
      const Dim result = wanted.empty() ? size * axis.stride : Dim(wanted[i]);
      const Dim excess = ops::transposed_extent(size, axis) + extra[i] - result;
      ops::share_padding(axis, max(excess, 0), odd_side(layer));
      axis.after += min(excess, 0);
    }
    axis.after = axis.after - extra[i];
  }
  return with_bias(layer, ops::conv_transpose(x, layer.input(1), window, layer.integer("group", 1)));
}

ops::Pooling pooling(Layer& layer) {
  // With auto_pad, the standard's formulas give one size for both roundings.
  return {padded_window(layer, pool_sizes(layer)),
          layer.flag("ceil_mode") && auto_pad(layer) == AutoPad::NotSet};
}

Results max_pool(Layer& layer) {
  const Expr x = layer.input(0);
  const ops::Pooling pool = pooling(layer);
  const bool column_major = layer.flag("storage_order");
  const Expr maxima = ops::max_pool(x, pool);
  if (!layer.has_output(1)) return maxima;
  return {maxima, ops::max_pool_positions(x, maxima, pool, column_major)};
}

Results average_pool(Layer& layer) {
  return on_floats(
      layer, [&](Expr x) { return ops::average_pool(x, pooling(layer), layer.flag("count_include_pad")); });
}

Results lp_pool(Layer& layer) {
  return on_floats(layer, [&](Expr x) { return ops::lp_pool(x, pooling(layer), layer.integer("p", 2)); });
}

ops::Axes spatial_axes(Expr x) {
  ops::require_rank_at_least(x, 2, "input");
  return ops::axis_range(2, x.rank());
}

Expr global_average_pool(Expr x) { return ops::mean(x, spatial_axes(x)); }

Expr global_max_pool(Expr x) { return ops::reduce(graph::ReduceOp::Max, x, spatial_axes(x)); }

Results global_lp_pool(Layer& layer) {
  return on_floats(layer, [&](Expr x) { return ops::norm(x, spatial_axes(x), layer.integer("p", 2)); });
}

constexpr Operator kOperators[] = {
    {"AveragePool", 1, average_pool},
    {"Conv", 1, conv},
    {"ConvTranspose", 1, conv_transpose},
    {"GlobalAveragePool", 1, of_floats<global_average_pool>},
    {"GlobalLpPool", 2, global_lp_pool},
    {"GlobalMaxPool", 1, of_input<global_max_pool>},
    {"LpPool", 2, lp_pool},
    {"MaxPool", 1, max_pool},
};

}  // namespace

Operators window_operators() { return kOperators; }

}  // namespace castiron::onnx
