#include "compiler/plan/arena.h"

#include <algorithm>

namespace castiron::plan {

using fusion::BufferId;

std::vector<Slot> plan_arena(std::span<const kernel::Step> steps, std::span<const fusion::Buffer> buffers,
                             const std::function<bool(BufferId)>& in_arena, const kernel::Estimate& size) {
  std::map<BufferId, size_t> last_use;
  for (size_t step = 0; step < steps.size(); ++step) {
    for (const BufferId buffer : steps[step].buffers) {
      if (in_arena(buffer)) last_use[buffer] = step;
    }
  }

  std::vector<Slot> slots;
  std::vector<double> slot_bytes;
  std::vector<size_t> free;  // the most recently used first, since its lines may still be in the cache
  std::map<BufferId, size_t> slot_of;
  const auto take_slot = [&](double bytes) {
    if (free.empty()) {
      slots.emplace_back();
      slot_bytes.push_back(bytes);
      return slots.size() - 1;
    }
    auto chosen = std::ranges::find_if(free, [&](size_t slot) { return slot_bytes[slot] >= bytes; });
    if (chosen == free.end())
      chosen = std::ranges::max_element(free, {}, [&](size_t slot) { return slot_bytes[slot]; });
    const size_t slot = *chosen;
    free.erase(chosen);
    slot_bytes[slot] = std::max(slot_bytes[slot], bytes);
    return slot;
  };

  for (size_t step = 0; step < steps.size(); ++step) {
    for (const BufferId buffer : steps[step].buffers) {
      if (!last_use.contains(buffer) || slot_of.contains(buffer)) continue;
      const size_t slot = slot_of[buffer] = take_slot(size(buffers[buffer].bytes));
      slots[slot].push_back(buffer);
    }
    for (const BufferId buffer : steps[step].buffers) {
      if (last_use.contains(buffer) && last_use.at(buffer) == step)
        free.insert(free.begin(), slot_of.at(buffer));
    }
  }
  return slots;
}

}  // namespace castiron::plan
