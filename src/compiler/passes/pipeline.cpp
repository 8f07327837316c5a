#include "compiler/passes/pipeline.h"

#include <array>

#include "compiler/graph/verify.h"
#include "compiler/passes/passes.h"

namespace castiron::passes {
namespace {

struct Pass {
  int least_level;
  std::string_view name;
  graph::Graph (*run)(const graph::Graph&, graph::RewriteLog&);
};

// Level 1 rounds as the model does; level 2 may reorder arithmetic.
constexpr std::array kPipeline = {
    // First, so that the others see ones, zeros and scales as constants.
    Pass{1, "fold_small_constants", fold_small_constants},
    // Before large constants are folded, so that no weight is copied for views that cancel.
    Pass{1, "simplify", simplify},
    Pass{1, "fold_large_constants", fold_large_constants},
    Pass{2, "fold_padding", fold_padding},
    Pass{2, "fold_scale_and_shift", fold_scale_and_shift},
    // Last, because weights that have been merged can no longer be rewritten for one of their users.
    Pass{1, "merge_duplicates", merge_duplicates},
};

}  // namespace

graph::Graph optimize(graph::Graph graph, int opt_level, const PassObserver& observe,
                      graph::RewriteLog* log) {
  graph::RewriteLog unlimited;
  if (log == nullptr) log = &unlimited;
  graph::verify(graph);
  for (const Pass& pass : kPipeline) {
    if (opt_level < pass.least_level) continue;
    log->set_pass(pass.name);
    graph = pass.run(graph, *log);
    // Before the verifier, so that a dump shows the graph that it refuses.
    if (observe) observe(pass.name, graph);
    graph::verify(graph);
  }
  return graph;
}

}  // namespace castiron::passes
