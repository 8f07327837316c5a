#include "compiler/cpu/schedule.h"

#include <algorithm>
#include <limits>

#include "compiler/cpu/generic.h"
#include "compiler/cpu/product.h"
#include "compiler/cpu/window.h"
#include "compiler/cpu/winograd.h"

namespace castiron::cpu {
namespace {

std::vector<Candidate> candidates_for(Context& context, const fusion::Group& group, int opt_level) {
  const graph::Value anchor = group.anchor;
  if (!anchor || anchor.as<graph::Reduce>() != nullptr) return generic_candidates(context, group);
  if (anchor.as<graph::MatMul>() != nullptr) return product_candidates(context, group);
  if (anchor.as<graph::WindowReduce>() != nullptr || fusion::is_depthwise_convolution(anchor)) {
    return window_candidates(context, group);
  }
  std::vector<Candidate> candidates = product_candidates(context, group);
  if (opt_level >= 3) std::ranges::move(winograd_candidates(context, group), std::back_inserter(candidates));
  return candidates;
}

// The candidate that is never far behind the best, whichever of the estimates comes true.
size_t least_regret(std::span<const Candidate> candidates, std::span<const Estimate> estimates) {
  std::vector<double> regret(candidates.size());
  for (const Estimate& estimate : estimates) {
    std::vector<double> cycles;
    for (const Candidate& candidate : candidates) cycles.push_back(candidate.cycles(estimate));
    const double best = std::ranges::min(cycles);
    for (size_t i = 0; i < cycles.size(); ++i) regret[i] = std::max(regret[i], cycles[i] / best);
  }
  return std::ranges::min_element(regret) - regret.begin();
}

}  // namespace

kernel::Schedule schedule(const fusion::Fused& fused, const CpuTarget& target,
                          const ScheduleOptions& options) {
  Context context(target, options.estimates, fused.buffers);
  for (const fusion::Group& group : fused.groups) {
    if (product(group.result.shape()) == 0) continue;
    context.begin(group);
    const std::vector<Candidate> candidates = candidates_for(context, group, options.opt_level);
    candidates
        .at(options.choose ? options.choose(group, candidates) : least_regret(candidates, options.estimates))
        .emit();
  }
  return context.finish();
}

}  // namespace castiron::cpu
