// Operators that move elements without computing with them.
#include <utility>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

using graph::PadMode;
using ops::Axes;

Results reshape(Layer& layer) {
  const Expr x = layer.input(0);
  Shape shape = layer.opset() < 5 ? to_shape(layer.integers("shape")) : layer.sizes_input(1, "shape");
  const bool zero_copies = !layer.flag("allowzero");
  for (int axis = 0; zero_copies && axis < std::ssize(shape); ++axis) {
    if (shape[axis] == Dim(0)) shape[axis] = x.dim(x.axis(axis));
  }
  return ops::reshape_inferring(x, std::move(shape));
}

Results flatten(Layer& layer) {
  const Expr x = layer.input(0);
  const int64_t axis = layer.integer("axis", 1);
  return ops::flatten(x, axis == x.rank() ? x.rank() : x.axis(axis));
}

Results squeeze(Layer& layer) {
  const Expr x = layer.input(0);
  const Axes axes = layer.integers_or_input("axes", 13, 1);
  return axes.empty() ? ops::squeeze_all(x) : ops::squeeze(x, axes);
}

Results unsqueeze(Layer& layer) {
  return ops::unsqueeze(layer.input(0),
                        layer.opset() < 13 ? layer.integers("axes") : layer.integers_input(1, "axes"));
}

Results transpose(Layer& layer) {
  const Expr x = layer.input(0);
  const Axes forwards = ops::axis_range(0, x.rank());
  return ops::transpose(x, layer.integers_or("perm", Axes(forwards.rbegin(), forwards.rend())));
}

Results expand(Layer& layer) { return ops::expand(layer.input(0), layer.sizes_input(1, "shape")); }

Results tile(Layer& layer) { return ops::tile(layer.input(0), layer.sizes_input(1, "repeats")); }

Results slice(Layer& layer) {
  Expr x = layer.input(0);
  const bool early = layer.opset() < 10;
  const Shape starts = early ? to_shape(layer.integers("starts")) : layer.sizes_input(1, "starts");
  const Shape ends = early ? to_shape(layer.integers("ends")) : layer.sizes_input(2, "ends");
  Axes given = layer.integers_or_input("axes", 10, 3);
  if (given.empty()) given = ops::axis_range(0, std::ssize(starts));
  Layer::Integers steps = !early && layer.has_input(4) ? layer.integers_input(4, "steps") : Layer::Integers();
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || given.size() != starts.size() || steps.size() != starts.size()) {
    throw layer.invalid(text("its starts {}, ends {}, axes {} and steps {} differ in length",
                             shape_text(starts), shape_text(ends), list_text(given), list_text(steps)));
  }
  const std::vector<int> axes = ops::distinct_axes(x, given);
  for (size_t i = 0; i < axes.size(); ++i) x = ops::slice(x, axes[i], starts[i], ends[i], steps[i]);
  return x;
}

Results split(Layer& layer) {
  const Expr x = layer.input(0);
  const int axis = x.axis(layer.integer("axis", 0));
  const auto count = static_cast<int64_t>(layer.output_count());
  Shape sizes;
  if (layer.opset() < 13) sizes = to_shape(layer.integers_or("split", {}));
  if (layer.opset() >= 13 && layer.has_input(1)) sizes = layer.sizes_input(1, "split");
  const bool last_may_be_short = sizes.empty() && layer.opset() >= 18 && layer.has("num_outputs");
  const int64_t parts = last_may_be_short ? layer.integer("num_outputs")
                        : sizes.empty()   ? count
                                          : std::ssize(sizes);
  if (parts != count || count == 0)
    throw layer.invalid(text("it splits into {} parts, but has {} outputs", parts, count));
  if (sizes.empty()) sizes.assign(count, ceil_div(x.dim(axis), count));
  if (last_may_be_short) sizes.back() = x.dim(axis) - sizes.front() * (count - 1);
  return ops::split(x, axis, sizes);
}

Results concat(Layer& layer) {
  return ops::concat(layer.inputs(), layer.opset() < 4 ? layer.integer("axis", 1) : layer.integer("axis"));
}

Results pad(Layer& layer) {
  const Expr x = layer.input(0);
  const auto mode = layer.choice<PadMode>("mode", {{"constant", PadMode::Constant},
                                                   {"edge", PadMode::Edge},
                                                   {"reflect", PadMode::Reflect},
                                                   {"wrap", PadMode::Wrap}});
  const bool early = layer.opset() < 11;
  const Shape pads = early ? to_shape(layer.integers("pads")) : layer.sizes_input(1, "pads");
  const std::optional<Expr> fill =
      early ? x.scalar(layer.real("value", 0)) : layer.optional_scalar_input(2, "constant_value");
  const bool names_axes = layer.opset() >= 18 && layer.has_input(3);
  const std::vector<int> axes =
      ops::distinct_axes(x, names_axes ? layer.integers_input(3, "axes") : ops::axis_range(0, x.rank()));
  if (pads.size() != 2 * axes.size()) {
    throw layer.invalid(
        text("it needs two pads for each of {} axes, but has {}", axes.size(), shape_text(pads)));
  }
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[axes.size() + i];
  }
  return ops::pad(x, mode, std::move(before), std::move(after), fill);
}

Results center_crop_pad(Layer& layer) {
  const Expr x = layer.input(0);
  const Shape sizes = layer.sizes_input(1, "shape");
  const std::vector<int> axes =
      ops::distinct_axes(x, layer.integers_or("axes", ops::axis_range(0, x.rank())));
  if (sizes.size() != axes.size())
    throw layer.invalid(text("it has the sizes {} for {} axes", shape_text(sizes), axes.size()));
  Shape before(x.rank(), 0);
  Shape after(x.rank(), 0);
  for (size_t i = 0; i < axes.size(); ++i) {
    const Dim growth = sizes[i] - x.dim(axes[i]);
    before[axes[i]] = floor_div(max(growth, 0), 2) - floor_div(max(-growth, 0), 2);
    after[axes[i]] = growth - before[axes[i]];
  }
  return ops::pad(x, PadMode::Constant, std::move(before), std::move(after));
}

Results depth_to_space(Layer& layer) {
  const auto order = layer.choice<ops::BlockOrder>(
      "mode", {{"DCR", ops::BlockOrder::BlockThenChannel}, {"CRD", ops::BlockOrder::ChannelThenBlock}});
  return ops::depth_to_space(layer.input(0), layer.integer("blocksize"), order);
}

Results space_to_depth(Layer& layer) {
  return ops::space_to_depth(layer.input(0), layer.integer("blocksize"));
}

constexpr Operator kOperators[] = {
    {"CenterCropPad", 18, center_crop_pad},
    {"Concat", 1, concat},
    {"DepthToSpace", 1, depth_to_space},
    {"Expand", 8, expand},
    {"Flatten", 1, flatten},
    {"Pad", 2, pad},
    {"Reshape", 1, reshape},
    {"Slice", 1, slice},
    {"SpaceToDepth", 1, space_to_depth},
    {"Split", 1, split},
    {"Squeeze", 1, squeeze},
    {"Tile", 6, tile},
    {"Transpose", 1, transpose},
    {"Unsqueeze", 1, unsqueeze},
};

}  // namespace

Operators view_operators() { return kOperators; }

}  // namespace castiron::onnx
