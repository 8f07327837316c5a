// Graphs as text, for dumps and messages.
#pragma once

#include <span>
#include <string>

#include "compiler/graph/graph.h"

namespace castiron::graph {

// "conv", "add", "reduce_max"
std::string op_name(const Op& op);

// The primitive with its attributes: "transpose order=[1, 0]".
std::string describe(const Node& node);

// "float32[batch, 3]"
std::string type_text(const TensorType& type);

// "[0, 2, 1]"
std::string axes_text(std::span<const int> axes);

// One line for each check, node and output, with inner graphs indented below their nodes.
std::string to_text(const Graph& graph);

}  // namespace castiron::graph
