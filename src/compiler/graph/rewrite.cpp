#include "compiler/graph/rewrite.h"

#include <utility>

#include "compiler/graph/print.h"

namespace castiron::graph {

std::vector<Value> Rewriter::operands(const Node& node) const {
  std::vector<Value> result;
  result.reserve(node.operands.size());
  for (const Value& operand : node.operands) result.push_back(translated(operand));
  return result;
}

Graph rewrite(const Graph& graph, const Rewriter::Rule& rule, ConstantFolder folder) {
  Rewriter rewriter(std::move(folder));
  Builder& builder = rewriter.builder();
  rewriter.translations_.resize(graph.nodes.size());

  for (const Check& check : graph.checks) builder.add_check(check);
  for (const std::string& name : graph.frozen_inputs) builder.freeze_input(name);
  for (const GraphInput& input : graph.inputs) {
    builder.set_layer(input.value.node().layer);
    rewriter.translations_[input.value.node().id] =
        builder.input(input.name, input.value.type(), input.default_value);
  }

  for (const auto& node : graph.nodes) {
    if (is_any_of<Input>(node->op)) continue;
    builder.set_layer(node->layer);
    Value value = rule(rewriter, *node);
    if (!value) {
      builder.set_layer(node->layer);
      value = rewriter.copy(*node);
    }
    if (value.type() != node->results.front()) {
      throw InternalError(text("a rewrite of {} in layer {} changed its type from {} to {}", describe(*node),
                               in_quotes(node->layer), type_text(node->results.front()),
                               type_text(value.type())));
    }
    rewriter.translations_[node->id] = value;
  }

  for (const GraphOutput& output : graph.outputs)
    builder.output(output.name, rewriter.translated(output.value));
  return builder.finish();
}

std::vector<int> count_uses(const Graph& graph) {
  std::vector<int> uses(graph.nodes.size());
  for (const auto& node : graph.nodes) {
    for (const Value& operand : node->operands) ++uses[operand.node().id];
  }
  for (const GraphOutput& output : graph.outputs) ++uses[output.value.node().id];
  return uses;
}

}  // namespace castiron::graph
