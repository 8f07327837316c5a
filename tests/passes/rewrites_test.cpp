// Where each rewrite fires, and where it must not.
#include <gtest/gtest.h>

#include "common/graphs.h"
#include "common/tensors.h"
#include "compiler/passes/pipeline.h"
#include "compiler/reference/reference.h"

namespace castiron::testing {
namespace {

using namespace graph;
using enum BinaryOp;

class Passes : public ::testing::Test {
 protected:
  Value input(const std::vector<int64_t>& shape, DType dtype = DType::Float32) {
    inputs_.push_back({text("x{}", inputs_.size()), random_tensor(dtype, shape, ++seed_)});
    return b.input(inputs_.back().name, {dtype, to_shape(shape)});
  }
  Value weights(const std::vector<int64_t>& shape, DType dtype = DType::Float32) {
    return b.constant(random_tensor(dtype, shape, ++seed_, 0.5, 2));
  }
  Value number(double value) { return b.scalar(DType::Float32, value); }
  // Gives [2, 4, 3, 3].
  Value conv(Value kernel) { return b.conv(input({2, 2, 5, 5}), kernel, {{.size = 3}, {.size = 3}}, 1); }
  Value conv() { return conv(weights({4, 2, 3, 3})); }
  Value channels() { return weights({4, 1, 1}); }

  // The primitives that are left of the graph that ends in `value`, which must give the same results.
  std::string left(Value value, int level = 2) {
    Graph graph = finish(b, value);
    const std::vector<NamedTensor> expected = reference::run(graph, inputs_);
    optimized = passes::optimize(std::move(graph), level);
    const std::vector<NamedTensor> actual = reference::run(optimized, std::exchange(inputs_, {}));
    for (size_t i = 0; i < expected.size(); ++i) {
      EXPECT_LE(relative_error(actual.at(i).tensor, expected[i].tensor), level < 2 ? 0 : 1e-6)
          << to_text(optimized);
    }
    return primitives(optimized);
  }

  Builder b;
  Graph optimized;

 private:
  std::vector<NamedTensor> inputs_;
  uint64_t seed_ = 0;
};

TEST_F(Passes, EachLevelRunsItsOwnList) {
  const auto names = [&](int level) {
    std::vector<std::string> seen;
    passes::optimize(finish(b, number(1)), level,
                     [&](std::string_view name, const Graph&) { seen.emplace_back(name); });
    return join(seen, " ");
  };
  EXPECT_EQ(names(0), "");
  EXPECT_EQ(names(1), "fold_small_constants simplify fold_large_constants merge_duplicates");
  EXPECT_EQ(names(3),
            "fold_small_constants simplify fold_large_constants fold_padding fold_scale_and_shift "
            "merge_duplicates");
}

TEST_F(Passes, SmallConstantsFold) {
  const auto root = [&] { return b.binary(Mul, input({100, 100}), b.unary(UnaryOp::Sqrt, weights({100}))); };
  EXPECT_EQ(left(root(), 0), "sqrt reshape broadcast mul");
  EXPECT_EQ(left(root(), 1), "broadcast mul");
}

TEST_F(Passes, LargeConstantsFoldWhenTheResultsReplaceThem) {
  EXPECT_EQ(left(b.binary(Mul, weights({80, 80}), number(2)), 1), "");
  EXPECT_EQ(left(b.cast(weights({80, 80}), DType::Float16), 1), "");
  EXPECT_EQ(left(b.concat({weights({80, 80}), weights({80, 80})}, 0), 1), "");
  EXPECT_EQ(left(b.reshape(b.transpose(weights({80, 90}), {1, 0}), {7200}), 1), "");

  Value w = weights({80, 80});
  EXPECT_EQ(left(b.binary(Div, w, b.reduce(ReduceOp::Sum, b.binary(Mul, w, w), {1})), 1), "");
  w = weights({2, 5000});
  b.output("first", b.slice(w, {0, 0}, {1, 1}, {1, 5000}));
  EXPECT_EQ(left(b.slice(w, {1, 0}, {1, 1}, {1, 5000}), 1), "");
}

TEST_F(Passes, FoldingNeverMakesAnEngineGrow) {
  EXPECT_EQ(left(b.cast(weights({80, 80}, DType::Float16), DType::Float32)), "cast");
  EXPECT_EQ(left(b.iota({80, 80}, 0)), "iota");
  EXPECT_EQ(left(b.binary(Add, weights({80, 1}), weights({1, 80}))), "broadcast broadcast add");
  EXPECT_EQ(left(b.broadcast(b.unary(UnaryOp::Neg, weights({5000})), {2, 5000})), "broadcast");

  const Value shared = weights({80, 80});
  b.output("flat", b.reshape(shared, {6400}));
  EXPECT_EQ(left(b.unary(UnaryOp::Neg, shared)), "neg");
}

TEST_F(Passes, AHugeIntermediateIsNotComputed) {
  const Value huge = b.broadcast(weights({5000}), {int64_t{1} << 30, 5000});
  EXPECT_EQ(primitives(passes::optimize(finish(b, b.reduce(ReduceOp::Max, huge, {0})), 1)),
            "broadcast reduce_max");
}

TEST_F(Passes, TransposedWeightsStayAView) {
  const Tensor stored = random_tensor(DType::Float32, {80, 90}, 1);
  EXPECT_EQ(left(b.matmul(input({2, 90}), b.transpose(b.constant(stored), {1, 0}))), "transpose matmul");
  EXPECT_EQ(stored_constant(optimized.outputs[0].value.operand(1).operand(0))->bytes().data(),
            stored.bytes().data());
}

TEST_F(Passes, ChainsOfViewsMerge) {
  EXPECT_EQ(left(b.reshape(b.reshape(input({2, 6}), {12}), {3, 4}), 1), "reshape");
  EXPECT_EQ(left(b.reshape(b.reshape(input({2, 6}), {12}), {2, 6}), 1), "");
  EXPECT_EQ(left(b.transpose(b.transpose(input({2, 2, 2}), {1, 2, 0}), {2, 0, 1}), 1), "");
  EXPECT_EQ(left(b.transpose(b.transpose(input({2, 2, 2}), {1, 2, 0}), {0, 2, 1}), 1), "transpose");
  EXPECT_EQ(left(b.transpose(input({2, 1, 3}), {0, 2, 1}), 1), "reshape");
  EXPECT_EQ(left(b.broadcast(b.broadcast(input({1, 1}), {1, 3}), {2, 3}), 1), "broadcast");
}

TEST_F(Passes, CastsMergeOnlyThroughATypeThatLosesNothing) {
  using enum DType;
  const auto casts = [&](DType first, DType middle, DType last) {
    return left(b.cast(b.cast(input({50}, first), middle), last), 1);
  };
  EXPECT_EQ(casts(Float32, Float64, Float32), "");
  EXPECT_EQ(casts(Int8, Int64, Float32), "cast");
  EXPECT_EQ(casts(Float32, Float16, Float32), "cast cast");
  EXPECT_EQ(casts(Int8, Float32, UInt8), "cast cast");

  const std::vector<DType> types = {Bool,   Int8,  UInt8,   Int16,    UInt16,  Int32,  UInt32,
                                    UInt64, Int64, Float16, BFloat16, Float32, Float64};
  for (const DType first : types) {
    for (const DType middle : types) {
      for (const DType last : types) casts(first, middle, last);
    }
  }
}

TEST_F(Passes, ArithmeticThatChangesNothingIsDropped) {
  EXPECT_EQ(left(b.binary(Mul, number(1), input({3})), 1), "");
  EXPECT_EQ(left(b.binary(Div, input({3}), number(1)), 1), "");
  EXPECT_EQ(left(b.binary(Sub, input({3}), number(0)), 1), "");
  EXPECT_EQ(left(b.binary(Add, input({3}), number(-0.0)), 1), "");
  EXPECT_EQ(left(b.binary(Add, input({3}, DType::Int32), b.scalar(DType::Int32, 0)), 1), "");

  EXPECT_EQ(left(b.binary(Add, input({3}), number(0)), 1), "broadcast add");  // it turns -0 into +0
  EXPECT_EQ(left(b.binary(Sub, number(0), input({3})), 1), "broadcast sub");
  EXPECT_EQ(left(b.binary(Div, number(1), input({3})), 1), "broadcast div");
  EXPECT_EQ(left(b.binary(Mul, input({2}), b.constant(floats({2}, {1, 2}))), 1), "mul");
}

TEST_F(Passes, DuplicatesMerge) {
  const auto twice = [&](Value x, Value first, Value second) {
    return left(b.binary(Max, b.binary(Mul, x, first), b.binary(Mul, x, second)), 1);
  };
  const auto sparse = [&](int64_t position) {
    Tensor tensor(DType::Float32, {5000});
    tensor.set_double(position, 1);
    return b.constant(tensor);
  };
  EXPECT_EQ(twice(input({3}), number(2), number(2)), "broadcast mul max");
  EXPECT_EQ(twice(input({3}), number(0), number(-0.0)), "broadcast mul broadcast mul max");
  EXPECT_EQ(twice(input({5000}), sparse(77), sparse(77)), "mul max");
  EXPECT_EQ(twice(input({5000}), sparse(77), sparse(78)), "mul mul max");
  const Value x = input({3});
  const Value sine = b.unary(UnaryOp::Sin, x);
  EXPECT_EQ(left(b.binary(Add, sine, b.unary(UnaryOp::Cos, x)), 1), "sin cos add");
}

TEST_F(Passes, BatchNormBecomesWeightsAndOneBias) {
  const auto normalized = [&] {
    b.set_layer("conv");
    Value y = b.binary(Add, conv(), channels());
    b.set_layer("norm");
    y = b.binary(Div, b.binary(Sub, y, channels()), b.unary(UnaryOp::Sqrt, channels()));
    return b.binary(Add, b.binary(Mul, channels(), y), channels());
  };
  EXPECT_EQ(left(normalized(), 1),
            "conv broadcast add broadcast sub broadcast div broadcast mul broadcast add");
  EXPECT_EQ(left(normalized()), "conv broadcast add");
  const Value result = optimized.outputs[0].value;
  EXPECT_EQ(result.node().layer, "norm");
  EXPECT_EQ(result.operand(0).node().layer, "conv");
}

TEST_F(Passes, ScalesFoldIntoAnyStoredWeights) {
  EXPECT_EQ(left(b.binary(Mul, conv(), number(3))), "conv");
  EXPECT_EQ(left(b.binary(Mul, conv(), number(0))), "conv");
  EXPECT_EQ(left(b.binary(Sub, channels(), conv())), "conv broadcast add");
  EXPECT_EQ(left(b.binary(Mul, b.matmul(input({2, 3, 5}), weights({2, 5, 4})), weights({4}))), "matmul");
  EXPECT_EQ(
      left(b.binary(Div, b.matmul(input({2, 80}), b.transpose(weights({80, 80}), {1, 0})), weights({80}))),
      "transpose matmul");
}

TEST_F(Passes, OtherArithmeticAfterAProductStays) {
  EXPECT_EQ(left(b.binary(Div, channels(), conv())), "conv broadcast div");
  EXPECT_EQ(left(b.binary(Mul, conv(), weights({3}))), "conv broadcast mul");
  EXPECT_EQ(left(b.binary(Mul, conv(), input({2, 4, 3, 3}))), "conv mul");
  EXPECT_EQ(left(b.binary(Mul, conv(input({4, 2, 3, 3})), channels())), "conv broadcast mul");

  const Value read_twice = conv();
  b.output("before", read_twice);
  EXPECT_EQ(left(b.binary(Mul, read_twice, channels())), "conv broadcast mul");
  const Value shared = weights({4, 2, 3, 3});
  b.output("other", conv(shared));
  EXPECT_EQ(left(b.binary(Mul, conv(shared), channels())), "conv conv broadcast mul");
}

TEST_F(Passes, WeightsStayFiniteAndPrecise) {
  const auto scaled = [&](double input_scale, double weight, double scale) {
    const Value x = b.binary(Mul, input({1, 1}), b.constant(floats({1, 1}, {input_scale})));
    return left(b.binary(Mul, b.matmul(x, b.constant(floats({1, 1}, {weight}))), number(scale)));
  };
  EXPECT_EQ(scaled(1e-30, 1e30, 1e3), "mul matmul");
  EXPECT_EQ(scaled(1e-30, 1e30, 1e30), "mul matmul mul");
  EXPECT_EQ(scaled(1e30, 1e-30, 1e-12), "mul matmul mul");
  EXPECT_EQ(left(b.binary(Div, conv(), number(0))), "conv broadcast div");

  const Value dead = b.constant(floats({2}, {2, 1e-40}));
  EXPECT_EQ(left(b.binary(Mul, b.matmul(input({1, 1}), weights({1, 2})), dead)), "matmul");
  EXPECT_EQ(stored_constant(optimized.outputs[0].value.operand(1))->as_double(1), 0);
}

TEST_F(Passes, ZeroPaddingJoinsTheConv) {
  const auto padded = [&](PadMode mode, const Shape& before, Value fill) {
    const Value x = b.pad(input({1, 2, 5}), mode, before, {0, 0, 1}, fill);
    return left(b.conv(x, weights({3, x.dim(1).value(), 3}), {{.size = 3, .stride = 2, .before = 1}}, 1));
  };
  EXPECT_EQ(padded(PadMode::Constant, {0, 0, 2}, number(0)), "conv");
  EXPECT_EQ(padded(PadMode::Constant, {0, 0, 2}, number(1)), "pad conv");
  EXPECT_EQ(padded(PadMode::Constant, {0, 1, 2}, number(0)), "pad conv");
  EXPECT_EQ(padded(PadMode::Reflect, {0, 0, 2}, {}), "pad conv");
}

}  // namespace
}  // namespace castiron::testing
