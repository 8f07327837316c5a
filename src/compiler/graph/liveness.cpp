#include "compiler/graph/liveness.h"

#include <algorithm>

namespace castiron::graph {

Liveness::Liveness(const Graph& graph) {
  for (const auto& node : graph.nodes) index(*node);
  for (const GraphOutput& output : graph.outputs) mark(output.value);
  propagate(graph.checks);
}

Liveness::Liveness(std::span<const std::unique_ptr<Node>> nodes, std::span<const Value> roots,
                   std::span<const Check> checks)
    : keeps_nodes_whole_(true) {
  for (const auto& node : nodes) index(*node);
  for (const Value& root : roots) mark(root);
  propagate(checks);
}

bool Liveness::index(const Node& node) {
  for (const std::string& symbol : defined_symbols(node)) {
    for (int result = 0; result < std::ssize(node.results); ++result) {
      if (is_any_of<ReadSize>(node.op) ||
          std::ranges::count(node.results[result].shape, Dim::symbol(symbol)) > 0) {
        definitions_[symbol].emplace_back(&node, result);
      }
    }
  }
  const auto* loop = std::get_if<While>(&node.op);
  bool has_checks = false;
  for (const Graph* inner : inner_graphs(node.op)) {
    for (int position = 0; position < std::ssize(inner->inputs); ++position) {
      const bool is_carried = loop != nullptr && position < loop->carried;
      sources_.emplace(&inner->inputs[position].value.node(),
                       is_carried ? Value(&node, position) : node.operands[position]);
    }
    has_checks = has_checks || !inner->checks.empty();
    for (const auto& inside : inner->nodes) has_checks = index(*inside) || has_checks;
  }
  if (has_checks) checked_.push_back(&node);
  return has_checks;
}

void Liveness::propagate(std::span<const Check> checks) {
  mark_checks(checks);
  while (!new_nodes_.empty() || !new_values_.empty() || !checked_.empty()) {
    if (!new_nodes_.empty()) {
      const Node* node = new_nodes_.back();
      new_nodes_.pop_back();
      visit_node(*node);
    } else if (!new_values_.empty()) {
      const Value value = new_values_.back();
      new_values_.pop_back();
      visit_value(value);
    } else {
      if (!needs(*checked_.back())) mark(Value(checked_.back()));
      checked_.pop_back();
    }
  }
}

bool Liveness::is_marked(Value value) const {
  return needs(value.node()) && needed_results(value.node())[value.result()];
}

void Liveness::mark(Value value) {
  const auto [entry, is_new] = results_.try_emplace(&value.node(), value.node().results.size());
  if (is_new) new_nodes_.push_back(&value.node());
  if (entry->second[value.result()]) return;
  entry->second[value.result()] = true;
  new_values_.push_back(value);
}

void Liveness::mark_sizes(std::span<const Dim> sizes) {
  if (definitions_.empty()) return;
  for (const Dim& size : sizes) {
    for (const std::string& name : size.names()) {
      const auto found = definitions_.find(name);
      if (found == definitions_.end()) continue;
      if (std::ranges::none_of(found->second, [&](Value holder) { return is_marked(holder); }))
        mark(found->second.front());
    }
  }
}

void Liveness::mark_checks(std::span<const Check> checks) {
  for (const Check& check : checks) {
    mark_sizes({&check.condition, 1});
    mark_sizes(check.values);
  }
}

void Liveness::visit_node(const Node& node) {
  mark_sizes(attribute_sizes(node.op));
  for (const Graph* inner : inner_graphs(node.op)) mark_checks(inner->checks);
  if (const auto* loop = std::get_if<While>(&node.op); loop != nullptr && loop->conditional)
    mark(Value(&node));
  if (!keeps_nodes_whole_ && is_any_of<If, While>(node.op)) return;
  for (const Value& operand : node.operands) mark(operand);
  for (int result = 0; result < std::ssize(node.results); ++result) mark(Value(&node, result));
}

void Liveness::visit_value(Value value) {
  mark_sizes(value.shape());
  for (const Graph* inner : inner_graphs(value.node().op)) mark(inner->outputs[value.result()].value);
  if (const auto* loop = value.as<While>(); loop != nullptr && value.result() < loop->carried) {
    mark(value.operand(value.result()));
  }
  const auto [first, last] = sources_.equal_range(&value.node());
  for (auto source = first; source != last; ++source) mark(source->second);
}

}  // namespace castiron::graph
