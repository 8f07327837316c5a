// The attributes that place a window on a layer's first input: strides, dilations, pads and auto_pad.
#pragma once

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/windows.h"

namespace castiron::onnx {

enum class AutoPad : uint8_t { NotSet, Valid, SameUpper, SameLower };

AutoPad auto_pad(Layer& layer);
bool pads_to_same(Layer& layer);
ops::OddSide odd_side(Layer& layer);

// A list of `count` values, none below `least`, which is also their default.
Layer::Integers axis_values(Layer& layer, std::string_view name, size_t count, int64_t least);

// The window's sizes: a convolution's, from its weights, and a pool's.
Layer::Integers kernel_sizes(Layer& layer, Expr weights);
Layer::Integers pool_sizes(Layer& layer);

// With the padding that `pads` states.
graph::Window stated_window(Layer& layer, const Layer::Integers& sizes);
// With that of auto_pad too.
graph::Window padded_window(Layer& layer, const Layer::Integers& sizes);

}  // namespace castiron::onnx
