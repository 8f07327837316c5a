#include "compiler/import/ops/indexing.h"

#include <span>

#include "compiler/import/ops/views.h"

namespace castiron::ops {
namespace {

// Indices as int64 from the front. Looking them up makes one out of range an error, where a sum of offsets
// would land in a neighbouring row.
Expr checked_indices(Expr indices, const Dim& size) {
  return gather(positions(indices.builder(), size), indices, 0);
}

}  // namespace

Expr gather_elements(Expr x, Expr indices, int axis) {
  graph::Builder& builder = x.builder();
  require_rank(indices, x.rank(), "indices");
  const std::span<const Dim> sizes = x.shape();
  Expr offset = checked_indices(indices, sizes[axis]) * product(sizes.subspan(axis + 1));
  for (int other = 0; other < x.rank(); ++other) {
    if (other == axis) continue;
    builder.require(sizes[other] - indices.dim(other),
                    "its indices have size {} on axis {}, but its data only {}",
                    {indices.dim(other), other, sizes[other]});
    offset = offset + x.with(builder.iota(indices.shape(), other)) * product(sizes.subspan(other + 1));
  }
  return gather(reshape(x, {product(sizes)}), offset, 0);
}

Expr gather_coordinates(Expr x, Expr indices, int64_t batch_axes) {
  require_rank_at_least(indices, 1, "indices");
  const int64_t length = indices.dim(-1).constant().value_or(0);
  if (batch_axes < 0 || batch_axes >= indices.rank() || length < 1 || length > x.rank() - batch_axes) {
    throw x.invalid(text("indices of shape {} with {} batch axes do not hold coordinates in shape {}",
                         shape_text(indices.shape()), batch_axes, shape_text(x.shape())));
  }
  const std::span<const Dim> sizes = x.shape();
  const Shape batch(sizes.begin(), sizes.begin() + batch_axes);
  for (int axis = 0; axis < batch_axes; ++axis) {
    x.builder().require_equal(indices.dim(axis), batch[axis],
                              "batch axis {} has size {} in its indices, but {} in its data",
                              {axis, indices.dim(axis), batch[axis]});
  }
  const int last = indices.rank() - 1;
  Expr row = aligned(reshape(positions(x.builder(), product(batch)), batch), 0, last);
  for (int64_t i = 0; i < length; ++i) {
    const Dim& size = sizes[batch_axes + i];
    const Expr coordinate = checked_indices(squeeze(narrow(indices, last, i, 1), {last}), size);
    row = row * size + coordinate;
  }
  Shape rows(sizes.begin() + batch_axes + length, sizes.end());
  rows.insert(rows.begin(), product(sizes.first(batch_axes + length)));
  return gather(reshape(x, rows), row, 0);
}

Expr diagonal_numbers(Expr x) {
  require_rank_at_least(x, 2, "input");
  const Expr rows = unsqueeze(positions(x.builder(), x.dim(-2)), {1});
  return positions(x.builder(), x.dim(-1)) - rows;
}

}  // namespace castiron::ops
