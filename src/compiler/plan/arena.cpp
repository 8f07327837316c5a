#include "compiler/plan/arena.h"

#include <algorithm>

namespace castiron::plan {

using fusion::BufferId;

namespace {

template <typename Kind>
bool is_control(const kernel::Action& action) {
  return std::get_if<Kind>(std::get_if<fusion::Control>(&action)) != nullptr;
}

// For each action, the buffers that it is the last to need. One that a loop finds there is needed until the
// loop ends.
std::vector<std::vector<BufferId>> last_uses(std::span<const kernel::Action> actions) {
  std::map<BufferId, std::pair<size_t, size_t>> lives;
  std::vector<size_t> loop_starts;
  for (size_t step = 0; step < actions.size(); ++step) {
    for (const BufferId buffer : kernel::buffers_of(actions[step]))
      lives.try_emplace(buffer, step, step).first->second.second = step;
    if (is_control<fusion::BeginLoop>(actions[step])) loop_starts.push_back(step);
    if (!is_control<fusion::EndLoop>(actions[step])) continue;
    for (auto& [buffer, life] : lives) {
      if (life.first < loop_starts.back() && life.second > loop_starts.back()) life.second = step;
    }
    loop_starts.pop_back();
  }
  std::vector<std::vector<BufferId>> result(actions.size());
  for (const auto& [buffer, life] : lives) result[life.second].push_back(buffer);
  return result;
}

}  // namespace

std::vector<Slot> plan_arena(std::span<const kernel::Action> actions, std::span<const fusion::Buffer> buffers,
                             const std::function<bool(BufferId)>& in_arena, const kernel::Estimate& size) {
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

  const std::vector<std::vector<BufferId>> ending = last_uses(actions);
  for (size_t step = 0; step < actions.size(); ++step) {
    for (const BufferId buffer : kernel::buffers_of(actions[step])) {
      if (slot_of.contains(buffer) || !in_arena(buffer)) continue;
      const size_t slot = slot_of[buffer] = take_slot(size(buffers[buffer].bytes));
      slots[slot].push_back(buffer);
    }
    for (const BufferId buffer : ending[step]) {
      if (slot_of.contains(buffer)) free.insert(free.begin(), slot_of.at(buffer));
    }
  }
  return slots;
}

}  // namespace castiron::plan
