#include "compiler/cpu/schedule.h"

#include <algorithm>

#include "compiler/cpu/chain.h"
#include "compiler/cpu/generic.h"
#include "compiler/cpu/ordered.h"
#include "compiler/cpu/product.h"
#include "compiler/cpu/recurrent.h"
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

void schedule_group(Context& context, const fusion::Group& group, const ScheduleOptions& options) {
  if (product(group.result.shape()) == 0) return;
  context.begin(group);
  const graph::Op* op = group.anchor ? &group.anchor.node().op : nullptr;
  if (std::get_if<graph::Scan>(op) != nullptr) {
    emit_scan(context, group);
  } else if (std::get_if<graph::Scatter>(op) != nullptr) {
    emit_scatter(context, group);
  } else if (std::get_if<graph::Sort>(op) != nullptr) {
    emit_sort(context, group);
  } else if (std::get_if<graph::Recurrent>(op) != nullptr) {
    emit_recurrent(context, group);
  } else {
    const std::vector<Candidate> candidates = candidates_for(context, group, options.opt_level);
    candidates
        .at(options.choose ? options.choose(group, candidates) : least_regret(candidates, options.estimates))
        .emit();
  }
}

}  // namespace

kernel::Schedule schedule(const fusion::Fused& fused, const CpuTarget& target,
                          const ScheduleOptions& options) {
  Context context(target, options.estimates, fused.buffers);
  for (const fusion::Item& item : fused.items) {
    if (const auto* control = std::get_if<fusion::Control>(&item)) {
      context.add(*control);
    } else if (const auto* single = std::get_if<fusion::Group>(&item)) {
      schedule_group(context, *single, options);
    } else if (const auto& chain = std::get<fusion::Chain>(item); !emit_chain(context, chain)) {
      for (const fusion::Group& group : chain.groups) schedule_group(context, group, options);
    }
  }
  return context.finish();
}

}  // namespace castiron::cpu
