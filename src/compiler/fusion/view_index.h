// The views that only move indices: Reshape, Transpose, Broadcast and Slice.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "compiler/fusion/buffer.h"
#include "compiler/graph/graph.h"

namespace castiron::fusion {

using Index = std::vector<Dim>;

struct IndexLess {
  bool operator()(const Index& a, const Index& b) const {
    return std::ranges::lexicographical_compare(a, b, Dim::Less{});
  }
};

bool is_reindexing(const graph::Node& node);

// The element of its operand that such a view shows at `index`.
Index operand_index(graph::Value view, const Index& index);

// The first value below a chain of such views.
graph::Value view_base(graph::Value value);

// `value` as strides over the memory of `base`, a value in its chain of views, if strides can express it.
std::optional<View> strided_view(graph::Value value, graph::Value base, const View& base_view);

}  // namespace castiron::fusion
