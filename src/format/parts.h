// How an input or output that is a sequence or an optional is spread over tensors; see Part in engine.fbs.
#pragma once

#include <cstdint>

namespace castiron::format {

inline constexpr int64_t kMaxSequenceRank = 8;
// A row of Shapes holds a tensor's rank, its sizes, then ones.
inline constexpr int64_t kShapeRowSize = 1 + kMaxSequenceRank;

}  // namespace castiron::format
