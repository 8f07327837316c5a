#include <gtest/gtest.h>

#include <array>

#include "common/graphs.h"
#include "common/tensors.h"
#include "compiler/reference/reference.h"

namespace castiron::testing {
namespace {

using namespace graph;
using Doubles = std::vector<double>;
using Integers = std::vector<int64_t>;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();

class Reference : public ::testing::Test {
 protected:
  Value input(const Tensor& tensor) {
    inputs_.push_back({text("x{}", inputs_.size()), tensor});
    return b.input(inputs_.back().name, {tensor.dtype(), to_shape(tensor.shape())});
  }
  // [[1, 2, 3], [4, 5, 6]]
  Value matrix() { return input(integers({2, 3}, {1, 2, 3, 4, 5, 6})); }

  Tensor run(Value value) { return reference::run(finish(b, value), std::exchange(inputs_, {}))[0].tensor; }
  Integers ints(Value value) { return to_integers(run(value)); }

  Integers on_integers(BinaryOp op, DType dtype, const Integers& left, const Integers& right) {
    const Value a = input(integers({std::ssize(left)}, left, dtype));
    return ints(b.binary(op, a, input(integers({std::ssize(right)}, right, dtype))));
  }
  void expect_floats(Value value, const Doubles& expected) {
    const Tensor actual = run(value);
    EXPECT_LE(relative_error(actual, floats(actual.shape(), expected, actual.dtype())), 1e-7)
        << ::testing::PrintToString(to_doubles(actual)) << " is not " << ::testing::PrintToString(expected);
  }
  Value vector(const Doubles& values) { return input(floats({std::ssize(values)}, values)); }

  Builder b;

 private:
  std::vector<NamedTensor> inputs_;
};

TEST_F(Reference, FunctionsOfFloats) {
  const std::vector<std::pair<UnaryOp, double>> at_one_half = {
      {UnaryOp::Neg, -0.5},          {UnaryOp::Abs, 0.5},
      {UnaryOp::Floor, 0},           {UnaryOp::Ceil, 1},
      {UnaryOp::Sqrt, 0.707106781},  {UnaryOp::Exp, 1.648721271},
      {UnaryOp::Expm1, 0.648721271}, {UnaryOp::Log, -0.693147181},
      {UnaryOp::Log1p, 0.405465108}, {UnaryOp::Tanh, 0.462117157},
      {UnaryOp::Erf, 0.520499878},   {UnaryOp::Sigmoid, 0.622459331},
      {UnaryOp::Sin, 0.479425539},   {UnaryOp::Cos, 0.877582562},
      {UnaryOp::Atan, 0.463647609}};
  for (const auto& [op, expected] : at_one_half) expect_floats(b.unary(op, vector({0.5})), {expected});
  expect_floats(b.unary(UnaryOp::Round, vector({0.5, 1.5, 2.5, -3.5})), {0, 2, 2, -4});
  expect_floats(b.unary(UnaryOp::Sigmoid, vector({-kInfinity, kInfinity, kNaN})), {0, 1, kNaN});
}

TEST_F(Reference, ArithmeticOnFloats) {
  const std::vector<std::pair<BinaryOp, Doubles>> cases = {
      {BinaryOp::Add, {-5, 6, kNaN, kNaN}},  {BinaryOp::Sub, {-9, 0, kNaN, kNaN}},
      {BinaryOp::Mul, {-14, 9, kNaN, kNaN}}, {BinaryOp::Div, {-3.5, 1, kNaN, kNaN}},
      {BinaryOp::Rem, {-1, 0, kNaN, kNaN}},  {BinaryOp::Pow, {49, 27, kNaN, 1}},
      {BinaryOp::Min, {-7, 3, kNaN, kNaN}},  {BinaryOp::Max, {2, 3, kNaN, kNaN}},
      {BinaryOp::Equal, {0, 1, 0, 0}},       {BinaryOp::Less, {1, 0, 0, 0}},
      {BinaryOp::LessEqual, {1, 1, 0, 0}}};
  for (const auto& [op, expected] : cases) {
    expect_floats(b.binary(op, vector({-7, 3, kNaN, 1}), vector({2, 3, 1, kNaN})), expected);
  }
}

TEST_F(Reference, IntegersWrapAndNeverTrap) {
  EXPECT_EQ(on_integers(BinaryOp::Add, DType::Int8, {127}, {1}), Integers{-128});
  EXPECT_EQ(on_integers(BinaryOp::Sub, DType::UInt8, {0}, {1}), Integers{255});
  EXPECT_EQ(on_integers(BinaryOp::Mul, DType::Int64, {(1LL << 53) + 1}, {3}), Integers{(3LL << 53) + 3});
  EXPECT_EQ(on_integers(BinaryOp::Div, DType::Int64, {-7, 7, kLeast}, {2, 0, -1}), (Integers{-3, 0, kLeast}));
  EXPECT_EQ(on_integers(BinaryOp::Rem, DType::Int64, {-7, 7, kLeast}, {2, 0, -1}), (Integers{-1, 0, 0}));
  EXPECT_EQ(on_integers(BinaryOp::Pow, DType::Int8, {3, 2, -1, -1, 1, 0, 0}, {5, -1, -3, -2, -3, -1, 0}),
            (Integers{-13, 0, -1, 1, 1, 0, 1}));
  EXPECT_EQ(on_integers(BinaryOp::ShiftLeft, DType::Int8, {3}, {6, 8, 64, -1}), (Integers{-64, 0, 0, 0}));
  EXPECT_EQ(on_integers(BinaryOp::ShiftRight, DType::Int8, {-8}, {2, 8, 64, -1}), (Integers{-2, -1, -1, -1}));
  EXPECT_EQ(on_integers(BinaryOp::Xor, DType::Int32, {12}, {10}), Integers{6});
  EXPECT_EQ(ints(b.unary(UnaryOp::Abs, input(integers({2}, {-3, kLeast})))), (Integers{3, kLeast}));
  EXPECT_EQ(ints(b.unary(UnaryOp::Not, input(integers({1}, {1}, DType::UInt8)))), Integers{254});
  EXPECT_EQ(ints(b.unary(UnaryOp::Not, input(integers({2}, {0, 1}, DType::Bool)))), (Integers{1, 0}));
}

TEST_F(Reference, LargeUnsignedIntegersAreNotNegative) {
  EXPECT_EQ(on_integers(BinaryOp::Less, DType::UInt64, {-1}, {1}), Integers{0});
  EXPECT_EQ(on_integers(BinaryOp::Div, DType::UInt64, {5, -2}, {-1, 2}), (Integers{0, ~kLeast}));
  EXPECT_EQ(on_integers(BinaryOp::ShiftRight, DType::UInt64, {-1}, {63, 64}), (Integers{1, 0}));
  expect_floats(b.cast(input(integers({1}, {kLeast}, DType::UInt64)), DType::Float64), {0x1p63});
}

TEST_F(Reference, CastsAndSelects) {
  EXPECT_EQ(ints(b.cast(vector({-1.9, 300, -kInfinity, kNaN}), DType::Int8)), (Integers{-1, 127, -128, 0}));
  EXPECT_EQ(ints(b.cast(input(integers({2}, {300, -1})), DType::UInt8)), (Integers{44, 255}));
  EXPECT_EQ(ints(b.cast(vector({0, 0.25, kNaN}), DType::Bool)), (Integers{0, 1, 1}));
  EXPECT_EQ(to_doubles(run(b.cast(vector({2049, 2051, 1e5}), DType::Float16))),
            (Doubles{2048, 2052, kInfinity}));
  EXPECT_EQ(
      ints(b.select(input(integers({3}, {1, 0, 1}, DType::Bool)), matrix(), input(integers({2, 1}, {8, 9})))),
      (Integers{1, 8, 3, 4, 9, 6}));
}

TEST_F(Reference, Views) {
  EXPECT_EQ(ints(b.iota({2, 3}, 0)), (Integers{0, 0, 0, 1, 1, 1}));
  EXPECT_EQ(ints(b.transpose(b.reshape(b.iota({8}, 0), {2, 2, 2}), {1, 2, 0})),
            (Integers{0, 4, 1, 5, 2, 6, 3, 7}));
  EXPECT_EQ(ints(b.slice(matrix(), {1, 0}, {-1, 2}, {2, 2})), (Integers{4, 6, 1, 3}));
  EXPECT_EQ(ints(b.concat({matrix(), input(integers({2, 0}, {})), input(integers({2, 1}, {8, 9}))}, 1)),
            (Integers{1, 2, 3, 8, 4, 5, 6, 9}));
  EXPECT_EQ(ints(b.gather(matrix(), input(integers({2, 1}, {-1, 0})), 1)), (Integers{3, 1, 6, 4}));
  EXPECT_EQ(ints(b.gather(matrix(), input(integers({}, {1})), 0)), (Integers{4, 5, 6}));
}

TEST_F(Reference, PaddingMayBeLongerThanItsAxis) {
  const auto padded = [&](PadMode mode, const Integers& row) {
    return ints(b.pad(input(integers({std::ssize(row)}, row)), mode, {4}, {3}));
  };
  EXPECT_EQ(padded(PadMode::Edge, {1, 2, 3}), (Integers{1, 1, 1, 1, 1, 2, 3, 3, 3, 3}));
  EXPECT_EQ(padded(PadMode::Reflect, {1, 2, 3}), (Integers{1, 2, 3, 2, 1, 2, 3, 2, 1, 2}));
  EXPECT_EQ(padded(PadMode::Wrap, {1, 2, 3}), (Integers{3, 1, 2, 3, 1, 2, 3, 1, 2, 3}));
  EXPECT_EQ(padded(PadMode::Reflect, {7}), Integers(8, 7));
  EXPECT_EQ(ints(b.pad(matrix(), PadMode::Constant, {1, 0}, {0, 1}, b.scalar(DType::Int64, 9))),
            (Integers{9, 9, 9, 9, 1, 2, 3, 9, 4, 5, 6, 9}));
}

TEST_F(Reference, Reductions) {
  EXPECT_EQ(ints(b.reduce(ReduceOp::Sum, matrix(), {0})), (Integers{5, 7, 9}));
  EXPECT_EQ(ints(b.reduce(ReduceOp::Product, matrix(), {1})), (Integers{6, 120}));
  EXPECT_EQ(ints(b.reduce(ReduceOp::Min, matrix(), {0, 1})), Integers{1});
  expect_floats(b.reduce(ReduceOp::Max, vector({1, kNaN, 2}), {0}), {kNaN});
  expect_floats(b.reduce(ReduceOp::Sum, vector({1e10, 1, -1e10}), {0}), {1});

  const Window window = {{.size = 2, .stride = 2, .dilation = 2, .before = 1, .after = 3}};
  const Tensor rows = floats({1, 2, 4}, {-1, -2, -3, -4, 5, 6, 7, 8});
  expect_floats(b.window_reduce(ReduceOp::Max, input(rows), window), {-2, -2, -4, 6, 8, 8});
  expect_floats(b.window_reduce(ReduceOp::Sum, input(rows), window), {-2, -6, -4, 6, 14, 8});
}

TEST_F(Reference, NothingReducesToTheIdentity) {
  const auto of_nothing = [&](ReduceOp op, DType dtype) {
    return run(b.reduce(op, input(Tensor(dtype, {0})), {0})).as_double(0);
  };
  EXPECT_EQ(of_nothing(ReduceOp::Product, DType::Float32), 1);
  EXPECT_EQ(of_nothing(ReduceOp::Max, DType::Float16), -kInfinity);
  EXPECT_EQ(of_nothing(ReduceOp::Max, DType::Int8), -128);
  EXPECT_EQ(of_nothing(ReduceOp::Min, DType::UInt8), 255);
  EXPECT_EQ(of_nothing(ReduceOp::Min, DType::Bool), 1);
  EXPECT_EQ(of_nothing(ReduceOp::Max, DType::Bool), 0);
  EXPECT_EQ(ints(b.matmul(input(integers({2, 0}, {})), input(integers({0, 1}, {})))), (Integers{0, 0}));
}

// Small whole numbers keep every sum exact, whatever its order.
Tensor whole_numbers(DType dtype, const Integers& shape, uint64_t seed) {
  return floats(shape, to_doubles(random_tensor(DType::Int8, shape, seed)), dtype);
}

TEST_F(Reference, MatMulIsASumOfProducts) {
  std::mt19937 random(1);
  const auto size = [&] { return static_cast<int64_t>(random() % 9 + 1); };
  for (int trial = 0; trial < 60; ++trial) {
    const Integers sizes = {size(), size(), size(), size()};
    const int64_t batch = sizes[0], rows = sizes[1], depth = sizes[2], columns = sizes[3];
    const int64_t matrices = trial % 2 == 0 ? batch : 1;
    const DType dtype = std::array{DType::Float32, DType::Float64, DType::Int8}[trial % 3];
    const Tensor left = whole_numbers(dtype, {batch, rows, depth}, random());
    const Tensor right = whole_numbers(dtype, {matrices, depth, columns}, random());
    const Value products = b.binary(BinaryOp::Mul, input(left.reshaped({batch, rows, depth, 1})),
                                    input(right.reshaped({matrices, 1, depth, columns})));
    const Integers expected = ints(b.reduce(ReduceOp::Sum, products, {2}));
    EXPECT_EQ(ints(b.matmul(input(left), input(right))), expected) << "trial " << trial;
  }
}

// The definition, one term at a time.
Integers convolve_plainly(const Tensor& x, const Tensor& weights, const Window& window, int64_t groups,
                          const Shape& shape) {
  const int64_t terms = weights.size() / weights.shape()[0];
  Integers sums(product(shape).value());
  for (int64_t position = 0; position < std::ssize(sums); ++position) {
    const Shape at = delinearize(position, shape);
    const int64_t feature = at[1].value();
    for (int64_t term = feature * terms; term < (feature + 1) * terms; ++term) {
      const Shape tap = delinearize(term, to_shape(weights.shape()));
      Shape source = {at[0], feature / (weights.shape()[0] / groups) * weights.shape()[1] + tap[1]};
      for (const WindowAxis& along : window) {
        const size_t axis = source.size();
        const int64_t index = (at[axis] * along.stride - along.before + tap[axis] * along.dilation).value();
        if (index < 0 || index >= x.shape()[axis]) break;
        source.emplace_back(index);
      }
      if (source.size() < shape.size()) continue;
      sums[position] +=
          x.as_integer(linearize(source, to_shape(x.shape())).value()) * weights.as_integer(term);
    }
  }
  return sums;
}

TEST_F(Reference, ConvIsItsDefinition) {
  std::mt19937 random(2);
  const auto up_to = [&](int64_t limit) { return static_cast<int64_t>(random() % limit + 1); };
  for (int trial = 0; trial < 60; ++trial) {
    const int64_t groups = up_to(3);
    const int64_t channels = up_to(3);
    Integers x_shape = {up_to(2), groups * channels};
    Integers weights_shape = {groups * up_to(5), channels};
    Window window(trial % 3 + 1);
    for (WindowAxis& axis : window) {
      axis = {up_to(3), up_to(3), up_to(2), up_to(3) - 1, up_to(3) - 1};
      x_shape.push_back((axis.size - 1) * axis.dilation + up_to(3));
      weights_shape.push_back(axis.size);
    }
    const DType dtype = trial % 2 == 0 ? DType::Float32 : DType::Int32;
    const Tensor x = whole_numbers(dtype, x_shape, random());
    const Tensor weights = whole_numbers(dtype, weights_shape, random());
    const Tensor actual = run(b.conv(input(x), input(weights), window, groups));
    EXPECT_EQ(to_integers(actual), convolve_plainly(x, weights, window, groups, to_shape(actual.shape())))
        << "trial " << trial;
  }
}

}  // namespace
}  // namespace castiron::testing
