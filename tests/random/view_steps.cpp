// The steps that move elements.
#include <algorithm>
#include <numeric>

#include "random/generator.h"

namespace castiron::testing {
namespace {

std::vector<int> axes_of(graph::Value x) {
  std::vector<int> axes(x.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

Generator::Item Generator::with_rank(const Item& x, int rank) {
  Shape shape = x.value.shape();
  while (std::ssize(shape) < rank) shape.insert(shape.begin() + between(0, std::ssize(shape)), 1);
  while (std::ssize(shape) > rank) {
    const auto merged = shape.begin() + between(1, std::ssize(shape) - 1);
    merged[-1] *= *merged;
    shape.erase(merged);
  }
  return x.moved(b_.reshape(x.value, shape));
}

graph::Value Generator::swap_last_axes(Value x) {
  std::vector<int> order = axes_of(x);
  std::swap(order.end()[-2], order.back());
  return b_.transpose(x, order);
}

Generator::Item Generator::not_empty(const Item& x, int axis) {
  if (provably_less(0, x.value.dim(axis))) return x;
  std::vector<Dim> after(x.value.rank());
  after[axis] = 1;
  return x.moved(b_.pad(x.value, graph::PadMode::Constant, Shape(after.size()), after, number(x, 0)));
}

// Within a positive `size`, counting from either end.
graph::Value Generator::indices(const Shape& shape, const Dim& size) {
  return b_.binary(BinaryOp::Rem, shaped(shape, DType::Int64).value, b_.sizes({size}, {}));
}

Generator::Item Generator::reshape(const Item& x) {
  Shape shape = x.value.shape();
  if (shape.empty() || chance(40)) return with_rank(x, static_cast<int>(between(1, 4)));
  const int axis = any_axis(x.value);
  const int64_t factor = one_of({2, 2, 3, 4});
  if (mod(shape[axis], factor) == 0 && chance(70)) {
    shape[axis] = floor_div(shape[axis], factor);
    shape.insert(shape.begin() + between(0, std::ssize(shape)), factor);
  } else {
    std::swap(shape[axis], shape[any_axis(x.value)]);
  }
  return x.moved(b_.reshape(x.value, shape));
}

Generator::Item Generator::transpose(const Item& x) {
  std::vector<int> order = axes_of(x.value);
  for (int i = x.value.rank() - 1; i > 0; --i) std::swap(order[i], order[between(0, i)]);
  return x.moved(b_.transpose(x.value, order));
}

Generator::Item Generator::broadcast(const Item& x) {
  const Item wider = with_rank(x, x.value.rank() + (chance(70) ? 1 : 0));
  Shape shape = wider.value.shape();
  const Value other = pick().value;
  for (Dim& size : shape) {
    if (size == 1 && chance(80))
      size = other.rank() > 0 && chance(50) ? other.dim(any_axis(other)) : between(2, 5);
  }
  return x.moved(b_.broadcast(wider.value, shape));
}

Generator::Item Generator::slice(const Item& given) {
  const Item x = at_least_rank(given, 1);
  Shape shape = x.value.shape();
  std::vector<Dim> start(shape.size());
  std::vector<int64_t> step(shape.size(), 1);
  for (int axis = 0, chosen = any_axis(x.value); axis < x.value.rank(); ++axis) {
    if (axis != chosen && !chance(25)) continue;
    const Dim size = shape[axis];
    const Dim skipped =
        chance(20) ? floor_div(size, 2) : min(between(0, 2), chance(80) ? floor_div(size, 2) : size);
    step[axis] = one_of({1, 1, 1, 2, 3, -1, -2});
    start[axis] = step[axis] > 0 ? skipped : size - 1 - skipped;
    shape[axis] = ceil_div(size - skipped, std::abs(step[axis]));
    if (chance(20)) shape[axis] = min(shape[axis], between(1, 4));
  }
  return x.moved(b_.slice(x.value, start, step, shape));
}

Generator::Item Generator::pad(const Item& x) {
  const auto mode = static_cast<graph::PadMode>(chance(40) ? 0 : between(1, 3));
  const bool has_fill = mode == graph::PadMode::Constant;
  std::vector<Dim> before;
  std::vector<Dim> after;
  for (const Dim& size : x.value.shape()) {
    const bool is_padded = chance(50);
    const Dim limit = has_fill ? 3 : 3 * min(size, 1);
    before.push_back(is_padded ? min(between(0, 3), limit) : 0);
    after.push_back(is_padded ? min(chance(80) ? between(0, 3) : mod(size, 3), limit) : 0);
  }
  const Item fill = has_fill ? beside({}, x.dtype()) : Item();
  return x.mixed(fill, b_.pad(x.value, mode, before, after, fill.value));
}

Generator::Item Generator::concat(const Item& given) {
  Item x = at_least_rank(given, 1);
  const int axis = any_axis(x.value);
  std::vector<Value> parts = {x.value};
  for (int64_t more = between(1, 2); more > 0; --more) {
    Shape shape = x.value.shape();
    if (chance(60)) shape[axis] = between(0, 5);
    const Item part = shaped(shape, x.dtype());
    parts.insert(parts.begin() + between(0, std::ssize(parts)), part.value);
    x = x.mixed(part, x.value);
  }
  return x.moved(b_.concat(parts, axis));
}

Generator::Item Generator::gather(const Item& given) {
  Item x = at_least_rank(given, 1);
  const int axis = any_axis(x.value);
  x = not_empty(x, axis);
  Shape shape(between(0, 2));
  for (Dim& size : shape) size = chance(70) ? between(1, 4) : x.value.dim(any_axis(x.value));
  const Value positions =
      b_.cast(indices(shape, x.value.dim(axis)), chance(70) ? DType::Int64 : DType::Int32);
  return x.moved(b_.gather(x.value, positions, axis));
}

Generator::Item Generator::scatter(const Item& given) {
  Item x = not_empty(at_least_rank(given, 1), 0);
  Shape shape = x.value.shape();
  if (chance(70)) shape[0] = between(0, 6);
  const Value rows = indices({shape[0]}, x.value.dim(0));
  Item updates = shaped(shape, x.dtype());
  if (is_opaque(x.dtype()) || chance(40)) return x.mixed(updates, b_.scatter(x.value, rows, updates.value));

  const ReduceOp op = any_reduction(x.dtype());
  x = within(x, 1);
  updates = within(updates, 1);
  const int64_t terms = most(shape[0]) + 1;
  Item result = accumulate(x.mixed(updates, x.value), op, terms,
                           [&](Value data) { return b_.scatter(data, rows, updates.value, op); });
  result.error *= static_cast<double>(terms);  // each update may be rounded
  return result;
}

Generator::Item Generator::sort(const Item& given) {
  const Item x = exact(at_least_rank(given, 1));
  const Dim& size = x.value.dim(-1);
  const Dim count = chance(50) ? size : min(size, chance(60) ? between(1, 5) : small_count(5));
  const Value order = b_.sort(x.value, count, chance(50));
  return x.value.rank() == 1 && chance(60) ? x.moved(b_.gather(x.value, order, 0)) : Item{order};
}

Generator::Item Generator::positions(const Item& given) {
  const Item x = numeric(at_least_rank(given, 1));
  const Shape& shape = x.value.shape();
  const Value rows = b_.iota(shape, any_axis(x.value));
  const Value limit =
      chance(50) ? b_.iota(shape, any_axis(x.value)) : b_.sizes({floor_div(shape.back(), 2)}, {});
  return x.moved(b_.select(b_.binary(BinaryOp::LessEqual, rows, limit), x.value, number(x, 0)));
}

}  // namespace castiron::testing
