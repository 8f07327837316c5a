// Picking elements by position. A negative index counts from the end, and one out of range is a run-time
// error.
#pragma once

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

// result[i, j, k] = x[i, indices[i, j, k], k] for `axis` 1.
Expr gather_elements(Expr x, Expr indices, int axis);

// The last axis of `indices` holds coordinates in `x`, after the `batch_axes` that the two have in common.
Expr gather_coordinates(Expr x, Expr indices, int64_t batch_axes);

// Column minus row, as an int64 matrix the size of the last two axes of `x`.
Expr diagonal_numbers(Expr x);

}  // namespace castiron::ops
