// Who reads what in an ONNX graph. A node also reads the outer names that its inner graphs do.
#pragma once

#include <vector>

#include "compiler/import/onnx/model.h"
#include "support/error.h"

namespace castiron::onnx {

// The Error for a model that contradicts itself.
Error inconsistent(std::string message);

// The file's order, except that a node waits for those it reads: graph editors often leave nodes unsorted.
std::vector<const Node*> in_running_order(const Graph& graph);

// Whether a Loop's body does nothing with one of its carried values but append to it.
bool only_appends(const Graph& body, size_t carried);

}  // namespace castiron::onnx
