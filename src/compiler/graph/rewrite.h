// How a pass makes a new graph from an old one.
#pragma once

#include <functional>
#include <vector>

#include "compiler/graph/builder.h"

namespace castiron::graph {

// The new graph under construction, and what each old value has become in it.
class Rewriter {
 public:
  // Gives the new value for a node of the old graph, of the same type, or an empty Value to copy the node.
  using Rule = std::function<Value(Rewriter&, const Node&)>;

  // Its layer is that of the node being rewritten.
  Builder& builder() { return builder_; }

  // For an old value that comes before the node being rewritten.
  Value translated(Value old) const { return translations_.at(old.node().id); }
  std::vector<Value> operands(const Node& node) const;
  Value copy(const Node& node) { return builder_.copy(node, operands(node)); }

 private:
  friend Graph rewrite(const Graph& graph, const Rule& rule, ConstantFolder folder);
  explicit Rewriter(ConstantFolder folder) : builder_(std::move(folder)) {}

  Builder builder_;
  std::vector<Value> translations_;
};

// Offers `rule` each node but the inputs, in order. The signature and the checks are kept, and the nodes that
// no output needs any more are dropped.
Graph rewrite(const Graph& graph, const Rewriter::Rule& rule, ConstantFolder folder = {});

// By node id: how many operands and outputs refer to the node.
std::vector<int> count_uses(const Graph& graph);

}  // namespace castiron::graph
