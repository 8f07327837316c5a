#include "compiler/graph/graph.h"

#include <algorithm>

namespace castiron::graph {
namespace {

// Whether `size`, along `axis` of a result of an If or a While, is a symbol that the node defines.
bool defines(const Node& node, int result, int axis, const Dim& size) {
  if (const auto* branch = std::get_if<If>(&node.op))
    return size != branch->then->outputs.at(result).value.dim(axis);
  const auto& loop = std::get<While>(node.op);
  if (result < loop.carried) return size != node.operands.at(result).dim(axis);
  if (axis != 0) return false;
  return loop.conditional || !loop.limit || size != *loop.limit * loop.body->outputs.at(result).value.dim(0);
}

}  // namespace

std::vector<std::string> defined_symbols(const Node& node) {
  if (const auto* read = std::get_if<ReadSize>(&node.op)) return {read->symbol};
  std::vector<std::string> symbols;
  if (!is_any_of<If, While>(node.op)) return symbols;
  for (int result = 0; result < std::ssize(node.results); ++result) {
    const Shape& shape = node.results[result].shape;
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      const Atom* atom = shape[axis].as_atom();
      if (atom == nullptr || atom->kind != Atom::Kind::Symbol || !defines(node, result, axis, shape[axis]))
        continue;
      if (std::ranges::find(symbols, atom->name) == symbols.end()) symbols.push_back(atom->name);
    }
  }
  return symbols;
}

std::vector<Dim> attribute_sizes(const Op& op) {
  std::vector<Dim> sizes;
  const auto add_padding = [&](const Window& window) {
    for (const WindowAxis& axis : window) sizes.insert(sizes.end(), {axis.before, axis.after});
  };
  if (const auto* known = std::get_if<Sizes>(&op)) sizes = known->elements;
  if (const auto* slice = std::get_if<Slice>(&op)) sizes = slice->start;
  if (const auto* pad = std::get_if<Pad>(&op)) {
    sizes = pad->before;
    sizes.insert(sizes.end(), pad->after.begin(), pad->after.end());
  }
  if (const auto* reduce = std::get_if<WindowReduce>(&op)) add_padding(reduce->window);
  if (const auto* conv = std::get_if<Conv>(&op)) add_padding(conv->window);
  if (const auto* branch = std::get_if<If>(&op)) sizes = {branch->condition};
  if (const auto* loop = std::get_if<While>(&op); loop != nullptr && loop->limit) sizes = {*loop->limit};
  return sizes;
}

std::vector<const Graph*> inner_graphs(const Op& op) {
  if (const auto* branch = std::get_if<If>(&op)) return {branch->then.get(), branch->otherwise.get()};
  if (const auto* loop = std::get_if<While>(&op)) return {loop->body.get()};
  return {};
}

}  // namespace castiron::graph
