#include "compiler/graph/cut.h"

#include <algorithm>
#include <set>

#include "compiler/graph/builder.h"

namespace castiron::graph {
namespace {

bool computes(const Node& node) {
  return !is_any_of<Input>(node.op) && stored_constant(Value(&node)) == nullptr;
}

// The first node of each layer.
std::vector<const Node*> layer_starts(const Graph& graph) {
  std::vector<const Node*> starts;
  for (const auto& node : graph.nodes) {
    if (computes(*node) && (starts.empty() || starts.back()->layer != node->layer))
      starts.push_back(node.get());
  }
  return starts;
}

// The values that nodes before `end` compute for the rest.
std::set<Value> crossing_values(const Graph& graph, int end) {
  std::set<Value> values;
  for (const auto& node : std::span(graph.nodes).subspan(end))
    values.insert(node->operands.begin(), node->operands.end());
  for (const GraphOutput& output : graph.outputs) values.insert(output.value);
  std::erase_if(values, [&](Value value) { return value.node().id >= end || !computes(value.node()); });
  return values;
}

void add_checks_before(Builder& builder, const Graph& graph, int end) {
  std::vector<std::string> later_symbols;
  for (const auto& node : std::span(graph.nodes).subspan(end)) {
    std::ranges::move(defined_symbols(*node), std::back_inserter(later_symbols));
  }
  const auto is_later = [&](const Dim& size) {
    return std::ranges::any_of(later_symbols,
                               [&](const std::string& symbol) { return size.depends_on(symbol); });
  };
  for (const Check& check : graph.checks) {
    if (!is_later(check.condition) && std::ranges::none_of(check.values, is_later)) builder.add_check(check);
  }
}

}  // namespace

std::vector<std::string> layer_names(const Graph& graph) {
  std::vector<std::string> names;
  for (const Node* start : layer_starts(graph)) names.push_back(start->layer);
  return names;
}

Graph first_layers(const Graph& graph, int64_t count) {
  const std::vector<const Node*> starts = layer_starts(graph);
  const int end = count < std::ssize(starts) ? starts.at(count)->id : static_cast<int>(graph.nodes.size());

  Builder builder;
  add_checks_before(builder, graph, end);
  std::vector<Value> copies(graph.nodes.size());
  const auto copy_of = [&](Value old) {
    const Value first = copies[old.node().id];
    return old.result() == 0 ? first : Value(&first.node(), old.result());
  };
  for (const GraphInput& input : graph.inputs) {
    copies[input.value.node().id] =
        builder.input(input.name, input.value.type(), input.default_value, input.part);
  }
  for (const auto& node : std::span(graph.nodes).first(end)) {
    if (is_any_of<Input>(node->op)) continue;
    std::vector<Value> operands;
    for (const Value& operand : node->operands) operands.push_back(copy_of(operand));
    builder.set_layer(node->layer);
    copies[node->id] = builder.copy(*node, std::move(operands));
  }
  for (const Value& value : crossing_values(graph, end)) {
    builder.output(text("%{}.{}", value.node().id, value.result()), copy_of(value));
  }
  return builder.finish();
}

}  // namespace castiron::graph
