// The passes that do not depend on the target.
#pragma once

#include <functional>
#include <string_view>

#include "compiler/graph/rewrite.h"

namespace castiron::passes {

using PassObserver = std::function<void(std::string_view pass, const graph::Graph& result)>;

// Verifies the graph after every pass. Level 0 changes nothing. A log receives the rewrites, and may limit
// them.
graph::Graph optimize(graph::Graph graph, int opt_level, const PassObserver& observe = {},
                      graph::RewriteLog* log = nullptr);

}  // namespace castiron::passes
