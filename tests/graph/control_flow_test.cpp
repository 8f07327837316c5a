// Branches, loops and sizes that depend on data: what the builder makes of them, what they compute, and what
// the passes leave of them.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/graphs.h"
#include "common/tensors.h"
#include "compiler/graph/cut.h"
#include "compiler/graph/verify.h"
#include "compiler/passes/pipeline.h"
#include "compiler/reference/reference.h"

namespace castiron::testing {
namespace {

using namespace graph;
using Numbers = std::vector<double>;
using Values = Builder::Values;
using Iteration = Builder::Iteration;
using ::testing::HasSubstr;

// Every graph takes a vector `x` of n floats and an integer `k`.
class ControlFlow : public ::testing::Test {
 protected:
  ControlFlow() { b.set_layer("here"); }

  Value number(double value) { return b.scalar(DType::Float32, value); }
  Value plus(Value a, double value) { return b.binary(BinaryOp::Add, a, number(value)); }
  Value first(Value a, const Dim& count) { return b.slice(a, {0}, {1}, {count}); }
  static std::string type(Value value) { return type_text(value.type()); }

  void finish_with(const Values& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) b.output(text("y{}", i), outputs[i]);
    graph = b.finish();
    verify(graph);
  }
  void optimize() { graph = passes::optimize(std::move(graph), 3, {}, &log); }

  Numbers run(const Numbers& xs, int64_t count, size_t output = 0) const {
    const std::vector<NamedTensor> feed = {{"x", floats({std::ssize(xs)}, xs)}, {"k", integers({}, {count})}};
    return to_doubles(reference::run(graph, feed).at(output).tensor);
  }
  std::string failure(const Numbers& xs, int64_t count) const {
    return refusal(ErrorKind::InvalidInput, [&] { run(xs, count); });
  }
  const Node& last() const { return *graph.nodes.back(); }
  const Graph& inner(size_t position = 0) const { return *inner_graphs(last().op).at(position); }

  Builder b;
  Graph graph;
  RewriteLog log;
  const Dim n = Dim::symbol("n");
  const Value x = float_input(b, "x", {n});
  const Value k = b.input("k", {DType::Int64, {}});
};

TEST_F(ControlFlow, ASizeIsReadOnceAndClamped) {
  const Dim size = b.read_size(k);
  EXPECT_EQ(size.to_string(), "size(here)");
  EXPECT_EQ(b.read_size(b.reshape(k, {1})), size);
  EXPECT_EQ(b.read_size(b.unary(UnaryOp::Neg, k)).to_string(), "size(here#2)");
  EXPECT_EQ(b.read_size(b.sizes({n - 2}, {1})), max(n - 2, 0));
  EXPECT_EQ(b.read_size(b.scalar(DType::Int64, INT64_MAX)), kLargestReadSize);
  finish_with({b.iota({size}, 0)});
  EXPECT_EQ(primitives(graph), "read_size iota");
  EXPECT_EQ(run({}, 3), (Numbers{0, 1, 2}));
  EXPECT_EQ(run({}, -3), Numbers{});
}

TEST_F(ControlFlow, AFreshSymbolAvoidsTheModelsNames) {
  float_input(b, "z", {Dim::symbol("size(here)")});
  EXPECT_EQ(b.read_size(k).to_string(), "size(here#2)");
}

TEST_F(ControlFlow, ACheckKeepsItsSymbolsDefined) {
  const Dim size = b.read_size(k);
  b.require(n - size, "{} is too many", {size});
  finish_with({x});
  optimize();
  EXPECT_EQ(failure({1}, 2), "layer 'here': 2 is too many");
}

TEST_F(ControlFlow, LogicOnShapesNeedsNoNode) {
  const Value size = b.sizes({n}, {});
  const auto integer = [&](int64_t value) { return b.scalar(DType::Int64, value); };
  const Value is_three = b.binary(BinaryOp::Equal, size, integer(3));
  const Value is_small = b.unary(UnaryOp::Not, b.binary(BinaryOp::LessEqual, integer(5), size));
  const Value is_listed = b.reduce(ReduceOp::Max, b.binary(BinaryOp::Equal, b.iota({2}, 0), size), {0});
  const Dim differs = b.read_size(b.binary(BinaryOp::Xor, is_three, is_small));
  const Dim chosen = b.read_size(b.select(b.binary(BinaryOp::Or, is_three, is_listed), integer(9), size));
  const Dim is_not_two = b.read_size(b.cast(b.sizes({n - 2}, {}), DType::Bool));
  for (int64_t value = 0; value < 7; ++value) {
    EXPECT_EQ(differs.evaluate({{"n", value}}), (value == 3) != (value < 5) ? 1 : 0);
    EXPECT_EQ(chosen.evaluate({{"n", value}}), value == 3 || value < 2 ? 9 : value);
    EXPECT_EQ(is_not_two.evaluate({{"n", value}}), value != 2 ? 1 : 0);
  }
}

TEST_F(ControlFlow, BranchesCaptureValuesButCopyConstants) {
  const Tensor weights = floats({2, 1}, {10, 20});
  const Value turned = b.transpose(b.constant(weights), {1, 0});
  const Values results = b.branch(
      b.read_size(k), [&] { return Values{b.concat({x, b.reshape(turned, {2})}, 0), x, plus(x, 1)}; },
      [&] { return Values{x, x, plus(x, 2)}; });
  EXPECT_EQ(type(results[0]), "float32[size(here#2)]");
  EXPECT_EQ(results[1], x);
  EXPECT_EQ(type(results[2]), "float32[n]");
  finish_with(results);
  EXPECT_EQ(last().operands, Values{graph.inputs[0].value});
  EXPECT_EQ(stored_constant(Value(inner().nodes[1].get()))->bytes().data(), weights.bytes().data());
  EXPECT_EQ(run({1}, 1), (Numbers{1, 10, 20}));
  EXPECT_EQ(run({1}, 0), Numbers{1});
  EXPECT_EQ(run({1}, 0, 2), Numbers{3});
}

TEST_F(ControlFlow, AKnownConditionBuildsOneBranchInPlace) {
  finish_with(
      b.branch(n + 1, [&] { return Values{plus(x, 1)}; }, []() -> Values { throw InternalError("built"); }));
  EXPECT_EQ(primitives(graph), "broadcast add");
}

TEST_F(ControlFlow, ABranchThatCannotFitFailsWhenTaken) {
  const auto impossible = [&] {
    b.set_layer("inside");
    return Values{b.reshape(number(1), {2})};
  };
  const std::string message = "layer 'inside': cannot reshape [] to [2]: the element counts differ";
  EXPECT_EQ(refusal(ErrorKind::InvalidModel, [&] { b.branch(n, impossible, impossible); }), message);
  finish_with(b.branch(b.read_size(k), [&] { return Values{plus(x, 1)}; }, impossible));
  EXPECT_EQ(run({1}, 1), Numbers{2});
  EXPECT_EQ(failure({1}, 0), message);
}

TEST_F(ControlFlow, ACheckInABranchHoldsOnlyThere) {
  b.branch(b.read_size(k), [&] { return (b.reshape(x, {2}), Values{}); }, [] { return Values{}; });
  finish_with({x});
  optimize();
  EXPECT_EQ(run({1}, 0), Numbers{1});
  EXPECT_EQ(failure({1}, 1), "layer 'here': cannot reshape [1] to [2]: the element counts differ");
}

TEST_F(ControlFlow, BranchesMustAgreeInRank) {
  EXPECT_EQ(refusal(ErrorKind::Unsupported,
                    [&] { b.branch(n, [&] { return Values{x}; }, [&] { return Values{number(0)}; }); }),
            "layer 'here': the values that its branches give are float32[n] and float32[], but a rank cannot "
            "depend on the run");
}

TEST_F(ControlFlow, ALoopFindsWhichSizesChange) {
  const Value weights = b.constant(floats({1}, {5}));
  const Values results =
      b.loop(b.read_size(k), false, {x, x, x, weights}, [&](const Dim& /*iteration*/, const Values& now) {
        const Value grown = b.concat({now[0], now[3]}, 0);
        return Iteration{{grown, plus(grown, 1), plus(now[2], 1), now[3]}, {now[2]}};
      });
  EXPECT_EQ(type(results[0]), "float32[size(here#2)]");
  EXPECT_EQ(type(results[1]), type(results[0]));
  EXPECT_EQ(type(results[2]), "float32[n]");
  EXPECT_EQ(results[3], weights);
  EXPECT_EQ(results[4].dim(0), n * b.read_size(k));
  finish_with(results);
  EXPECT_EQ(last().operands.size(), 3U);
  EXPECT_EQ(run({1}, 2, 1), (Numbers{2, 6, 6}));
  EXPECT_EQ(run({1, 7}, 2, 4), (Numbers{1, 7, 2, 8}));
  EXPECT_EQ(run({1}, 0, 1), Numbers{1});
  EXPECT_EQ(run({1}, 0, 4), Numbers{});
}

TEST_F(ControlFlow, ASizeMayChangeOnlyInALaterIteration) {
  finish_with(b.loop(3, false, {x, x}, [&](const Dim& /*iteration*/, const Values& now) {
    return Iteration{{now[1], b.concat({now[1], x}, 0)}, {}};
  }));
  EXPECT_EQ(run({4}, 0), (Numbers{4, 4, 4}));
}

TEST_F(ControlFlow, AConditionEndsALoop) {
  const auto goes_on = [&](const Dim& done) { return b.binary(BinaryOp::Less, b.sizes({done}, {}), k); };
  finish_with(b.loop(n, true, {goes_on(0)}, [&](const Dim& iteration, const Values& /*now*/) {
    return Iteration{{goes_on(iteration + 1)}, {first(x, iteration + 1)}};
  }));
  EXPECT_EQ(run({1, 2, 3}, 2, 1), (Numbers{1, 1, 2}));
  EXPECT_EQ(run({1, 2}, 9, 1), (Numbers{1, 1, 2}));
  EXPECT_EQ(run({1, 2}, 0, 1), Numbers{});
}

TEST_F(ControlFlow, AConditionThatStaysTrueIsDropped) {
  const Value yes = b.scalar(DType::Bool, 1);
  const auto body = [&](const Dim& /*iteration*/, const Values& now) { return Iteration{now, {x}}; };
  EXPECT_EQ(type(b.loop(3, true, {yes}, body)[1]), "float32[3*n]");
  EXPECT_THAT(refusal(ErrorKind::InvalidModel, [&] { b.loop({}, true, {yes}, body); }),
              HasSubstr("the loop never ends"));
}

TEST_F(ControlFlow, ALoopThatCannotFitFailsWhenItRuns) {
  const auto body = [&](const Dim& /*iteration*/, const Values& now) {
    return Iteration{now, {b.reshape(b.concat({x, b.reshape(number(1), {1})}, 0), {1, n})}};
  };
  EXPECT_THAT(refusal(ErrorKind::InvalidModel, [&] { b.loop(1, false, {x}, body); }),
              HasSubstr("cannot reshape"));
  const Values results = b.loop(b.read_size(k), false, {x}, body);
  EXPECT_EQ(type(results[1]), "float32[0, n]");
  finish_with(results);
  EXPECT_EQ(run({1}, 0), Numbers{1});
  EXPECT_EQ(failure({1}, 1), "layer 'here': cannot reshape [n + 1] to [1, n]: the element counts differ");
}

TEST_F(ControlFlow, PiecesMustKeepTheirShape) {
  finish_with(b.loop(b.read_size(k), false, {x}, [&](const Dim& /*iteration*/, const Values& now) {
    return Iteration{{b.concat({now[0], x}, 0)}, {b.reshape(now[0], {1, now[0].dim(0)})}};
  }));
  EXPECT_EQ(run({1, 2}, 1, 1), (Numbers{1, 2}));
  EXPECT_EQ(failure({1, 2}, 2),
            "layer 'here': it collects values of one shape, but gets [1, 4] after [1, 2]");
}

TEST_F(ControlFlow, PassesWorkInsideAndDropUnusedResults) {
  const Value two = plus(number(1), 1);
  const Values results =
      b.loop(b.read_size(k), false, {x, x}, [&](const Dim& /*iteration*/, const Values& now) {
        const Value doubled = b.binary(BinaryOp::Mul, b.binary(BinaryOp::Mul, now[1], number(1)), two);
        return Iteration{{b.unary(UnaryOp::Exp, now[0]), doubled}, {now[0]}};
      });
  finish_with({results[1]});
  optimize();
  EXPECT_EQ(primitives(inner()), "broadcast mul");
  EXPECT_EQ(last().operands.size(), 1U);
  EXPECT_EQ(run({1, 3}, 3), (Numbers{8, 24}));
}

TEST_F(ControlFlow, ABranchWhoseConditionBecomesKnownIsTaken) {
  const Dim condition = b.read_size(b.binary(BinaryOp::Less, number(1), number(2)));
  finish_with(b.branch(condition, [&] { return Values{b.concat({x, x}, 0)}; }, [&] { return Values{x}; }));
  optimize();
  EXPECT_EQ(primitives(graph), "concat sizes read_size reshape");
  EXPECT_EQ(run({1}, 0), (Numbers{1, 1}));
  EXPECT_EQ(log.listing(),
            "1 fold_small_constants: fold_constant on less in layer 'here'\n"
            "2 fold_small_constants: fold_constant on cast in layer 'here'\n"
            "3 fold_small_constants: take_known_branch on if in layer 'here'\n");
}

TEST_F(ControlFlow, RewritesStopAtTheLimit) {
  const Value one = b.broadcast(number(1), {n});
  finish_with({b.binary(BinaryOp::Div, b.binary(BinaryOp::Mul, x, one), one)});
  log = RewriteLog(1);
  optimize();
  EXPECT_EQ(primitives(graph), "broadcast div");
  EXPECT_EQ(log.listing(), "1 simplify: drop_neutral on mul in layer 'here'\n");
}

TEST_F(ControlFlow, AGraphCutAfterALayerGivesWhatTheRestReads) {
  const Value raised = plus(x, 1);
  b.set_layer("square");
  const Value squared = b.binary(BinaryOp::Mul, raised, raised);
  b.set_layer("end");
  finish_with({b.reshape(b.binary(BinaryOp::Sub, squared, raised), {b.read_size(k)})});
  EXPECT_EQ(layer_names(graph), (std::vector<std::string>{"here", "square", "end"}));
  graph = first_layers(graph, 2);
  verify(graph);
  EXPECT_EQ(run({2}, 5, 0), Numbers{3});
  EXPECT_EQ(run({2}, 5, 1), Numbers{9});
}

TEST_F(ControlFlow, InnerGraphsAreIndented) {
  finish_with(b.branch(n - 1, [&] { return Values{b.unary(UnaryOp::Neg, x)}; }, [&] { return Values{x}; }));
  EXPECT_THAT(to_text(graph), HasSubstr("%2: float32[n] = if n - 1 > 0 (%0)  # here\n"
                                        "  then:\n"
                                        "    %0: float32[n] = input 0\n"
                                        "    %1: float32[n] = neg (%0)  # here\n"
                                        "    output = %1\n"
                                        "  otherwise:\n"));
}

}  // namespace
}  // namespace castiron::testing
