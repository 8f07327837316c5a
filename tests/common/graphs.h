// Looking at graphs, and at the errors of building them, in tests.
#pragma once

#include <functional>
#include <string>

#include "compiler/graph/builder.h"
#include "compiler/graph/print.h"

namespace castiron::testing {

inline graph::Value float_input(graph::Builder& builder, const std::string& name, const Shape& shape) {
  return builder.input(name, {DType::Float32, shape});
}

// The graph whose one output, "y", is `value`.
inline graph::Graph finish(graph::Builder& builder, graph::Value value) {
  builder.output("y", value);
  return builder.finish();
}

// "conv broadcast add": the primitives in order, without inputs and constants.
inline std::string primitives(const graph::Graph& graph) {
  std::vector<std::string> names;
  for (const auto& node : graph.nodes) {
    if (!graph::is_any_of<graph::Input, graph::Constant>(node->op)) names.push_back(graph::op_name(node->op));
  }
  return join(names, " ");
}

// The message of the Error of that kind which `action` throws, or else what happened instead.
inline std::string refusal(ErrorKind kind, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.kind() == kind ? error.message() : "another kind of error: " + error.message();
  }
  return "no error";
}

}  // namespace castiron::testing
