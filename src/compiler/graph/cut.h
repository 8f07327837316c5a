// The first part of a graph as a graph of its own, to find the layer in which two runs begin to differ.
#pragma once

#include <string>
#include <vector>

#include "compiler/graph/graph.h"

namespace castiron::graph {

// The layers that compute something, in order. An If or a While is one layer, with all that is inside it.
std::vector<std::string> layer_names(const Graph& graph);

// Keeps the inputs and the first `count` of those layers. The outputs are the values computed so far that a
// later layer or the model's caller reads; there may be none.
Graph first_layers(const Graph& graph, int64_t count);

}  // namespace castiron::graph
