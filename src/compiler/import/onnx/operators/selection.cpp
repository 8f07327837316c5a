// Operators that choose or order elements by their values.
#include "compiler/import/ops/selection.h"
#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

// Without an axis, these operators work on the flattened input.
std::pair<Expr, int> input_and_axis(Layer& layer) {
  const Expr x = layer.input(0);
  if (layer.has("axis")) return {x, x.axis(layer.integer("axis"))};
  return {ops::reshape(x, {product(x.shape())}), 0};
}

Results compress(Layer& layer) {
  const auto [x, axis] = input_and_axis(layer);
  ops::require_rank(layer.input(1), 1, "condition");
  return ops::gather(x, ops::true_positions(layer.input(1).cast(DType::Bool)), axis);
}

Results unique(Layer& layer) {
  const auto [x, axis] = input_and_axis(layer);
  const auto [first, inverse, counts] = ops::distinct_slices(x, axis, layer.flag("sorted", true));
  return {ops::gather(x, first, axis), first, inverse, counts};
}

Results top_k(Layer& layer) {
  const Expr x = layer.input(0);
  const Dim k = layer.opset() < 10 ? Dim(layer.integer("k")) : layer.count_input(1, "k");
  layer.without_effect("sorted");
  const auto [values, positions] =
      ops::top_k(x, x.axis(layer.integer("axis", -1)), k, layer.flag("largest", true));
  return {values, positions};
}

Results non_max_suppression(Layer& layer) {
  const Expr boxes = ops::widened_float(layer.input(0));
  const std::optional<Expr> most = layer.optional_scalar_input(2, "max_output_boxes_per_class");
  const std::optional<Expr> overlap = layer.optional_scalar_input(3, "iou_threshold");
  return ops::suppress_non_maxima(
      boxes, layer.input(1),
      {most ? layer.builder().read_size(*most) : 0,
       overlap ? overlap->cast(boxes.dtype()) : boxes.scalar(0.0),
       layer.optional_scalar_input(4, "score_threshold"), layer.flag("center_point_box")});
}

constexpr Operator kOperators[] = {
    {"Compress", 9, compress},
    {"NonMaxSuppression", 10, non_max_suppression},
    {"NonZero", 9, of_input<ops::nonzero>},
    {"TopK", 1, top_k},
    {"Unique", 11, unique},
};

}  // namespace

Operators selection_operators() { return kOperators; }

}  // namespace castiron::onnx
