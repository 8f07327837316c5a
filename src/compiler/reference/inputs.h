// Holds the caller's tensors against a graph's signature and checks.
#pragma once

#include <vector>

#include "compiler/reference/primitives.h"

namespace castiron::reference {

struct BoundInputs {
  std::vector<Tensor> tensors;  // in the graph's order
  Symbols symbols;
};

BoundInputs bind_inputs(const graph::Graph& graph, const std::vector<NamedTensor>& given);

}  // namespace castiron::reference
