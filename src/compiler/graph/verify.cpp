#include "compiler/graph/verify.h"

#include <set>
#include <utility>

#include "compiler/graph/print.h"
#include "compiler/graph/type_rules.h"

namespace castiron::graph {
namespace {

using Symbols = std::set<std::string>;

// Whether `value` is a result of one of the graph's first `count` nodes.
bool is_defined(const Graph& graph, Value value, size_t count) {
  if (!value) return false;
  const Node& node = value.node();
  return node.id >= 0 && std::cmp_less(node.id, count) && graph.nodes[node.id].get() == &node &&
         value.result() >= 0 && std::cmp_less(value.result(), node.results.size());
}

void verify_bound(std::span<const Dim> sizes, const Symbols& symbols, const std::string& owner) {
  for (const Dim& size : sizes) {
    if (size.is_constant()) continue;
    for (const std::string& name : size.names()) {
      ensure(symbols.contains(name), "{} uses the size {}, which no input has", owner, in_quotes(name));
    }
  }
}

Symbols verify_inputs(const Graph& graph) {
  Symbols symbols;
  for (size_t position = 0; position < graph.inputs.size(); ++position) {
    const GraphInput& input = graph.inputs[position];
    const Input* op = is_defined(graph, input.value, graph.nodes.size()) ? input.value.as<Input>() : nullptr;
    ensure(op != nullptr && std::cmp_equal(op->position, position), "input {} has no node of its own",
           in_quotes(input.name));
    for (const Dim& size : input.value.shape()) {
      for (std::string& name : size.names()) symbols.insert(std::move(name));
    }
  }
  return symbols;
}

void verify_node(const Graph& graph, size_t position, const Symbols& symbols, Requirements& requirements) {
  const Node& node = *graph.nodes[position];
  const std::string name = in_layer(node.layer, text("node {} ({})", position, op_name(node.op)));
  ensure(std::cmp_equal(node.id, position), "{} has the id {}", name, node.id);
  ensure(node.results.size() == 1, "{} has {} results", name, node.results.size());
  for (const Value& operand : node.operands) {
    ensure(is_defined(graph, operand, position), "{} has an operand that does not come before it", name);
  }
  if (const auto* input = std::get_if<Input>(&node.op)) {
    ensure(static_cast<size_t>(input->position) < graph.inputs.size() &&
               graph.inputs[input->position].value == Value(&node),
           "{} is not among the graph's inputs", name);
  }

  const TensorType& stated = node.results.front();
  TensorType inferred;
  try {
    inferred = infer_type(node.op, node.operands, stated, requirements);
  } catch (const Error& error) {
    throw InternalError(text("{} is invalid: {}", name, error.message()));
  }
  if (inferred != stated) {
    throw InternalError(
        text("{} has type {}, but should have {}", name, type_text(stated), type_text(inferred)));
  }
  verify_bound(stated.shape, symbols, name);
  if (const auto* sizes = std::get_if<Sizes>(&node.op)) verify_bound(sizes->elements, symbols, name);
  if (const auto* slice = std::get_if<Slice>(&node.op)) verify_bound(slice->start, symbols, name);
}

}  // namespace

void verify(const Graph& graph) {
  const Symbols symbols = verify_inputs(graph);
  Requirements requirements;
  for (const Check& check : graph.checks) {
    const std::string name = in_layer(check.layer, "a check");
    ensure(check.pieces.size() == check.values.size() || check.pieces.size() == check.values.size() + 1,
           "{} has {} pieces of text for {} values", name, check.pieces.size(), check.values.size());
    verify_bound({&check.condition, 1}, symbols, name);
    verify_bound(check.values, symbols, name);
    requirements.assume(check.condition);
  }
  for (size_t position = 0; position < graph.nodes.size(); ++position) {
    verify_node(graph, position, symbols, requirements);
  }
  for (const GraphOutput& output : graph.outputs) {
    ensure(is_defined(graph, output.value, graph.nodes.size()), "output {} is not a value of the graph",
           in_quotes(output.name));
  }
}

}  // namespace castiron::graph
