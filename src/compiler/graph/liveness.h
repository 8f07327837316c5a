// Which nodes and values a graph's outputs and checks need, in it and in the graphs inside it.
#pragma once

#include <map>
#include <span>
#include <unordered_map>

#include "compiler/graph/graph.h"

namespace castiron::graph {

class Liveness {
 public:
  // Tells the results of one node apart.
  explicit Liveness(const Graph& graph);
  // For a graph under construction, whose nodes are kept whole or not at all.
  Liveness(std::span<const std::unique_ptr<Node>> nodes, std::span<const Value> roots,
           std::span<const Check> checks);

  bool needs(const Node& node) const { return results_.contains(&node); }
  // For a node that is needed; at least one is.
  const std::vector<bool>& needed_results(const Node& node) const { return results_.at(&node); }

 private:
  // Whether there is a check inside the node.
  bool index(const Node& node);
  void propagate(std::span<const Check> checks);
  bool is_marked(Value value) const;
  void mark(Value value);
  void mark_sizes(std::span<const Dim> sizes);
  void mark_checks(std::span<const Check> checks);
  void visit_node(const Node& node);
  void visit_value(Value value);

  bool keeps_nodes_whole_ = false;
  std::map<std::string, std::vector<Value>> definitions_;  // the results that have each defined symbol
  std::unordered_multimap<const Node*, Value> sources_;    // what each input of an inner graph needs
  std::vector<const Node*> checked_;                       // the nodes with checks inside
  std::unordered_map<const Node*, std::vector<bool>> results_;
  std::vector<const Node*> new_nodes_;
  std::vector<Value> new_values_;
};

}  // namespace castiron::graph
