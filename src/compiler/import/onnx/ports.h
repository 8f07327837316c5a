// A model's inputs and outputs, of which sequences and optionals become the tensors of graph::Part.
#pragma once

#include <vector>

#include "compiler/import/input_shapes.h"
#include "compiler/import/onnx/scope.h"

namespace castiron::onnx {

// The inputs that have a shape to settle. That of a sequence is the shape of its tensors, and may be left
// open. An input that has an initializer is a constant, unless the user gives it a shape.
std::vector<DeclaredInput> declared_inputs(const Graph& graph, const std::vector<ShapeOverride>& overrides);

void add_inputs(Scope& scope, const std::vector<ShapeOverride>& overrides);
void add_outputs(graph::Builder& builder, const std::vector<Port>& ports, const ops::Objects& values);

}  // namespace castiron::onnx
