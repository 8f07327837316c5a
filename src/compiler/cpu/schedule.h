// Turns fused groups into kernels for one CPU.
#pragma once

#include <functional>
#include <span>

#include "compiler/cpu/context.h"

namespace castiron::cpu {

// Picks one of a group's candidates in place of the cost model. Every one of them is correct.
using Chooser = std::function<size_t(const fusion::Group&, std::span<const Candidate>)>;

struct ScheduleOptions {
  int opt_level = 3;
  std::vector<Estimate> estimates;
  Chooser choose;
};

// Rewrites what the schedules do not take as it is, at every optimisation level.
graph::Graph prepare(const graph::Graph& graph);

kernel::Schedule schedule(const fusion::Fused& fused, const CpuTarget& target,
                          const ScheduleOptions& options);

}  // namespace castiron::cpu
