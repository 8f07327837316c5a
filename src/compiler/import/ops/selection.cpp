#include "compiler/import/ops/selection.h"

#include <array>
#include <span>

#include "compiler/import/ops/indexing.h"
#include "compiler/import/ops/maths.h"
#include "compiler/import/ops/reductions.h"

namespace castiron::ops {
namespace {

using graph::Builder;
using graph::ReduceOp;

// How many of the mask's elements before each one, and that one, are true.
Expr running_count(Expr mask) { return cumulative(ReduceOp::Sum, mask.cast(DType::Int64), 0); }

// result[order[i]] = values[i], for a permutation.
Expr placed(Expr values, Expr order) {
  return scatter_rows(filled(values, 0, values.shape()), order, values);
}

// Of the rows of a matrix: stable sorts by each column, from the last to the first.
Expr lexicographic_order(Expr rows) {
  const Dim& count = rows.dim(0);
  if (rows.dim(1) == Dim(1)) return sorted_positions(reshape(rows, {count}), count, false);
  Builder& builder = rows.builder();
  if (rows.dim(1) == Dim(0)) return positions(builder, count);
  const auto by_column = [&](const Dim& step, const Builder::Values& carried) {
    const Expr order = rows.with(carried[0]);
    const Expr keys = gather(element_at(rows, 1, rows.dim(1) - 1 - step), order, 0);
    return Builder::Iteration{{gather(order, sorted_positions(keys, count, false), 0)}, {}};
  };
  return rows.with(builder.loop(rows.dim(1), false, {positions(builder, count)}, by_column)[0]);
}

// The extent of each box along one axis.
struct Span {
  Expr low;
  Expr high;
};
using Boxes = std::array<Span, 2>;

Span box_span(Expr boxes, int axis, bool centred) {
  const Expr first = element_at(boxes, 1, axis);
  const Expr second = element_at(boxes, 1, 2 + axis);
  if (!centred) return {minimum(first, second), maximum(first, second)};
  const Expr half = second * 0.5;
  return {first - half, first + half};
}

Expr area(const Boxes& boxes) {
  const Expr height = boxes[0].high - boxes[0].low;
  return height * (boxes[1].high - boxes[1].low);
}

Expr overlaps(const Boxes& boxes, const Dim& chosen, Expr limit) {
  const auto chosen_span = [&](int axis) {
    return Span{narrow(boxes[axis].low, 0, chosen, 1), narrow(boxes[axis].high, 0, chosen, 1)};
  };
  const Boxes one = {chosen_span(0), chosen_span(1)};
  const auto shared = [&](int axis) {
    const Expr low = maximum(boxes[axis].low, one[axis].low);
    return Span{low, maximum(minimum(boxes[axis].high, one[axis].high), low)};
  };
  const Expr intersection = area({shared(0), shared(1)});
  const Expr own_area = area(one);
  const Expr exceeds = greater(intersection / (area(boxes) + own_area - intersection), limit);
  return exceeds & greater(intersection, 0.0);
}

// The positions of those that stay, among boxes in order of falling score. Each step keeps one box and
// strikes out those that it overlaps, so memory is linear and time follows the number kept.
Expr surviving_boxes(Expr sorted, const Suppression& suppression) {
  Builder& builder = sorted.builder();
  const Dim count = sorted.dim(0);
  const Boxes boxes = {box_span(sorted, 0, suppression.centred), box_span(sorted, 1, suppression.centred)};
  const Expr all = positions(builder, count);
  // A box that is kept or struck out has `count` in place of its position.
  const auto keep_one = [&](const Dim& /*step*/, const Builder::Values& carried) {
    const Expr kept = sorted.with(carried[1]);
    const Expr waiting = sorted.with(carried[2]);
    const Expr struck = overlaps(boxes, min(builder.read_size(kept), count - 1), suppression.overlap_limit);
    const Expr left = where(struck | equal(waiting, kept), count, waiting);
    const Expr next = reduce(ReduceOp::Min, left, {0});
    return Builder::Iteration{{less(next, count), next, left}, {kept}};
  };
  const Builder::Values initial = {builder.scalar(DType::Bool, 1), builder.sizes({0}, {1}), all};
  return sorted.with(builder.loop(min(suppression.most_per_class, count), true, initial, keep_one).back());
}

}  // namespace

Expr true_positions(Expr mask) {
  const Dim count = mask.builder().read_size(sum(mask.cast(DType::Int64), {0}));
  // The false ones all land in a spare slot at the front.
  const Expr all = positions(mask.builder(), mask.dim(0));
  const Expr slots = where(mask, running_count(mask), 0.0);
  return narrow(scatter_rows(filled(all, 0, {count + 1}), slots, all), 0, 1, count);
}

Expr nonzero(Expr x) {
  const std::span<const Dim> sizes = x.shape();
  const Expr found = unsqueeze(true_positions(reshape(x.cast(DType::Bool), {product(sizes)})), {0});
  if (x.rank() == 0) return filled(found, 0, {0, found.dim(1)});
  std::vector<Expr> coordinates;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr leading = found / product(sizes.subspan(axis + 1));
    coordinates.push_back(axis == 0 ? leading : leading % sizes[axis]);
  }
  return concat(coordinates, 0);
}

Expr sorted_positions(Expr x, const Dim& count, bool descending) {
  return x.with(x.builder().sort(x, count, descending));
}

Ranked top_k(Expr x, int axis, const Dim& k, bool largest) {
  for (const Dim& room : {k, x.dim(axis) - k}) {
    x.builder().require(room, "its k is {}, but axis {} has {} elements", {k, axis, x.dim(axis)});
  }
  const Expr found = move_axis(sorted_positions(move_axis(x, axis, -1), k, largest), -1, axis);
  return {gather_elements(x, found, axis), found};
}

Distinct distinct_slices(Expr x, int axis, bool ascending) {
  const Dim& count = x.dim(axis);
  const Expr rows = flatten(move_axis(x, axis, 0), 1);
  const Expr order = lexicographic_order(rows);
  const Expr all = positions(x.builder(), count);
  const Expr sorted = gather(rows, order, 0);
  const Expr previous = gather(sorted, maximum(all - 1.0, 0.0), 0);
  Expr same = equal(sorted, previous);
  if (is_float(x.dtype())) {
    const Expr is_missing = is_nan(sorted);
    same = same | (is_missing & is_nan(previous));
  }
  const Expr differs = reshape(reduce(ReduceOp::Max, ~same, {1}), {count});
  const Expr is_start = differs | equal(all, 0.0);

  const Expr starts = true_positions(is_start);
  const Dim& kinds = starts.dim(0);
  const Expr ends =
      narrow(pad(starts, graph::PadMode::Constant, {0}, {1}, starts.scalar(count)), 0, 1, kinds);
  const Distinct distinct = {gather(order, starts, 0), placed(running_count(is_start) - 1.0, order),
                             ends - starts};
  if (ascending) return distinct;
  const Expr arrival = sorted_positions(distinct.first, kinds, false);
  return {gather(distinct.first, arrival, 0),
          gather(placed(positions(x.builder(), kinds), arrival), distinct.inverse, 0),
          gather(distinct.counts, arrival, 0)};
}

Expr suppress_non_maxima(Expr boxes, Expr scores, const Suppression& suppression) {
  Builder& builder = boxes.builder();
  require_rank(scores, 3, "scores");
  boxes = with_shape(boxes, {scores.dim(0), scores.dim(2), 4}, "boxes");
  const Dim& classes = scores.dim(1);
  const Expr lists = flatten(scores, 2);
  if (product(lists.shape()) == Dim(0)) return filled(positions(builder, 0), 0, {0, 3});

  const auto one_class = [&](const Dim& list, const Builder::Values& /*carried*/) {
    const Dim batch = floor_div(list, classes);
    const Expr score = element_at(lists, 0, list);
    Expr order = positions(builder, score.dim(0));
    if (suppression.score_limit) order = true_positions(greater(score, *suppression.score_limit));
    order = gather(order, sorted_positions(gather(score, order, 0), order.dim(0), true), 0);
    const Expr candidates = gather(element_at(boxes, 0, batch), order, 0);
    const Expr kept = unsqueeze(gather(order, surviving_boxes(candidates, suppression), 0), {1});
    const Expr label = boxes.with(builder.sizes({batch, list - batch * classes}, {2}));
    return Builder::Iteration{{}, {concat({broadcast(label, {kept.dim(0), 2}), kept}, 1)}};
  };
  return boxes.with(builder.loop(lists.dim(0), false, {}, one_class)[0]);
}

}  // namespace castiron::ops
