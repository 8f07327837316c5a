// The steps whose sizes or path depend on data.
#include <algorithm>
#include <cmath>
#include <utility>

#include "random/generator.h"

namespace castiron::testing {
namespace {

using Values = graph::Builder::Values;

constexpr int64_t kMostIterations = 3;
constexpr double kLargestCarried = 4;

}  // namespace

// From data or from shapes.
Dim Generator::small_count(int64_t largest) {
  const Item source = at_least_rank(pick(), 1);
  if (chance(30)) return mod(source.value.dim(any_axis(source.value)), largest + 1);
  const Item flags = with_rank(compare(source), 1);
  const Value count = b_.reduce(ReduceOp::Sum, b_.cast(flags.value, DType::Int32), {0});
  const Dim size = b_.read_size(b_.binary(BinaryOp::Rem, count, b_.scalar(DType::Int32, largest + 1)));
  note_size(size, largest);
  return size;
}

Generator::Item Generator::inner_steps(const Item& x, uint64_t seed) {
  random_.seed(seed);
  const std::vector<Item> outer = pool_;
  pool_.push_back(x);
  add_steps(between(0, 2));
  const Item result = with_rank(convert(pool_.back(), x.dtype()), x.value.rank());
  pool_ = outer;
  return result;
}

// The elements of `x` in order, cut off or followed by zeros.
Generator::Item Generator::fitted(const Item& x, const Shape& shape) {
  if (x.value.shape() == shape) return x;
  const Value flat = with_rank(x, 1).value;
  const Dim count = product(shape);
  const Value longer =
      b_.pad(flat, graph::PadMode::Constant, {0}, {max(count - flat.dim(0), 0)}, number(x, 0));
  return x.moved(b_.reshape(b_.slice(longer, {0}, {1}, {count}), shape));
}

// As ONNX's Compress: the rows that a mask chooses.
Generator::Item Generator::compress(const Item& given) {
  const Item x = at_least_rank(given, 1);
  const int axis = any_axis(x.value);
  const Dim& size = x.value.dim(axis);
  const Value mask = b_.broadcast(condition({size}), {size});
  const Dim count = b_.read_size(b_.reduce(ReduceOp::Sum, b_.cast(mask, DType::Int64), {0}));
  note_size(count, most(size));
  return x.moved(b_.gather(x.value, b_.sort(mask, count, true), axis));
}

Generator::Item Generator::branch(const Item& given) {
  const Item x = at_least_rank(given, 1);
  const Dim condition = small_count(one_of({1, 2}));
  const bool keeps_shape = chance(40);
  Item result = x;
  std::vector<int64_t> largest(x.value.rank());
  const auto arm = [&](uint64_t seed) {
    return [&, seed] {
      Item item = inner_steps(x, seed);
      if (keeps_shape) item = fitted(item, x.value.shape());
      for (int axis = 0; axis < x.value.rank(); ++axis)
        largest[axis] = std::max(largest[axis], most(item.value.dim(axis)));
      result = result.mixed(item, {});
      return Values{item.value, chance(50) ? x.value : b_.broadcast(number(x, 0), x.value.shape())};
    };
  };
  const auto then = arm(random_());
  const auto otherwise = arm(random_());
  ++depth_;
  const Values results = b_.branch(condition, then, otherwise);
  --depth_;
  for (int axis = 0; axis < x.value.rank(); ++axis) {
    note_size(results[0].dim(axis), largest[axis]);
    note_size(results[1].dim(axis), most(x.value.dim(axis)));
  }
  if (chance(30)) pool_.push_back(x.moved(results[1]));
  return result.moved(results[0]);
}

// It carries a condition, a value, and rows that grow, and collects the value.
Generator::Item Generator::loop(const Item& given) {
  Item x = at_least_rank(given, 1);
  if (is_float(x.dtype())) {
    // The body keeps the value within these bounds, so they hold in every iteration.
    x = within(x, kLargestCarried);
    x = {x.value, kLargestCarried, std::max(x.error, 32 * rounded(x.value, kLargestCarried, 0).error)};
  }
  const bool conditional = chance(50);
  const Dim trips = chance(30) ? between(0, kMostIterations) : small_count(kMostIterations);
  const std::optional<Dim> limit = !conditional ? std::optional(trips)
                                   : chance(50) ? std::optional(Dim(2))
                                                : std::nullopt;
  const auto runs = [&](const Dim& iteration) {
    return b_.binary(BinaryOp::Less, b_.sizes({iteration}, {}), b_.sizes({trips}, {}));
  };
  const int64_t most_rows = (kMostIterations + 1) * most(x.value.dim(0));
  const uint64_t seed = random_();

  const auto body = [&](const Dim& iteration, const Values& carried) {
    note_size(iteration, kMostIterations);
    note_size(carried[2].dim(0), carried[2].dim(0) == x.value.dim(0) ? 0 : most_rows);
    const Item before = x.moved(carried[1]);
    Item after = fitted(inner_steps(before, seed), x.value.shape());
    if (is_float(x.dtype())) {
      after = within(after, kLargestCarried);
      const double factor = std::min(0.5, std::exp2(std::floor(std::log2(x.error / 4 / after.error))));
      after = add(scale(before, 0.5), scale(after, factor));
    }
    Shape rows = x.value.shape();
    if (chance(30)) rows[0] = min(rows[0], iteration);
    const Value piece = b_.slice(after.value, Shape(rows.size()), std::vector<int64_t>(rows.size(), 1), rows);
    return graph::Builder::Iteration{{runs(iteration + 1), after.value, b_.concat({carried[2], piece}, 0)},
                                     {piece}};
  };
  ++depth_;
  const Values results = b_.loop(limit, conditional, {runs(0), x.value, x.value}, body);
  --depth_;
  for (const int grown : {2, 3})
    note_size(results[grown].dim(0), results[grown].dim(0) == x.value.dim(0) ? 0 : most_rows);
  if (chance(30)) pool_.push_back(x.moved(results[1]));
  return x.moved(results[between(1, 3)]);
}

// Its states stay within 1, and its weights are too small to magnify their errors.
Generator::Item Generator::recurrent(const Item& given) {
  const DType dtype = chance(85) ? DType::Float32 : DType::Float64;
  const Item steps = within(convert(with_rank(given, 3), dtype), kLargestCarried);
  const Shape& shape = steps.value.shape();
  if (most(shape[2]) > 40) return steps;
  const int64_t states = between(1, 2);
  const Item initial = within(shaped({states, shape[1], shape[2]}, dtype), 1);
  const Value mask = b_.broadcast(condition(shape), shape);
  const bool is_masked = chance(40);
  double error = std::max(steps.error, initial.error);

  std::vector<graph::Builder::RecurrentPhase> phases(between(1, states));
  for (size_t phase = 0; phase < phases.size(); ++phase) {
    Item weights = within(shaped({between(1, 4), shape[2], shape[2]}, dtype), kLargestCarried);
    error = std::max(error, weights.error);
    weights = scale(weights, 1 / (16 * static_cast<double>(std::max<int64_t>(most(shape[2]), 1))));
    const auto cell = [&, phase](const Values& products, const Values& sequences, const Values& old) {
      Value total = sequences[0];
      for (const Value& product : products) total = b_.binary(BinaryOp::Add, total, product);
      const Value gate = b_.unary(UnaryOp::Sigmoid, total);
      Values next;
      for (size_t state = phase; state < (phases.size() == 1 ? old.size() : phase + 1); ++state) {
        const Value kept = b_.binary(BinaryOp::Mul, gate, old[old.size() - 1 - state]);
        const Value sum = b_.binary(BinaryOp::Add, kept, b_.unary(UnaryOp::Tanh, products.back()));
        const Value value = b_.binary(BinaryOp::Mul, sum, number(steps, 0.5));
        next.push_back(is_masked ? b_.select(sequences[1], value, old[state]) : value);
      }
      return next;
    };
    phases[phase] = {weights.value, static_cast<int>(between(0, states - 1)), cell};
  }
  const Value result =
      b_.recurrent(initial.value, phases, is_masked ? Values{steps.value, mask} : Values{steps.value});
  return {result, 1, 8 * rounded(result, kLargestCarried, error).error};
}

}  // namespace castiron::testing
