#include "random/generator.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "compiler/reference/reference.h"

namespace castiron::testing {
namespace {

constexpr int kFeeds = 3;
constexpr int64_t kLargestFreeSize = 19;
constexpr double kLargestInput = 4;
// A value less certain than this could hide a fault.
constexpr double kLargestError = 0.5;

bool is_free(const Dim& size) { return size == Dim::symbol("n") || size == Dim::symbol("m"); }

}  // namespace

RandomModel random_model(uint64_t seed) { return Generator(seed).build(); }

Generator::Generator(uint64_t seed) : random_(seed) {
  for (const char* name : {"n", "m", "n_or_1"}) largest_sizes_[name] = kLargestFreeSize;
  has_special_values_ = chance(25);
  // Importers fold as they build; without that, the passes and the back end meet more constants.
  if (chance(50)) b_.set_folder(reference::fold);
}

RandomModel Generator::build() {
  Shape shape(one_of({0, 1, 2, 2, 2, 3, 3, 4}));
  do {
    for (Dim& size : shape) size = any_size();
  } while (most(product(shape)) > kMostElements / 4);
  const DType dtype = chance(60) ? DType::Float32 : any_dtype();
  const double bound = !is_float(dtype) ? 0 : has_special_values_ ? kInfinity : kLargestInput;
  pool_.push_back({b_.input("x", {dtype, shape}), bound});
  add_steps(between(2, 7));

  RandomModel model;
  for (size_t i = pool_.size(); i-- > 0;) {
    if (i + 1 < pool_.size() && !chance(i == 0 ? 2 : 20)) continue;
    b_.output(text("y{}", i), pool_[i].value);
    model.tolerances.push_back(pool_[i].error);
  }
  model.graph = b_.finish();
  for (int i = 0; i < kFeeds; ++i) model.feeds.push_back(feed(model.graph));
  return model;
}

void Generator::add_steps(int64_t count) {
  for (int64_t attempts = 4 * count; count > 0 && attempts > 0; --attempts) {
    b_.set_layer(text("step{}", names_++));
    const Item item = step(pick());
    const int64_t size = most(product(item.value.shape()));
    if (item.error > kLargestError || size > kMostElements || item.value.rank() > 5) continue;
    pool_.push_back(item);
    --count;
  }
}

Generator::Item Generator::step(const Item& x) {
  using Step = Item (Generator::*)(const Item&);
  constexpr auto kSteps = std::to_array<std::pair<int, Step>>(
      {{8, &Generator::unary},     {14, &Generator::binary},   {2, &Generator::compare},
       {4, &Generator::choose},    {3, &Generator::bitcast},   {8, &Generator::reduce},
       {3, &Generator::scan},      {5, &Generator::matmul},    {4, &Generator::window},
       {3, &Generator::normalize}, {2, &Generator::attend},    {5, &Generator::reshape},
       {6, &Generator::transpose}, {3, &Generator::broadcast}, {5, &Generator::slice},
       {4, &Generator::pad},       {4, &Generator::concat},    {4, &Generator::gather},
       {3, &Generator::scatter},   {3, &Generator::sort},      {2, &Generator::positions},
       {3, &Generator::compress},  {3, &Generator::branch},    {3, &Generator::loop},
       {2, &Generator::recurrent}});
  if (chance(5)) return convert(x, any_dtype());
  if (chance(3)) {
    const Item rows = at_least_rank(x, 1);
    return softmax(rows, chance(70) ? -1 : any_axis(rows.value));
  }
  for (;;) {
    const auto& [weight, next] = kSteps[between(0, std::ssize(kSteps) - 1)];
    const bool nests = next == &Generator::branch || next == &Generator::loop;
    if (between(1, 14) <= weight && (!nests || depth_ < 2)) return (this->*next)(x);
  }
}

Generator::Item Generator::pick() {
  return chance(75) ? pool_.back() : pool_[between(0, std::ssize(pool_) - 1)];
}

DType Generator::any_float() {
  return chance(70) ? DType::Float32 : one_of({DType::Float64, DType::Float16, DType::BFloat16});
}

DType Generator::any_dtype() {
  for (;;) {
    const std::optional<DType> dtype = dtype_from_number(between(1, static_cast<int64_t>(DType::Int2)));
    if (dtype && (!is_opaque(*dtype) || chance(20))) return *dtype;
  }
}

graph::ReduceOp Generator::any_reduction(DType dtype) {
  if (dtype == DType::Bool || chance(40)) return one_of({ReduceOp::Min, ReduceOp::Max});
  return chance(80) ? ReduceOp::Sum : ReduceOp::Product;
}

Dim Generator::any_size() {
  if (chance(30)) return Dim::symbol(one_of({"n", "m"}));
  if (chance(2)) return 0;
  return chance(75) ? between(1, 6) : one_of({8, 16, 17, 32, 35});
}

int64_t Generator::most(const Dim& size) const {
  const auto bounded = [&](const Atom& atom) {
    return Dim::index(atom.name, largest_sizes_.at(atom.name) + 1);
  };
  return value_range(size.substitute(bounded)).high;
}

void Generator::note_size(const Dim& size, int64_t largest) {
  const Atom* atom = size.as_atom();
  if (atom == nullptr || atom->kind != Atom::Kind::Symbol) return;
  int64_t& noted = largest_sizes_[atom->name];
  if (!is_free(size)) noted = std::max(noted, largest);
}

Tensor Generator::elements(DType dtype, const std::vector<int64_t>& shape, bool may_be_special) {
  Tensor tensor(dtype, shape);
  const bool is_wide = chance(30);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    if (is_opaque(dtype)) {
      tensor.mutable_bytes()[i] = static_cast<std::byte>(between(0, (1 << dtype_bits(dtype)) - 1));
    } else if (!is_float(dtype)) {
      const int64_t value = is_wide ? static_cast<int64_t>(random_()) : between(-9, 9);
      tensor.set_integer(i, dtype == DType::Bool ? value & 1 : value);
    } else if (may_be_special && chance(4)) {
      tensor.set_double(i, one_of({kInfinity, -kInfinity, std::nan(""), -0.0}));
    } else {
      tensor.set_double(i, static_cast<double>(between(-32, 32)) / 32 * kLargestInput);
    }
  }
  return tensor;
}

Generator::Item Generator::fresh(Shape shape, DType dtype) {
  const bool is_input = depth_ == 0 && chance(constant_shape(shape) ? 35 : 80);
  for (Dim& size : shape) {
    if (!size.is_constant() && !(is_input && is_free(size))) size = 1;
    if (size == Dim::symbol("n") && chance(15)) size = Dim::symbol("n_or_1");
  }
  const double bound = is_float(dtype) ? kLargestInput : 0;
  if (!is_input) return {b_.constant(elements(dtype, *constant_shape(shape), false)), bound};
  return {b_.input(text("x{}", names_++), {dtype, shape}),
          has_special_values_ && bound > 0 ? kInfinity : bound};
}

Generator::Item Generator::beside(const Shape& shape, DType dtype) {
  const auto fits = [](const Dim& size, const Dim& target) { return size == target || size == 1; };
  for (int attempt = 0; attempt < 2; ++attempt) {
    const Item old = pool_[between(0, std::ssize(pool_) - 1)];
    const Shape& own = old.value.shape();
    if (own.size() <= shape.size() && std::equal(own.rbegin(), own.rend(), shape.rbegin(), fits))
      return convert(old, dtype);
  }
  Shape smaller(shape.begin() + (chance(30) ? between(0, std::ssize(shape)) : 0), shape.end());
  for (Dim& size : smaller) {
    if (chance(25) || most(product(smaller)) > kMostElements) size = 1;
  }
  return fresh(smaller, dtype);
}

Generator::Item Generator::shaped(const Shape& shape, DType dtype) {
  const Item item =
      chance(50) || most(product(shape)) > kMostElements ? beside(shape, dtype) : fresh(shape, dtype);
  return item.moved(b_.broadcast(item.value, shape));
}

std::vector<NamedTensor> Generator::feed(const graph::Graph& graph) {
  std::map<std::string, int64_t> sizes;
  for (const char* name : {"n", "m"}) sizes[name] = chance(50) ? between(2, kLargestFreeSize) : between(0, 3);
  sizes["n_or_1"] = chance(50) ? sizes["n"] : 1;
  std::vector<NamedTensor> tensors;
  for (const graph::GraphInput& input : graph.inputs) {
    std::vector<int64_t> shape;
    for (const Dim& size : input.value.shape()) shape.push_back(size.evaluate(sizes));
    tensors.push_back({input.name, elements(input.value.dtype(), shape, has_special_values_)});
  }
  return tensors;
}

}  // namespace castiron::testing
