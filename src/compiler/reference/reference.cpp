#include "compiler/reference/reference.h"

#include "compiler/reference/inputs.h"
#include "compiler/reference/interpreter.h"
#include "support/error.h"

namespace castiron::reference {

std::vector<NamedTensor> run(const graph::Graph& graph, const std::vector<NamedTensor>& inputs) {
  const BoundInputs bound = bind_inputs(graph, inputs);
  const std::vector<Tensor> tensors = run_graph(graph, bound.tensors, bound.symbols);
  std::vector<NamedTensor> outputs;
  for (size_t i = 0; i < tensors.size(); ++i) outputs.push_back({graph.outputs[i].name, tensors[i]});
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
