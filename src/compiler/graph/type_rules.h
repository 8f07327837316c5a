// Each primitive's rules for its operands and its result, which the builder and the verifier share.
#pragma once

#include "compiler/graph/graph.h"
#include "compiler/graph/requirements.h"

namespace castiron::graph {

// `stated` gives what the operands leave open: the element type of a Cast or Bitcast, the shape of a Sizes,
// Iota, Reshape, Broadcast, Slice or Sort, and all of an Input's type. It is not for If and While.
TensorType infer_type(const Op& op, const std::vector<Value>& operands, const TensorType& stated,
                      Requirements& requirements);

}  // namespace castiron::graph
