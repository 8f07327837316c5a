// Each primitive's rules for its operands and its result, which the builder and the verifier share.
#pragma once

#include "compiler/graph/graph.h"
#include "compiler/graph/requirements.h"

namespace castiron::graph {

// `stated` gives what the operands leave open: a Cast's element type, the shape of a Sizes, Iota, Reshape,
// Broadcast or Slice, and all of an Input's type.
TensorType infer_type(const Op& op, const std::vector<Value>& operands, const TensorType& stated,
                      Requirements& requirements);

}  // namespace castiron::graph
