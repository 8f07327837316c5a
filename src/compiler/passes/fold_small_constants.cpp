#include "compiler/graph/rewrite.h"
#include "compiler/passes/passes.h"
#include "compiler/reference/reference.h"

namespace castiron::passes {

graph::Graph fold_small_constants(const graph::Graph& graph, graph::RewriteLog& log) {
  // A builder that has a folder does all the work as it copies.
  const auto copy = [](graph::Rewriter& /*rewriter*/, const graph::Node& /*node*/) { return graph::Value(); };
  return graph::rewrite(graph, copy, reference::fold, &log);
}

}  // namespace castiron::passes
