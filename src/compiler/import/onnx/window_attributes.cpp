#include "compiler/import/onnx/window_attributes.h"

#include <algorithm>
#include <limits>
#include <span>

namespace castiron::onnx {
namespace {

using graph::Window;
using Integers = Layer::Integers;

size_t spatial_rank(Expr x) {
  ops::require_rank_at_least(x, 3, "input");
  return x.rank() - 2;
}

}  // namespace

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

Integers kernel_sizes(Layer& layer, Expr weights) {
  const size_t rank = spatial_rank(layer.input(0));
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

Integers pool_sizes(Layer& layer) {
  if (layer.integers("kernel_shape").empty()) throw layer.invalid("its kernel_shape is empty");
  return axis_values(layer, "kernel_shape", spatial_rank(layer.input(0)), 1);
}

}  // namespace castiron::onnx
