// Every level gives the reference's results on seeded random graphs with a free batch size.
#include <gtest/gtest.h>

#include <array>

#include "common/graphs.h"
#include "common/tensors.h"
#include "compiler/passes/pipeline.h"
#include "compiler/reference/reference.h"

namespace castiron::testing {
namespace {

using namespace graph;

// Every value is [batch, a, b, c]. All steps are continuous, so that rounding stays small.
class RandomGraph {
 public:
  explicit RandomGraph(uint64_t seed) : random_(seed) {}

  Graph build() {
    std::vector<Value> values = {float_input(b_, "x", {Dim::symbol("batch"), 3, 4, 5})};
    for (int step = 0; step < 12; ++step) {
      b_.set_layer(text("layer{}", step));
      // Mostly chains, with a few branches.
      const Value x = one_in(6) ? values[below(std::ssize(values))] : values.back();
      values.push_back(one_in(2) ? arithmetic(x) : one_in(2) ? product(x) : other(x));
      if (one_in(8)) b_.output(text("y{}", step), values.back());
    }
    return finish(b_, values.back());
  }

 private:
  int64_t below(int64_t limit) { return static_cast<int64_t>(random_() % limit); }
  bool one_in(int64_t count) { return below(count) == 0; }

  // A constant, or an expression of constants that is small or large.
  Value constant(const std::vector<int64_t>& shape, double low, double high) {
    for (const Value& earlier : constants_) {
      if (low < 0 && earlier.shape() == to_shape(shape) && one_in(2)) return earlier;
    }
    if (one_in(6)) {
      std::vector<int64_t> stack = shape;
      stack.insert(stack.begin(), kSmallTensor / checked_element_count(shape) + 1);
      const Value large = b_.constant(random_tensor(DType::Float32, stack, random_(), -high, -low));
      return b_.reshape(b_.reduce(ReduceOp::Max, b_.unary(UnaryOp::Neg, large), {0}), to_shape(shape));
    }
    return constants_.emplace_back(b_.constant(random_tensor(DType::Float32, shape, random_(), low, high)));
  }

  Value arithmetic(Value x) {
    const BinaryOp op = std::array{BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul, BinaryOp::Div}[below(4)];
    if (one_in(6)) {
      return b_.binary(op, x, b_.scalar(DType::Float32, op == BinaryOp::Mul || op == BinaryOp::Div ? 1 : 0));
    }
    std::vector<int64_t> shape(4, 1);
    const int axis = std::array{1, 1, 3, 3, 2}[below(5)];
    if (!one_in(5)) shape[axis] = x.dim(axis).value();
    const Value operand = constant(shape, 0.5, 2);
    return op != BinaryOp::Div && one_in(2) ? b_.binary(op, operand, x) : b_.binary(op, x, operand);
  }

  Value product(Value x) {
    const int64_t features = 1 + below(4);
    if (one_in(2)) {
      const int64_t depth = x.dim(3).value();
      return b_.matmul(x, one_in(2) ? constant({depth, features}, -1, 1)
                                    : b_.transpose(constant({features, depth}, -1, 1), {1, 0}));
    }
    if (one_in(2)) {
      const Value fill = b_.scalar(DType::Float32, one_in(4) ? 1 : 0);
      x = b_.pad(x, PadMode::Constant, {0, 0, below(2), below(2)}, {0, 0, below(2), below(2)}, fill);
    }
    const int64_t channels = x.dim(1).value();
    const int64_t groups = one_in(3) ? channels : 1;
    const Window window = {{.size = 2, .stride = 1 + below(2), .after = 1},
                           {.size = 3, .before = 1, .after = 1}};
    return b_.conv(x, constant({groups > 1 ? groups : features, channels / groups, 2, 3}, -1, 1), window,
                   groups);
  }

  Value other(Value x) {
    switch (below(6)) {
      case 0: return b_.transpose(x, {0, 2, 3, 1});
      case 1: return b_.transpose(b_.transpose(x, {3, 0, 1, 2}), {1, 0, 3, 2});
      case 2:
        return b_.reshape(b_.reshape(x, {castiron::product(x.shape())}),
                          {x.dim(0), x.dim(3), x.dim(1), x.dim(2)});
      case 3: return b_.cast(b_.cast(x, DType::Float64), DType::Float32);
      case 4: return b_.binary(BinaryOp::Add, b_.unary(UnaryOp::Tanh, x), b_.unary(UnaryOp::Tanh, x));
      default: return b_.reduce(ReduceOp::Max, x, {2});
    }
  }

  std::mt19937_64 random_;
  Builder b_;
  std::vector<Value> constants_;
};

TEST(RandomGraphs, EveryLevelGivesTheSameResults) {
  std::array<size_t, 4> nodes = {};
  for (uint64_t seed = 0; seed < 300; ++seed) {
    const auto batch = static_cast<int64_t>((seed + 1) % 4);
    const std::vector<NamedTensor> inputs = {{"x", random_tensor(DType::Float32, {batch, 3, 4, 5}, seed)}};
    const Graph original = RandomGraph(seed).build();
    const std::vector<NamedTensor> expected = reference::run(original, inputs);
    for (int level = 0; level < 4; ++level) {
      const Graph graph = passes::optimize(RandomGraph(seed).build(), level);
      SCOPED_TRACE(text("seed {} at level {}:\n{}", seed, level, to_text(graph)));
      nodes[level] += graph.nodes.size();
      EXPECT_EQ(graph.checks.size(), original.checks.size());
      for (const auto& node : graph.nodes) EXPECT_EQ(node->layer.empty(), is_any_of<Input>(node->op));

      const std::vector<NamedTensor> actual = reference::run(graph, inputs);
      ASSERT_EQ(actual.size(), expected.size());
      for (size_t i = 0; i < actual.size(); ++i) {
        EXPECT_EQ(actual[i].name, expected[i].name);
        ASSERT_TRUE(level < 2 ? identical(actual[i].tensor, expected[i].tensor)
                              : relative_error(actual[i].tensor, expected[i].tensor) < 1e-5);
      }
    }
  }
  EXPECT_LT(nodes[1], nodes[0]);
  EXPECT_LT(nodes[2], nodes[1]);
}

}  // namespace
}  // namespace castiron::testing
