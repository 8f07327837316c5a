// One graph under construction: the model's, or one inside it.
#pragma once

#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_set>
#include <vector>

#include "compiler/graph/graph.h"
#include "compiler/graph/requirements.h"

namespace castiron::graph {

using Values = std::vector<Value>;
using DimSet = std::set<Dim, Dim::Less>;

// Until they move into a Graph, nodes are numbered across all the scopes of a builder.
class Scope {
 public:
  struct Capture {
    Value outer;  // of the parent
    Value input;
  };

  Scope() = default;
  explicit Scope(Scope* outer);

  Value adopt(std::unique_ptr<Node> node);
  bool owns(Value value) const { return owned_.contains(&value.node()); }
  // Whether `size` mentions a symbol that one of its nodes defines.
  bool defines(const Dim& size) const;

  // Drops the nodes and captures that neither `outputs` nor a check needs.
  void prune(Values outputs);
  void move_into(Graph& graph);
  // As an inner graph, whose inputs are its parameters and then its captures of `captured`.
  std::shared_ptr<const Graph> seal(const Values& captured, const Values& outputs);
  // Hands its nodes and checks to the parent, and gives `outputs` as values there.
  Values dissolve(Values outputs);

  Values captured() const;

  Scope* parent = nullptr;
  Requirements requirements;
  Values parameters;
  std::vector<Capture> captures;
  std::map<Value, Value> locals;  // what stands for each outer value that it uses
  std::map<Value, Dim> read_sizes;
  std::set<std::string> symbols;  // that its nodes define
  // For a size that came of broadcasting free sizes, those sizes.
  std::map<Dim, DimSet, Dim::Less> broadcast_sources;

 private:
  std::vector<std::unique_ptr<Node>> nodes_;
  std::unordered_set<const Node*> owned_;
};

}  // namespace castiron::graph
