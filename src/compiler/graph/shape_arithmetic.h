// Evaluates primitives on small integer tensors whose elements are symbolic sizes.
#pragma once

#include <optional>
#include <vector>

#include "compiler/graph/graph.h"
#include "compiler/graph/requirements.h"

namespace castiron::graph {

// Whether `shape` is fixed and has at most kSmallTensor elements.
bool is_small(const Shape& shape);

// The elements of a node that has a symbolic size among its operands' elements, if they can be worked out.
std::optional<std::vector<Dim>> fold_shape_arithmetic(const Node& node, Requirements& requirements);

}  // namespace castiron::graph
