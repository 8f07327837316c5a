#include "compiler/import/ops/determinant.h"

#include "compiler/import/ops/indexing.h"
#include "compiler/import/ops/reductions.h"

namespace castiron::ops {

Expr determinant(Expr x) {
  graph::Builder& builder = x.builder();
  require_rank_at_least(x, 2, "input");
  builder.require_equal(x.dim(-2), x.dim(-1), "its matrices must be square, but are {} by {}",
                        {x.dim(-2), x.dim(-1)});
  const Dim size = x.dim(-1);
  const Shape batch(x.shape().begin(), x.shape().end() - 2);
  const Dim count = product(batch);
  if (size == Dim(0)) return filled(x, 1, batch);

  // Rows before the current step are done with, and whatever is written to them is never read.
  const auto eliminate = [&](const Dim& step, const graph::Builder::Values& carried) {
    const Expr matrix = x.with(carried[0]);
    const Expr row = unsqueeze(positions(builder, size), {1});
    const Expr candidates = where(less(row, step), -1.0, abs(narrow(matrix, 2, step, 1)));
    const Expr chosen = position_of_extreme(graph::ReduceOp::Max, candidates, 1, false);
    const Expr pivot_row = gather_coordinates(matrix, chosen, 1);
    const Expr pivot = narrow(pivot_row, 2, step, 1);
    const Expr swapped = where(equal(row, chosen), narrow(matrix, 1, step, 1), matrix);
    const Expr multiple = where(equal(pivot, 0.0), 0.0, narrow(swapped, 2, step, 1) / pivot);
    const Expr rest = swapped - multiple * pivot_row;
    return graph::Builder::Iteration{{rest, x.with(carried[1]) * where(equal(chosen, step), pivot, -pivot)},
                                     {}};
  };
  // In float64, a product of float32 pivots does not overflow on the way to a result that fits.
  const Expr matrices = reshape(widened_float(x).cast(DType::Float64), {count, size, size});
  const graph::Value result =
      builder.loop(size, false, {matrices, filled(matrices, 1, {count, 1, 1})}, eliminate)[1];
  return reshape(x.with(result), batch).cast(x.dtype());
}

}  // namespace castiron::ops
