// A plain interpreter of the primitives that accumulates in double precision. It folds constants and is
// the oracle for `verify` and the tests; engines never run on it.
#pragma once

#include <vector>

#include "compiler/graph/graph.h"

namespace castiron::reference {

// Inputs are matched by name and held against the graph's types and checks. Outputs are in the graph's order.
// The parts of a sequence or an optional are tensors of one name, in order (graph::Part).
std::vector<NamedTensor> run(const graph::Graph& graph, const std::vector<NamedTensor>& inputs);

// One node whose shapes are all constant: a graph::ConstantFolder.
Tensor fold(const graph::Node& node, const std::vector<Tensor>& operands);

}  // namespace castiron::reference
