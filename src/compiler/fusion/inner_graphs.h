// If and While as a flat list of controls around their inner graphs' groups.
#pragma once

#include <functional>
#include <vector>

#include "compiler/fusion/group.h"

namespace castiron::fusion {

// Adds a graph's items, given where its inputs lie, and returns a dense, row-major temporary for each output.
using FuseInner = std::function<std::vector<BufferId>(const graph::Graph&, const std::vector<View>& inputs)>;

// `operands` of a While's carried values are dense and row-major, and so are the `results`.
void lay_out_control(Fused& fused, const graph::Node& node, const std::vector<View>& operands,
                     const std::vector<View>& results, const FuseInner& fuse_inner);

}  // namespace castiron::fusion
