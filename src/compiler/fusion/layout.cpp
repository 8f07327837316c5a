#include "compiler/fusion/layout.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "compiler/fusion/partition.h"
#include "compiler/fusion/view_index.h"

namespace castiron::fusion {

using graph::Value;

namespace {

// The order in which a reshape or transpose leaves its operand's elements where they are.
AxisOrder order_through_view(Value view, const AxisOrder& operand_order) {
  const Value operand = view.operand(0);
  AxisOrder order = row_major(view.rank());
  const auto strided = strided_view(view, operand, {0, 0, dense_strides(operand.shape(), operand_order)});
  if (!strided) return order;

  // Dense strides form a chain from the inside out: each is the one before it times that axis's size.
  auto unplaced_end = order.end();
  for (Dim stride = 1; unplaced_end != order.begin(); --unplaced_end) {
    const auto next =
        std::find_if(order.begin(), unplaced_end, [&](int axis) { return strided->strides[axis] == stride; });
    if (next == unplaced_end) break;
    stride *= view.dim(*next);
    std::rotate(next, next + 1, unplaced_end);
  }
  return order;
}

}  // namespace

AxisOrder row_major(int rank) {
  AxisOrder order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

AxisOrder channels_last(int rank) {
  AxisOrder order = row_major(rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

std::vector<Dim> dense_strides(const Shape& shape, const AxisOrder& order) {
  std::vector<Dim> strides(shape.size());
  Dim stride = 1;
  for (const int axis : std::views::reverse(order)) {
    if (shape[axis] != 1) strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

std::optional<AxisOrder> natural_order(Value value,
                                       const std::function<std::optional<AxisOrder>(Value)>& order_of) {
  if (value.as<graph::Conv>() != nullptr || value.as<graph::WindowReduce>() != nullptr) {
    return channels_last(value.rank());
  }
  if (value.as<graph::Input>() != nullptr || reads_strided_operands(value.node()))
    return row_major(value.rank());
  if (value.as<graph::Broadcast>() != nullptr) return std::nullopt;

  for (const Value operand : value.node().operands) {
    const std::optional<AxisOrder> order = order_of(operand);
    if (!order) continue;
    if (value.as<graph::Reshape>() != nullptr || value.as<graph::Transpose>() != nullptr) {
      return order_through_view(value, *order);
    }
    return operand.rank() == value.rank() ? order : row_major(value.rank());
  }
  return std::nullopt;
}

}  // namespace castiron::fusion
