// Lets buffers that are never needed at the same time share memory, whatever sizes they turn out to have.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "compiler/kernel/estimate.h"
#include "compiler/kernel/step.h"

namespace castiron::plan {

// The buffers that take turns in one stretch of the arena, which is as long as the largest of them.
using Slot = std::vector<fusion::BufferId>;

std::vector<Slot> plan_arena(std::span<const kernel::Action> actions, std::span<const fusion::Buffer> buffers,
                             const std::function<bool(fusion::BufferId)>& in_arena,
                             const kernel::Estimate& size);

}  // namespace castiron::plan
