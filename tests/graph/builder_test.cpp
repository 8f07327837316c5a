#include "compiler/graph/builder.h"

#include <gtest/gtest.h>

#include "common/graphs.h"
#include "common/tensors.h"
#include "compiler/graph/requirements.h"
#include "compiler/graph/verify.h"

namespace castiron::testing {
namespace {

using namespace graph;

class Building : public ::testing::Test {
 protected:
  Building() { b.set_layer("here"); }

  Value input(const Shape& shape, DType dtype = DType::Float32) {
    return b.input(text("x{}", inputs_++), {dtype, shape});
  }
  Value int64(int64_t value) { return b.constant(integers({}, {value})); }

  static std::string type(Value value) { return type_text(value.type()); }
  static std::string sizes(Value value) { return shape_text(known_sizes(value).value()); }

  // Without the layer's name, which must be there.
  static std::string refused(const std::function<void()>& action, ErrorKind kind = ErrorKind::InvalidModel) {
    const std::string message = refusal(kind, action);
    const std::string prefix = "layer 'here': ";
    return message.starts_with(prefix) ? message.substr(prefix.size()) : "unexpected: " + message;
  }

  // The first check that fails at these sizes.
  static std::string failure(const Graph& graph, const std::map<std::string, int64_t>& symbols) {
    for (const Check& check : graph.checks) {
      if (check.condition.evaluate(symbols) < 0) return check_message(check, &symbols);
    }
    return "";
  }

  Builder b;
  const Dim n = Dim::symbol("n");
  const Dim m = Dim::symbol("m");

 private:
  int inputs_ = 0;
};

TEST_F(Building, InfersTypes) {
  const Value x = input({n, 4, 9, 10});
  EXPECT_EQ(type(b.binary(BinaryOp::Less, input({3, 1}), input({n, 1, 5}))), "bool[n, 3, 5]");
  EXPECT_EQ(type(b.transpose(x, {0, -1, 1, 2})), "float32[n, 10, 4, 9]");
  EXPECT_EQ(type(b.reduce(ReduceOp::Sum, x, {-1, 1})), "float32[n, 1, 9, 1]");
  EXPECT_EQ(type(b.concat({x, x}, 0)), "float32[2*n, 4, 9, 10]");
  EXPECT_EQ(type(b.gather(x, input({2, 3}, DType::Int32), -2)), "float32[n, 4, 2, 3, 10]");
  EXPECT_EQ(type(b.pad(x, PadMode::Edge, {0, 0, 1, 0}, {0, 0, 2, 3})), "float32[n, 4, 12, 13]");
  EXPECT_EQ(type(b.matmul(x, input({4, 10, 7}))), "float32[n, 4, 9, 7]");
  const Window window = {{.size = 3, .stride = 2, .before = 1, .after = 1}, {.size = 2, .dilation = 4}};
  EXPECT_EQ(type(b.conv(x, input({6, 2, 3, 2}), window, 2)), "float32[n, 6, 5, 6]");
  const Graph graph = finish(b, b.window_reduce(ReduceOp::Max, x, window));
  EXPECT_EQ(type(graph.outputs[0].value), "float32[n, 4, 5, 6]");
  EXPECT_TRUE(graph.checks.empty());
  verify(graph);
}

TEST_F(Building, ViewsThatChangeNothingAreTheirOperand) {
  const Value x = input({n, 1, 3});
  EXPECT_EQ(b.reshape(x, x.shape()), x);
  EXPECT_EQ(b.transpose(x, {0, 1, 2}), x);
  EXPECT_EQ(b.cast(x, DType::Float32), x);
  EXPECT_EQ(b.concat({x}, 1), x);
  EXPECT_EQ(b.reduce(ReduceOp::Max, x, {1}), x);
  EXPECT_EQ(b.slice(x, {0, 0, 0}, {1, 1, 1}, x.shape()), x);
  EXPECT_NE(b.slice(x, {0, 0, 2}, {1, 1, -1}, x.shape()), x);
  const Value square = input({3, 3});
  EXPECT_NE(b.transpose(square, {1, 0}), square);
}

TEST_F(Building, ViewsOfConstantsCopyNoBytes) {
  const Tensor weights = random_tensor(DType::Float32, {100, 100}, 1);
  const Value reshaped = b.reshape(b.constant(weights), {10, 1, 1000});
  EXPECT_EQ(reshaped.as<Constant>()->value.bytes().data(), weights.bytes().data());
  EXPECT_EQ(stored_constant(b.broadcast(reshaped, {n, 10, 7, 1000}))->bytes().data(), weights.bytes().data());
  EXPECT_FALSE(uniform_constant(reshaped));

  const Value twos = b.transpose(b.broadcast(b.scalar(DType::Float32, 2), {n, 5}), {1, 0});
  EXPECT_EQ(uniform_constant(twos).value().as_double(0), 2);
}

TEST_F(Building, ShapeArithmeticFolds) {
  const Value shape = b.sizes({n, 6, m}, {3});
  const Value first = b.gather(shape, int64(0), 0);
  EXPECT_EQ(sizes(b.binary(BinaryOp::Mul, shape, int64(2))), "[2*n, 12, 2*m]");
  EXPECT_EQ(sizes(b.concat({b.reshape(first, {1}), b.sizes({-1}, {1})}, 0)), "[n, -1]");
  EXPECT_EQ(sizes(b.slice(shape, {2}, {-1}, {2})), "[m, 6]");
  EXPECT_EQ(known_sizes(b.reduce(ReduceOp::Product, shape, {0})), Shape{6 * n * m});
  EXPECT_EQ(sizes(b.select(b.binary(BinaryOp::Equal, shape, int64(-1)), int64(1), shape)), "[n, 6, m]");
  EXPECT_EQ(sizes(b.cast(b.cast(shape, DType::Int32), DType::Int64)), "[n, 6, m]");
  EXPECT_NE(b.gather(shape, int64(-2), 0).as<Constant>(), nullptr);
  EXPECT_EQ(sizes(b.binary(BinaryOp::Less, int64(0), first)), "[min(n, 1)]");
}

TEST_F(Building, ArithmeticThatMayWrapIsLeftToRunTime) {
  const Value huge = int64(int64_t{3} << 61);
  EXPECT_FALSE(known_sizes(b.binary(BinaryOp::Mul, b.sizes({n}, {}), huge)));
  EXPECT_EQ(sizes(b.binary(BinaryOp::Min, b.sizes({n}, {}), huge)), "[n]");
}

TEST_F(Building, SizesDivideAsIntegersDo) {
  for (const int64_t divisor : {3, -3}) {
    const Value dividend = b.sizes({n - 7}, {});
    const Dim quotient = known_sizes(b.binary(BinaryOp::Div, dividend, int64(divisor))).value()[0];
    const Dim remainder = known_sizes(b.binary(BinaryOp::Rem, dividend, int64(divisor))).value()[0];
    for (int64_t size = 0; size < 15; ++size) {
      EXPECT_EQ(quotient.evaluate({{"n", size}}), (size - 7) / divisor);
      EXPECT_EQ(remainder.evaluate({{"n", size}}), (size - 7) % divisor);
    }
  }
}

TEST_F(Building, FreeSizesBroadcastAtRunTime) {
  const Graph graph = finish(b, b.binary(BinaryOp::Add, input({n}), input({m})));
  verify(graph);
  for (int64_t left = 0; left < 4; ++left) {
    for (int64_t right = 0; right < 4; ++right) {
      const std::map<std::string, int64_t> symbols = {{"n", left}, {"m", right}};
      if (left == right || left == 1 || right == 1) {
        EXPECT_EQ(failure(graph, symbols), "");
        EXPECT_EQ(graph.outputs[0].value.dim(0).evaluate(symbols), left == 1 ? right : left);
      } else {
        EXPECT_EQ(failure(graph, symbols),
                  text("shapes [{}] and [{}] cannot be broadcast together", left, right));
      }
    }
  }
}

TEST_F(Building, WhatCannotBeProvedIsCheckedOnce) {
  const Value x = input({1, n, m});
  const Value weights = input({2, 3, 5});
  b.conv(x, weights, {{.size = 5}}, 1);
  const Graph graph = finish(b, b.conv(x, weights, {{.size = 5}}, 1));
  EXPECT_EQ(graph.checks.size(), 3U);
  EXPECT_EQ(failure(graph, {{"n", 3}, {"m", 5}}), "");
  EXPECT_EQ(failure(graph, {{"n", 4}, {"m", 5}}),
            "its input of shape [1, 4, 5] has 4 channels, but its weights of shape [2, 3, 5] take 3");
  EXPECT_EQ(
      failure(graph, {{"n", 3}, {"m", 4}}),
      "its input of shape [1, 3, 4] is too small: axis 2 has 4 elements with its padding, but the window "
      "spans 5");
}

TEST_F(Building, RefusesOperandsThatDoNotFit) {
  const Value x = input({2, 3});
  const Value flags = input({2, 3}, DType::Bool);
  EXPECT_EQ(refused([&] { b.binary(BinaryOp::Add, x, input({4})); }),
            "shapes [2, 3] and [4] cannot be broadcast together");
  EXPECT_EQ(refused([&] { b.binary(BinaryOp::Add, x, flags); }),
            "add needs operands of one element type, but got float32[2, 3] and bool[2, 3]");
  EXPECT_EQ(refused([&] { b.unary(UnaryOp::Exp, flags); }), "exp is not defined for bool");
  EXPECT_EQ(refused([&] { b.reshape(x, {5}); }), "cannot reshape [2, 3] to [5]: the element counts differ");
  EXPECT_EQ(refused([&] { b.reshape(x, {-2, -3}); }), "shape [-2, -3] has a negative size");
  EXPECT_EQ(refused([&] { b.broadcast(x, {3}); }), "cannot broadcast [2, 3] to [3]");
  EXPECT_EQ(refused([&] { b.transpose(x, {1, 1}); }), "[1, 1] is not an order of the axes of shape [2, 3]");
  EXPECT_EQ(refused([&] { b.reduce(ReduceOp::Sum, x, {-3}); }), "shape [2, 3] has no axis -3");
  EXPECT_EQ(refused([&] { b.slice(x, {0, 1}, {1, 2}, {2, 2}); }),
            "a slice of 2 elements from 1 by 2 leaves axis 1 of shape [2, 3]");
  EXPECT_EQ(refused([&] { b.pad(x, PadMode::Edge, {0, -1}, {0, 0}); }), "padding of -1 is negative");
  EXPECT_EQ(refused([&] { b.concat({x, input({2, 4})}, 0); }),
            "cannot join shapes [2, 3] and [2, 4] along axis 0: the other sizes differ");
  EXPECT_EQ(refused([&] { b.matmul(x, x); }),
            "cannot multiply matrices of shapes [2, 3] and [2, 3]: the inner sizes differ");
  EXPECT_EQ(refused([&] { b.gather(b.sizes({n, m}, {2}), int64(2), 0); }),
            "index 2 is outside an axis of size 2");
}

TEST_F(Building, RefusesConvolutionsThatDoNotFit) {
  const Value x = input({1, 4, 8});
  EXPECT_EQ(refused([&] { b.conv(x, input({3, 2, 1}), {{}}, 2); }),
            "3 output channels cannot be split into 2 groups");
  EXPECT_EQ(refused([&] { b.conv(x, input({3, 4, 2}), {{.size = 3}}, 1); }),
            "its weights have shape [3, 4, 2], but its window and input call for [3, 4, 3]");
  EXPECT_EQ(refused([&] { b.conv(x, input({3, 4, 1}), {{.stride = 0}}, 1); }),
            "a window's size, stride and dilation must be positive, but are 1, 0 and 1");
  EXPECT_EQ(refused([&] { b.conv(x, input({n, 4, 1}), {{}}, 1); }, ErrorKind::Unsupported),
            "a convolution needs fixed channel counts, but its weights have shape [n, 4, 1]");
}

TEST_F(Building, RefusesInputsThatContradictThemselves) {
  float_input(b, "twice", {1});
  EXPECT_EQ(refused([&] { float_input(b, "twice", {1}); }), "two inputs are named 'twice'");
  EXPECT_EQ(refused([&] { b.input("bias", {DType::Float32, {3}}, floats({2}, {0, 0})); }),
            "input 'bias' is float32[3], but its default value is float32[2]");
}

TEST_F(Building, FinishKeepsInputsAndDropsDeadNodes) {
  const Value x = input({2});
  input({3});
  b.unary(UnaryOp::Exp, x);
  const Graph graph = finish(b, b.unary(UnaryOp::Neg, x));
  EXPECT_EQ(primitives(graph), "neg");
  EXPECT_EQ(graph.inputs.size(), 2U);
  verify(graph);
}

}  // namespace
}  // namespace castiron::testing
