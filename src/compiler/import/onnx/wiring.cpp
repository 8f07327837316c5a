#include "compiler/import/onnx/wiring.h"

#include <algorithm>
#include <map>
#include <set>

namespace castiron::onnx {
namespace {

using Names = std::vector<std::string_view>;

Names outer_names(const Graph& graph);

Names names_read(const Node& node) {
  Names names = node.inputs;
  for (const Attribute& attribute : node.attributes) {
    for (const Graph& inner : attribute.graphs) {
      const Names outer = outer_names(inner);
      names.insert(names.end(), outer.begin(), outer.end());
    }
  }
  return names;
}

Names outer_names(const Graph& graph) {
  std::set<std::string_view> names;
  for (const Node& node : graph.nodes) {
    const Names read = names_read(node);
    names.insert(read.begin(), read.end());
  }
  for (const Port& port : graph.outputs) names.insert(port.name);
  for (const Port& port : graph.inputs) names.erase(port.name);
  for (const StoredTensor& tensor : graph.initializers) names.erase(tensor.name);
  for (const Node& node : graph.nodes) {
    for (const std::string_view output : node.outputs) names.erase(output);
  }
  return {names.begin(), names.end()};
}

std::vector<const Graph*> inner_graphs(const Node& node) {
  std::vector<const Graph*> graphs;
  for (const Attribute& attribute : node.attributes) {
    for (const Graph& inner : attribute.graphs) graphs.push_back(&inner);
  }
  return graphs;
}

std::optional<size_t> appended_output(const Graph& graph, std::string_view name);

// The output of `node` that is the sequence `name` with more at its end, if it has no other use for it.
std::optional<size_t> appended_output(const Node& node, std::string_view name) {
  const std::vector<const Graph*> inner = inner_graphs(node);
  if (!node.domain.empty()) return std::nullopt;
  if (node.op_type == "If" && inner.size() == 2) {
    const std::optional<size_t> output = appended_output(*inner[0], name);
    return output == appended_output(*inner[1], name) ? output : std::nullopt;
  }
  const auto position = static_cast<size_t>(std::ranges::find(node.inputs, name) - node.inputs.begin());
  if (position == node.inputs.size() || std::ranges::count(names_read(node), name) > 1) return std::nullopt;
  if (node.op_type == "Loop" && inner.size() == 1 && position >= 2 && only_appends(*inner[0], position - 2))
    return position - 2;
  const bool appends = node.op_type == "SequenceInsert" && (node.inputs.size() < 3 || node.inputs[2].empty());
  return position == 0 && (appends || node.op_type == "Identity") ? std::optional<size_t>(0) : std::nullopt;
}

// The same for a graph.
std::optional<size_t> appended_output(const Graph& graph, std::string_view name) {
  std::multimap<std::string_view, const Node*> readers;
  for (const Node& node : graph.nodes) {
    const Names read = names_read(node);
    for (const std::string_view input : std::set(read.begin(), read.end())) readers.emplace(input, &node);
  }
  // Counting the steps ends a cycle.
  for (size_t steps = 0; steps <= graph.nodes.size(); ++steps) {
    if (readers.count(name) + std::ranges::count(graph.outputs, name, &Port::name) != 1) break;
    if (!readers.contains(name))
      return std::ranges::find(graph.outputs, name, &Port::name) - graph.outputs.begin();
    const Node& reader = *readers.find(name)->second;
    const std::optional<size_t> output = appended_output(reader, name);
    if (!output || *output >= reader.outputs.size() || reader.outputs[*output].empty()) break;
    name = reader.outputs[*output];
  }
  return std::nullopt;
}

}  // namespace

Error inconsistent(std::string message) {
  return {ErrorKind::InvalidModel, std::move(message),
          "check the model with onnx.checker, or export it again"};
}

std::vector<const Node*> in_running_order(const Graph& graph) {
  const std::vector<Node>& nodes = graph.nodes;
  std::map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view output : nodes[i].outputs) {
      if (!output.empty()) producers.emplace(output, i);
    }
  }
  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<size_t> awaited(nodes.size());
  std::set<size_t> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view input : names_read(nodes[i])) {
      const auto producer = producers.find(input);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.insert(i);
  }
  std::vector<const Node*> order;
  while (!ready.empty()) {
    const size_t next = ready.extract(ready.begin()).value();
    order.push_back(&nodes[next]);
    for (const size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.insert(reader);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] > 0)
      throw inconsistent(text("layer {} depends on a cycle of layers", in_quotes(nodes[i].layer_name())));
  }
  return order;
}

bool only_appends(const Graph& body, size_t carried) {
  // The inputs start with the iteration and the condition, and the outputs with the condition.
  return carried + 2 < body.inputs.size() &&
         appended_output(body, body.inputs[carried + 2].name) == carried + 1;
}

}  // namespace castiron::onnx
