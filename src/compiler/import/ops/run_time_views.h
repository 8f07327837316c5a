// The views whose axes, bounds or amounts are tensors. The rank stays fixed, and every size is read at run
// time. Lists are int64 vectors of a fixed length, and numbers are int64 scalars.
#pragma once

#include <optional>
#include <vector>

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

// Distinct axes of a tensor of a known rank.
class RunTimeAxes {
 public:
  // They may count from the end. Only is_named() works on a list whose length is not fixed.
  RunTimeAxes(Expr axes, int rank);

  // A bool for each axis of the tensor.
  Expr is_named() const;
  // For each axis of the tensor, its element of `values`, which has one for each named axis, or `otherwise`.
  Expr spread(Expr values, int64_t otherwise) const;
  // matches[i, j]: whether axis i of the tensor is the j-th of those that are not named.
  Expr others() const;

 private:
  Expr axes_;  // from the front, as a column
  int rank_;
};

Expr squeeze_at(Expr x, const RunTimeAxes& axes);
// The axes are those of the result.
Expr unsqueeze_at(Expr x, const RunTimeAxes& axes);
// [kept, reduced, kept, reduced...], where one of each pair is 1 and the other is an axis of `x`.
Expr split_for_reduction(Expr x, Expr is_reduced);

// As reshape_inferring. If `zero_copies`, a 0 stands for the size of that axis of `x`.
Expr reshape_to_numbers(Expr x, const std::vector<Expr>& sizes, bool zero_copies);

// These build the same as their namesakes in views.h wherever the numbers are known.
Expr slice_by_numbers(Expr x, int axis, Expr start, Expr end, Expr step);
Expr pad_by_numbers(Expr x, graph::PadMode mode, const std::vector<Expr>& before,
                    const std::vector<Expr>& after, std::optional<Expr> fill);

}  // namespace castiron::ops
