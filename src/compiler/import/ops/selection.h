// Selections that depend on the data: by a mask, by rank, or by being distinct.
#pragma once

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

// Where a list of bools is true, in order.
Expr true_positions(Expr mask);

// The coordinates of the elements that are not zero, in row-major order: [rank, count].
Expr nonzero(Expr x);

// See graph::Sort.
Expr sorted_positions(Expr x, const Dim& count, bool descending);

struct Ranked {
  Expr values;
  Expr positions;
};
// In order; of equal elements the earlier comes first.
Ranked top_k(Expr x, int axis, const Dim& k, bool largest);

struct Distinct {
  Expr first;    // where each distinct slice first occurs
  Expr inverse;  // which of them each slice is
  Expr counts;
};
// The distinct slices along `axis`, in ascending order or as they occur. All NaNs are one value.
Distinct distinct_slices(Expr x, int axis, bool ascending);

struct Suppression {
  Dim most_per_class;
  Expr overlap_limit;  // of intersection over union
  std::optional<Expr> score_limit;
  bool centred = false;  // a box is its centre and its size, and not two opposite corners
};
// Greedy non-maximum suppression of boxes [batch, count, 4] by scores [batch, classes, count]. Each row of
// the result is a batch, a class and a box.
Expr suppress_non_maxima(Expr boxes, Expr scores, const Suppression& suppression);

}  // namespace castiron::ops
