// Sequences and optionals.
#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/control_flow.h"
#include "compiler/import/ops/run_time.h"

namespace castiron::onnx {
namespace {

using ops::Object;
using ops::Objects;
using ops::Sequence;

Results empty(Layer& layer) {
  return Sequence(layer.builder(), layer.has("dtype") ? layer.dtype("dtype") : DType::Float32);
}

Results construct(Layer& layer) { return Sequence(layer.builder(), layer.input(0).dtype(), layer.inputs()); }

Results length(Layer& layer) { return ops::size_scalar(layer.builder(), layer.sequence_input(0).length()); }

Results at(Layer& layer) { return layer.sequence_input(0).at(layer.input(1)); }

Results insert(Layer& layer) {
  const Expr tensor = layer.input(1);
  return layer.sequence_input(0).inserted(tensor, layer.optional_input(2));
}

Results erase(Layer& layer) { return layer.sequence_input(0).erased(layer.optional_input(1)); }

Results split(Layer& layer) {
  const Expr x = layer.input(0);
  const int axis = x.axis(layer.integer("axis", 0));
  const bool keeps_axis = layer.flag("keepdims", true);
  if (!layer.has_input(1)) return keeps_axis ? ops::split_into_chunks(x, axis, 1) : ops::unstack(x, axis);
  if (layer.input(1).rank() == 0) return ops::split_into_chunks(x, axis, layer.count_input(1, "split"));
  return ops::split_by_sizes(x, axis, layer.vector_input(1, "split"));
}

Results concat(Layer& layer) {
  const int64_t axis = layer.integer("axis");
  return layer.sequence_input(0).concatenated(axis, layer.flag("new_axis"));
}

Results map(Layer& layer) {
  graph::Builder& builder = layer.builder();
  const InnerGraph body = layer.inner_graph("body");
  const Dim count = layer.sequence_input(0).length();
  Objects operands;
  for (size_t i = 0; i < layer.input_count(); ++i) {
    const Sequence* sequence = operands.emplace_back(layer.object_input(i).unwrapped("an input")).sequence();
    if (sequence == nullptr) continue;
    builder.require_equal(sequence->length(), count, "it maps sequences of different lengths, {} and {}",
                          {count, sequence->length()});
  }
  const auto apply = [&](const Dim& index, const Objects& /*carried*/) {
    Objects given = operands;
    for (Object& operand : given) {
      if (operand.sequence() != nullptr) operand = operand.sequence()->at(ops::size_scalar(builder, index));
    }
    ops::Iteration iteration;
    for (const Object& output : body.run(given)) {
      const Expr tensor = layer.as_tensor(output, "an output of its body");
      iteration.appended.emplace_back(builder, tensor.dtype(), std::vector{tensor});
    }
    return iteration;
  };
  const std::vector<Sequence> results =
      ops::repeat_unrolling(builder, {.limit = count, .body = apply}).appended;
  return Objects(results.begin(), results.end());
}

Results optional(Layer& layer) {
  layer.without_effect("type");  // an empty one takes the type of whatever else may stand in its place
  if (!layer.has_input(0)) return Object::nothing(layer.builder());
  const Object content = layer.object_input(0);
  return content.present_if(content.presence(layer.builder()));
}

Results has_element(Layer& layer) {
  return (layer.has_input(0) ? layer.object_input(0) : Object::nothing(layer.builder()))
      .presence(layer.builder());
}

Results get_element(Layer& layer) { return layer.object_input(0).unwrapped("its input"); }

constexpr Operator kOperators[] = {
    {"ConcatFromSequence", 11, concat},
    {"Optional", 15, optional},
    {"OptionalGetElement", 15, get_element},
    {"OptionalHasElement", 15, has_element},
    {"SequenceAt", 11, at},
    {"SequenceConstruct", 11, construct},
    {"SequenceEmpty", 11, empty},
    {"SequenceErase", 11, erase},
    {"SequenceInsert", 11, insert},
    {"SequenceLength", 11, length},
    {"SequenceMap", 17, map},
    {"SplitToSequence", 11, split},
};

}  // namespace

Operators sequence_operators() { return kOperators; }

}  // namespace castiron::onnx
