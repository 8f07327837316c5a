#include "compiler/fusion/group.h"

#include <algorithm>

namespace castiron::fusion {

bool is_matmul(const Group& group) { return group.anchor && group.anchor.as<graph::MatMul>() != nullptr; }

bool has_padding(const graph::Window& window) {
  return std::ranges::any_of(window, [](const auto& axis) { return axis.before != 0 || axis.after != 0; });
}

bool is_depthwise_convolution(graph::Value conv) {
  const int64_t groups = conv.as<graph::Conv>()->groups;
  return groups > 1 && conv.dim(1) == groups && conv.operand(0).dim(1) == groups;
}

bool is_thin_convolution(graph::Value conv) {
  return !is_depthwise_convolution(conv) && conv.operand(1).dim(1).value() < 8;
}

std::set<BufferId> buffers_read(const Group& group) {
  std::set<BufferId> buffers;
  for (const View& view : group.operands) buffers.insert(view.buffer);
  for (const auto& [value, view] : group.sources) buffers.insert(view.buffer);
  return buffers;
}

std::set<BufferId> buffers_read(const Item& item) {
  if (const auto* group = std::get_if<Group>(&item)) return buffers_read(*group);
  if (const auto* control = std::get_if<Control>(&item)) {
    const std::vector<BufferId> used = buffers_of(*control);
    return {used.begin(), used.end()};
  }
  std::set<BufferId> buffers;
  for (const Group& group : std::get<Chain>(item).groups) buffers.merge(buffers_read(group));
  return buffers;
}

}  // namespace castiron::fusion
