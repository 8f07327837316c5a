// Convolutions and pools.
#include <algorithm>
#include <limits>
#include <span>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/products.h"
#include "compiler/import/ops/reductions.h"
#include "compiler/import/ops/windows.h"

namespace castiron::onnx {
namespace {

using graph::Window;
using Integers = Layer::Integers;

enum class AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower };

AutoPad auto_pad(Layer& layer) {
  if (layer.string("auto_pad", "").empty()) return AutoPad::NotSet;
  return layer.choice<AutoPad>("auto_pad", {{"NOTSET", AutoPad::NotSet},
                                            {"VALID", AutoPad::Valid},
                                            {"SAME_UPPER", AutoPad::SameUpper},
                                            {"SAME_LOWER", AutoPad::SameLower}});
}

bool pads_to_same(Layer& layer) {
  return auto_pad(layer) == AutoPad::SameUpper || auto_pad(layer) == AutoPad::SameLower;
}

ops::OddSide odd_side(Layer& layer) {
  return auto_pad(layer) == AutoPad::SameUpper ? ops::OddSide::After : ops::OddSide::Before;
}

// A list of `count` values, none below `least`, which is also their default.
Integers axis_values(Layer& layer, std::string_view name, size_t count, int64_t least) {
  constexpr int64_t kMost = std::numeric_limits<int32_t>::max();
  Integers values = layer.integers_or(name, {});
  if (values.empty()) values.assign(count, least);
  if (values.size() != count || std::ranges::min(values) < least || std::ranges::max(values) > kMost) {
    throw layer.invalid(
        text("for an input of shape {}, its {} must have length {} and lie from {} to {}, not {}",
             shape_text(layer.input(0).shape()), name, count, least, kMost, list_text(values)));
  }
  return values;
}

size_t spatial_rank(Expr x) {
  ops::require_rank_at_least(x, 3, "input");
  return x.rank() - 2;
}

// With the padding that `pads` states.
Window stated_window(Layer& layer, const Integers& sizes) {
  const size_t rank = sizes.size();
  const Integers strides = axis_values(layer, "strides", rank, 1);
  const Integers dilations = axis_values(layer, "dilations", rank, 1);
  const Integers pads = axis_values(layer, "pads", 2 * rank, 0);
  if (auto_pad(layer) != AutoPad::NotSet && std::ranges::max(pads) > 0) {
    throw layer.invalid(text("it has both auto_pad and pads {}", list_text(pads)));
  }
  Window window;
  for (size_t i = 0; i < rank; ++i)
    window.push_back({sizes[i], strides[i], dilations[i], pads[i], pads[rank + i]});
  return window;
}

Window padded_window(Layer& layer, const Integers& sizes) {
  Window window = stated_window(layer, sizes);
  for (size_t i = 0; pads_to_same(layer) && i < window.size(); ++i) {
    ops::pad_to_same(window[i], layer.input(0).shape()[2 + i], odd_side(layer));
  }
  return window;
}

Integers kernel_sizes(Layer& layer) {
  const size_t rank = spatial_rank(layer.input(0));
  const Expr weights = layer.input(1);
  ops::require_rank(weights, layer.input(0).rank(), "weight tensor");
  const std::optional<Integers> sizes = constant_shape(std::span(weights.shape()).subspan(2));
  if (!sizes) {
    throw layer.unsupported(
        text("a convolution with weights of the free shape {}", shape_text(weights.shape())),
        "give the model's inputs fixed shapes");
  }
  if (!layer.integers_or("kernel_shape", {}).empty() &&
      axis_values(layer, "kernel_shape", rank, 1) != *sizes) {
    throw layer.invalid(text("its kernel_shape is {}, but its weights have shape {}",
                             list_text(layer.integers("kernel_shape")), shape_text(weights.shape())));
  }
  if (std::ranges::min(*sizes) < 1)
    throw layer.invalid(text("its weights of shape {} are empty", shape_text(weights.shape())));
  return *sizes;
}

Expr with_bias(Layer& layer, Expr y) {
  return layer.has_input(2) ? y + ops::per_channel(layer.input(2), y, "bias") : y;
}

Results conv(Layer& layer) {
  const Window window = padded_window(layer, kernel_sizes(layer));
  return with_bias(layer, ops::conv(layer.input(0), layer.input(1), window, layer.integer("group", 1)));
}

Results conv_transpose(Layer& layer) {
  const Expr x = layer.input(0);
  Window window = stated_window(layer, kernel_sizes(layer));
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
  if (layer.integers("kernel_shape").empty()) throw layer.invalid("its kernel_shape is empty");
  const Integers sizes = axis_values(layer, "kernel_shape", spatial_rank(layer.input(0)), 1);
  // With auto_pad, the standard's formulas give one size for both roundings.
  return {padded_window(layer, sizes), layer.flag("ceil_mode") && auto_pad(layer) == AutoPad::NotSet};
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
