#include "compiler/fusion/in_place.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <set>

namespace castiron::fusion {

using graph::Value;

namespace {

template <typename Visit>
void for_each_read(Group& group, Visit visit) {
  for (View& view : group.operands) visit(view);
  for (auto& [value, view] : group.sources) visit(view);
}

// The values that the group reads at some index other than the result's.
std::set<Value> displaced_values(const Group& group) {
  std::set<Value> displaced;
  for (const Value member : std::views::reverse(group.members)) {
    if (displaced.contains(member) || !graph::is_elementwise(member.node().op)) {
      displaced.insert(member.node().operands.begin(), member.node().operands.end());
    }
  }
  return displaced;
}

}  // namespace

void write_in_place(Fused& fused) {
  std::vector<size_t> last_reader(fused.buffers.size());
  for (size_t step = 0; step < fused.groups.size(); ++step) {
    for_each_read(fused.groups[step], [&](const View& view) { last_reader[view.buffer] = step; });
  }
  std::vector<BufferId> replacement(fused.buffers.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  const auto is_temporary = [&](const View& view) {
    return fused.buffers[view.buffer].storage == Storage::Temporary;
  };

  for (size_t step = 0; step < fused.groups.size(); ++step) {
    Group& group = fused.groups[step];
    const std::set<Value> displaced = displaced_values(group);
    for (const auto& [value, view] : group.sources) {
      if (is_temporary(group.output) && is_temporary(view) && last_reader[view.buffer] == step &&
          value.type() == group.result.type() && view.strides == group.output.strides &&
          !displaced.contains(value) &&
          std::ranges::find(group.operands, view.buffer, &View::buffer) == group.operands.end()) {
        replacement[group.output.buffer] = replacement[view.buffer];
        break;
      }
    }
    for_each_read(group, [&](View& view) { view.buffer = replacement[view.buffer]; });
    group.output.buffer = replacement[group.output.buffer];
  }
}

}  // namespace castiron::fusion
