#include "compiler/graph/scope.h"

#include <algorithm>
#include <utility>

#include "compiler/graph/liveness.h"

namespace castiron::graph {

Scope::Scope(Scope* outer)
    : parent(outer),
      requirements(outer->requirements.nested()),
      broadcast_sources(outer->broadcast_sources) {}

Value Scope::adopt(std::unique_ptr<Node> node) {
  for (std::string& symbol : defined_symbols(*node)) symbols.insert(std::move(symbol));
  owned_.insert(node.get());
  return Value(nodes_.emplace_back(std::move(node)).get());
}

bool Scope::defines(const Dim& size) const {
  return std::ranges::any_of(size.names(), [&](const std::string& name) { return symbols.contains(name); });
}

Values Scope::captured() const {
  Values values;
  for (const Capture& capture : captures) values.push_back(capture.outer);
  return values;
}

void Scope::prune(Values outputs) {
  outputs.insert(outputs.end(), parameters.begin(), parameters.end());
  const Liveness liveness(nodes_, outputs, requirements.checks());
  locals.clear();
  read_sizes.clear();
  std::erase_if(captures, [&](const Capture& capture) { return !liveness.needs(capture.input.node()); });
  std::erase_if(owned_, [&](const Node* node) { return !liveness.needs(*node); });
  std::erase_if(nodes_, [&](const auto& node) { return !liveness.needs(*node); });
}

void Scope::move_into(Graph& graph) {
  graph.checks = requirements.take_checks();
  for (std::unique_ptr<Node>& node : std::exchange(nodes_, {})) {
    node->id = static_cast<int>(graph.nodes.size());
    graph.nodes.push_back(std::move(node));
  }
}

std::shared_ptr<const Graph> Scope::seal(const Values& captured, const Values& outputs) {
  Values inputs = parameters;
  for (const Value& outer : captured)
    inputs.push_back(std::ranges::find(captures, outer, &Capture::outer)->input);
  const auto position = [&](const std::unique_ptr<Node>& node) {
    return std::pair(std::ranges::find(inputs, Value(node.get())) - inputs.begin(), node->id);
  };
  std::ranges::sort(nodes_, {}, position);

  auto graph = std::make_shared<Graph>();
  for (int i = 0; i < std::ssize(inputs); ++i) {
    nodes_[i]->op = Input{i};
    graph->inputs.push_back({.value = inputs[i]});
  }
  for (const Value& output : outputs) graph->outputs.push_back({.value = output});
  move_into(*graph);
  return graph;
}

Values Scope::dissolve(Values outputs) {
  const auto move_out = [&](Value& value) {
    const auto found = std::ranges::find(captures, value, &Capture::input);
    if (found != captures.end()) value = found->outer;
  };
  for (Check& check : requirements.take_checks()) parent->requirements.add_check(std::move(check));
  for (std::unique_ptr<Node>& node : nodes_) {
    if (is_any_of<Input>(node->op)) continue;
    std::ranges::for_each(node->operands, move_out);
    for (const TensorType& type : node->results) {
      for (const Dim& size : type.shape) parent->requirements.assume(size);
    }
    parent->adopt(std::move(node));
  }
  std::ranges::for_each(outputs, move_out);
  return outputs;
}

}  // namespace castiron::graph
