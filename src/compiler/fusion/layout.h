// The order of a tensor's axes in memory.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/fusion/buffer.h"
#include "compiler/graph/graph.h"

namespace castiron::fusion {

// Axes, the outermost first.
using AxisOrder = std::vector<int>;

AxisOrder row_major(int rank);
AxisOrder channels_last(int rank);

// Gapless strides in that order. Axes of size 1 get stride 0, so equivalent layouts are equal.
std::vector<Dim> dense_strides(const Shape& shape, const AxisOrder& order);

// The order in which `value` is cheapest to write, given those of its operands; none if any order will do.
std::optional<AxisOrder> natural_order(graph::Value value,
                                       const std::function<std::optional<AxisOrder>(graph::Value)>& order_of);

}  // namespace castiron::fusion
