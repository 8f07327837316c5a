// Turns a schedule into a variant's load and run programs, and gives every buffer its place.
#pragma once

#include <memory>
#include <vector>

#include "compiler/graph/graph.h"
#include "compiler/kernel/estimate.h"
#include "compiler/kernel/step.h"
#include "compiler/plan/weights.h"
#include "format/engine_generated.h"

namespace castiron::plan {

struct PlannedVariant {
  // All but its target, its code and its kernels' entries.
  std::unique_ptr<format::VariantT> variant;
  // One for each of the variant's kernels; no two are equal.
  std::vector<std::shared_ptr<const kernel::Function>> functions;
};

PlannedVariant plan_variant(const graph::Graph& graph, const kernel::Schedule& schedule,
                            const kernel::Estimate& size, WeightTable& weights);

}  // namespace castiron::plan
