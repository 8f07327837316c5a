#include "compiler/reference/reference.h"

#include <type_traits>

#include "compiler/graph/rewrite.h"
#include "compiler/reference/inputs.h"
#include "compiler/reference/primitives.h"
#include "support/error.h"

namespace castiron::reference {
namespace {

Tensor evaluate_node(const Call& call) {
  const graph::TensorType& type = call.node.results.front();
  const std::vector<int64_t> shape = call.evaluate(type.shape);
  const auto evaluate = [&]<typename Primitive>(const Primitive& primitive) -> Tensor {
    if constexpr (std::is_same_v<Primitive, graph::Input>) {
      throw InternalError("an input cannot be computed");
    } else if constexpr (std::is_same_v<Primitive, graph::Constant>) {
      return primitive.value;
    } else if constexpr (std::is_same_v<Primitive, graph::Reshape>) {
      return call.operands.front().reshaped(shape);
    } else {
      Tensor result(type.dtype, shape);
      if (result.size() > 0) compute(primitive, call, result);
      return result;
    }
  };
  return std::visit(evaluate, call.node.op);
}

}  // namespace

std::vector<int64_t> Call::evaluate(const std::vector<Dim>& sizes) const {
  std::vector<int64_t> values;
  values.reserve(sizes.size());
  for (const Dim& size : sizes) values.push_back(size.evaluate(symbols));
  return values;
}

std::vector<NamedTensor> run(const graph::Graph& graph, const std::vector<NamedTensor>& inputs) {
  const BoundInputs bound = bind_inputs(graph, inputs);
  std::vector<int> uses_left = graph::count_uses(graph);
  std::vector<Tensor> values(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    std::vector<Tensor> operands;
    for (const graph::Value& operand : node->operands) {
      const int id = operand.node().id;
      operands.push_back(values[id]);
      if (--uses_left[id] == 0) values[id] = {};
    }
    const auto* input = std::get_if<graph::Input>(&node->op);
    values[node->id] =
        input != nullptr ? bound.tensors[input->position] : evaluate_node({*node, operands, bound.symbols});
  }

  std::vector<NamedTensor> outputs;
  outputs.reserve(graph.outputs.size());
  for (const graph::GraphOutput& output : graph.outputs) {
    outputs.push_back({output.name, values[output.value.node().id]});
  }
  return outputs;
}

Tensor fold(const graph::Node& node, const std::vector<Tensor>& operands) {
  try {
    return evaluate_node({node, operands, {}});
  } catch (const Error& error) {
    // Constants are part of the model, so one that does not fit is the model's fault.
    if (error.kind() != ErrorKind::InvalidInput) throw;
    throw Error(ErrorKind::InvalidModel, error.message(), error.hint());
  }
}

}  // namespace castiron::reference
