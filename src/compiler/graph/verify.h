// The graph's invariants.
#pragma once

#include "compiler/graph/graph.h"

namespace castiron::graph {

// Throws an InternalError that names the first node, input, output or check that breaks a rule.
void verify(const Graph& graph);

}  // namespace castiron::graph
