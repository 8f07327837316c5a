#include "compiler/import/ops/sequence.h"

#include <algorithm>
#include <utility>

#include "compiler/import/ops/reductions.h"
#include "compiler/import/ops/run_time.h"

namespace castiron::ops {
namespace {

using graph::kMaxSequenceRank;
using graph::ReduceOp;

constexpr int64_t kRowLength = 1 + kMaxSequenceRank;
// Splitting into more parts than this is done at run time, since each part of a list is a node.
constexpr int64_t kLongestSplit = 256;

// One row of graph::Part::Shapes.
Shape shape_row(graph::Builder& builder, Shape shape) {
  if (std::ssize(shape) > kMaxSequenceRank) {
    throw builder.error(ErrorKind::Unsupported, text("a tensor in a sequence has {} axes, but the most is {}",
                                                     shape.size(), kMaxSequenceRank));
  }
  shape.insert(shape.begin(), std::ssize(shape));
  shape.resize(kRowLength, 1);
  return shape;
}

Pattern pattern_of(const Shape& shape) { return {.sizes = Pattern::Sizes(shape.begin(), shape.end())}; }

std::optional<Shape> whole_shape(const std::optional<Pattern::Sizes>& sizes) {
  if (!sizes) return std::nullopt;
  Shape shape;
  for (const std::optional<Dim>& size : *sizes) {
    if (!size) return std::nullopt;
    shape.push_back(*size);
  }
  return shape;
}

Expr flat(Expr x) { return reshape(x, {product(x.shape())}); }

// 0, and then each sum of the first few.
Expr running_totals(Expr sizes) {
  return pad(sizes.with(sizes.builder().scan(ReduceOp::Sum, sizes, 0)), graph::PadMode::Constant, {1}, {0});
}

Expr sizes_of_axis(Expr shapes, int axis) { return narrow(shapes, 1, 1 + axis, 1); }

// Part i of `x` has sizes[i] along the axis, and they add up to it.
Sequence split_at_run_time(Expr x, int axis, Expr sizes) {
  graph::Builder& builder = x.builder();
  const Expr starts = running_totals(sizes);
  const graph::Builder::Values elements =
      builder.loop(sizes.dim(0), false, {}, [&](const Dim& i, const auto&) {
        const Dim start = read_size(narrow(starts, 0, i, 1));
        return graph::Builder::Iteration{
            .pieces = {flat(narrow(x, axis, start, read_size(narrow(sizes, 0, i, 1))))}};
      });
  const Expr is_split = equal(positions(builder, kRowLength), Dim(1 + axis));
  const Expr shapes =
      where(is_split, unsqueeze(sizes, {1}), size_list(builder, shape_row(builder, x.shape())));
  Pattern pattern = pattern_of(x.shape());
  (*pattern.sizes)[axis].reset();
  return {x.with(elements.front()), shapes, pattern};
}

// Each position along the axis, under the given shape.
Sequence split_into_ones(Expr x, int axis, const Shape& shape) {
  graph::Builder& builder = x.builder();
  const Dim& count = x.dim(axis);
  if (provably_at_most(count, kLongestSplit) && count.is_constant()) {
    std::vector<Expr> parts;
    for (int64_t i = 0; i < count.value(); ++i) parts.push_back(reshape(narrow(x, axis, i, 1), shape));
    return {builder, x.dtype(), std::move(parts)};
  }
  return {flat(move_axis(x, axis, 0)),
          broadcast(size_list(builder, shape_row(builder, shape)), {count, kRowLength}), pattern_of(shape)};
}

}  // namespace

Pattern Pattern::joined(const Pattern& other) const {
  if (!has_tensors || !other.has_tensors) return has_tensors ? *this : other;
  if (!sizes || !other.sizes || sizes->size() != other.sizes->size()) return {};
  Sizes common = *sizes;
  for (size_t axis = 0; axis < common.size(); ++axis) {
    if (common[axis] != (*other.sizes)[axis]) common[axis].reset();
  }
  return {.sizes = std::move(common)};
}

Pattern Pattern::restricted(const std::set<std::string>& symbols) const {
  Pattern result = *this;
  if (!result.sizes) return result;
  for (std::optional<Dim>& size : *result.sizes) {
    if (size && !std::ranges::includes(symbols, size->names())) size.reset();
  }
  return result;
}

Sequence::Sequence(graph::Builder& builder, DType dtype, std::vector<Expr> list)
    : builder_(&builder), dtype_(dtype), list_(std::move(list)) {
  for (const Expr& tensor : list_) {
    if (tensor.dtype() == dtype) continue;
    throw tensor.invalid(
        text("a sequence of {} cannot hold a tensor of {}", dtype_name(dtype), dtype_name(tensor.dtype())));
  }
}

Sequence::Sequence(Expr elements, Expr shapes, Pattern pattern)
    : builder_(&elements.builder()), dtype_(elements.dtype()) {
  const Expr counts = flat(reduce(ReduceOp::Product, narrow(shapes, 1, 1, kMaxSequenceRank), {1}));
  packed_ = Packed{elements, shapes, running_totals(counts), std::move(pattern)};
}

Dim Sequence::length() const { return packed_ ? packed_->shapes.dim(0) : std::ssize(list_); }

Pattern Sequence::pattern() const {
  if (packed_) return packed_->pattern;
  Pattern common = {.has_tensors = false};
  for (const Expr& tensor : list_) common = common.joined(pattern_of(tensor.shape()));
  return common;
}

Expr Sequence::elements() const {
  if (packed_) return packed_->elements;
  if (list_.empty()) return {*builder_, builder_->constant(Tensor(dtype_, {0}))};
  std::vector<Expr> parts;
  for (const Expr& tensor : list_) parts.push_back(flat(tensor));
  return concat(parts, 0);
}

Expr Sequence::shapes() const {
  if (packed_) return packed_->shapes;
  Shape rows;
  for (const Expr& tensor : list_) {
    const Shape row = shape_row(*builder_, tensor.shape());
    rows.insert(rows.end(), row.begin(), row.end());
  }
  return {*builder_, builder_->sizes(rows, {std::ssize(list_), kRowLength})};
}

Sequence Sequence::packed() const { return packed_ ? *this : Sequence(elements(), shapes(), pattern()); }

Dim Sequence::index(Expr position, bool admits_end) const {
  if (!is_signed_integer(position.dtype()) || product(position.shape()) != Dim(1)) {
    throw position.invalid(text("its position must be one integer, but is {}{}", dtype_name(position.dtype()),
                                shape_text(position.shape())));
  }
  position = elements_of(reshape(position, {})).front();
  const Expr count = position.scalar(length());
  const Expr is_negative = less(position, 0.0);
  const Expr from_front = where(is_negative, position + count, position);
  const Expr is_after_start = greater_equal(from_front, 0.0);
  require(is_after_start & less(from_front, length() + (admits_end ? 1 : 0)),
          "position {} is outside a sequence of {} tensors", {position, count});
  return read_size(from_front);
}

Dim Sequence::start(const Dim& index) const {
  if (index == Dim(0)) return 0;
  if (const std::optional<Shape> shape = whole_shape(packed_->pattern.sizes)) return index * product(*shape);
  return index == length() ? packed_->elements.dim(0) : read_size(narrow(packed_->starts, 0, index, 1));
}

Sequence Sequence::part(const Dim& first, const Dim& end) const {
  if (!packed_ && first.is_constant() && end.is_constant())
    return {*builder_, dtype_, {list_.begin() + first.value(), list_.begin() + end.value()}};
  if (!packed_) return packed().part(first, end);
  if (first == end) return {*builder_, dtype_};
  const Dim begin = start(first);
  return {narrow(packed_->elements, 0, begin, start(end) - begin),
          narrow(packed_->shapes, 0, first, end - first), packed_->pattern};
}

const Pattern::Sizes& Sequence::ranked_sizes() const {
  if (!packed_->pattern.has_tensors) throw packed_->elements.invalid("its sequence is empty");
  if (packed_->pattern.sizes) return *packed_->pattern.sizes;
  throw builder_->error(
      ErrorKind::Unsupported,
      "the tensors in its sequence are not known to have one rank, and a rank cannot depend on the run",
      "if the sequence is an input, give it the shape of its tensors, with names for the free axes");
}

Expr Sequence::unpack(const Dim& index, const Pattern::Sizes& sizes) const {
  const Expr row = narrow(packed_->shapes, 0, index, 1);
  Shape shape;
  for (int axis = 0; axis < std::ssize(sizes); ++axis)
    shape.push_back(sizes[axis] ? *sizes[axis] : read_size(sizes_of_axis(row, axis)));
  return reshape(narrow(packed_->elements, 0, start(index), product(shape)), shape);
}

Expr Sequence::at(Expr position) const {
  const Dim chosen = index(position, false);
  if (!packed_ && chosen.is_constant()) return list_.at(chosen.value());
  const Sequence tensors = packed();
  return tensors.unpack(chosen, tensors.ranked_sizes());
}

Sequence Sequence::inserted(Expr tensor, std::optional<Expr> position) const {
  const Sequence single(*builder_, dtype_, {tensor});
  if (!position) return followed_by(single);
  const Dim place = index(*position, true);
  const Sequence before = part(0, place).followed_by(single);
  return before.followed_by(part(place, length()));
}

Sequence Sequence::erased(std::optional<Expr> position) const {
  const Dim place = index(position.value_or(size_scalar(*builder_, -1)), false);
  const Sequence before = part(0, place);
  return before.followed_by(part(place + 1, length()));
}

Sequence Sequence::followed_by(const Sequence& rest) const {
  if (rest.length() == Dim(0)) return *this;
  if (length() == Dim(0)) return rest;
  if (!packed_ && !rest.packed_) {
    std::vector<Expr> both = list_;
    both.insert(both.end(), rest.list_.begin(), rest.list_.end());
    return {*builder_, dtype_, std::move(both)};
  }
  return {concat({elements(), rest.elements()}, 0), concat({shapes(), rest.shapes()}, 0),
          pattern().joined(rest.pattern())};
}

// Requires that the tensors agree on every axis but one, and gives those sizes.
Pattern::Sizes Sequence::common_sizes(std::optional<int> except) const {
  Pattern::Sizes sizes = ranked_sizes();
  for (int axis = 0; axis < std::ssize(sizes); ++axis) {
    if (sizes[axis] || axis == except) continue;
    const Expr all = sizes_of_axis(packed_->shapes, axis);
    const Expr least = reduce(ReduceOp::Min, all, {0});
    const Expr most = reduce(ReduceOp::Max, all, {0});
    require(less_equal(most, least),
            text("it joins tensors whose sizes on axis {} range from {{}} to {{}}, but must be equal", axis),
            {least, most});
    sizes[axis] = read_size(most);
  }
  return sizes;
}

Expr Sequence::stacked() const {
  if (!packed_ && !list_.empty()) {
    std::vector<Expr> parts;
    for (const Expr& tensor : list_) parts.push_back(unsqueeze(tensor, {0}));
    return concat(parts, 0);
  }
  Shape shape = whole_shape(packed().common_sizes({})).value();
  shape.insert(shape.begin(), length());
  return reshape(elements(), shape);
}

Expr Sequence::concatenated(int64_t axis, bool is_new) const {
  builder_->require(length() - 1, "its sequence is empty", {});
  if (is_new) {
    const Expr stack = stacked();
    return move_axis(stack, 0, stack.axis(axis));
  }
  if (!packed_) return concat(list_, axis);

  const auto rank = std::ssize(ranked_sizes());
  if (axis < -rank || axis >= rank)
    throw packed_->elements.invalid(text("axis {} is out of range for tensors of rank {}", axis, rank));
  const auto along = static_cast<int>((axis + rank) % rank);
  const Pattern::Sizes sizes = common_sizes(along);
  if (std::optional<Shape> shape = whole_shape(sizes)) {
    (*shape)[along] *= length();
    return reshape(move_axis(stacked(), 0, along), *shape);
  }
  const graph::Builder::Values joined = builder_->loop(length(), false, {}, [&](const Dim& i, const auto&) {
    return graph::Builder::Iteration{.pieces = {move_axis(unpack(i, sizes), along, 0)}};
  });
  return move_axis({*builder_, joined.front()}, 0, along);
}

Sequence split_by_sizes(Expr x, int axis, Expr sizes) {
  const std::optional<int64_t> count = sizes.dim(0).constant();
  if (count && *count <= kLongestSplit) {
    Shape parts;
    for (const Expr& size : elements_of(sizes)) parts.push_back(read_count(size, "split"));
    return {x.builder(), x.dtype(), split(x, axis, parts)};
  }
  const Expr total = sum(sizes, {0});
  const Expr is_count = greater_equal(sizes, 0.0);
  require(is_count & less_equal(sizes, x.dim(axis)), "each of its parts must have a size from 0 to {}",
          {total.scalar(x.dim(axis))});
  require(equal(total, x.dim(axis)), text("its parts add up to {{}}, but axis {} has size {{}}", axis),
          {total, total.scalar(x.dim(axis))});
  return split_at_run_time(x, axis, sizes);
}

Sequence split_into_chunks(Expr x, int axis, const Dim& size) {
  x.builder().require(size - 1, "it cannot split into parts of size {}", {size});
  if (size == Dim(1)) {
    Shape shape = x.shape();
    shape[axis] = 1;
    return split_into_ones(x, axis, shape);
  }
  const Expr starts = positions(x.builder(), ceil_div(x.dim(axis), size)) * size;
  return split_by_sizes(x, axis, minimum(x.dim(axis) - starts, size));
}

Sequence unstack(Expr x, int axis) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + axis);
  return split_into_ones(x, axis, shape);
}

void require_pattern(Expr shapes, const Pattern::Sizes& sizes, const std::string& subject) {
  graph::Builder& builder = shapes.builder();
  Shape wanted;
  std::vector<std::string> shown;
  for (const std::optional<Dim>& size : sizes) {
    wanted.push_back(size.value_or(-1));
    shown.push_back(size ? size->to_string() : "any");
  }
  const Expr row = size_list(builder, shape_row(builder, wanted));
  const Expr is_free = less(row, 0.0);
  require(is_free | equal(shapes, row), text("{} must hold tensors of shape [{}]", subject, join(shown)));
}

}  // namespace castiron::ops
