// Whole graphs: verifying, printing and rewriting them.
#include "compiler/graph/verify.h"

#include <gtest/gtest.h>

#include "common/graphs.h"
#include "compiler/graph/rewrite.h"

namespace castiron::testing {
namespace {

using namespace graph;

// Nodes: input, reshape, constant, broadcast, max.
Graph example() {
  Builder b;
  const Value x = float_input(b, "x", {Dim::symbol("n")});
  b.freeze_input("weights");
  b.set_layer("flat");
  const Value rows = b.reshape(x, {2, 3});
  b.set_layer("relu\n");
  return finish(b, b.binary(BinaryOp::Max, rows, b.scalar(DType::Float32, 0.5)));
}

// What the verifier says of the example after `damage` to the graph and its last node.
std::string verdict(const std::function<void(Graph&, Node&)>& damage) {
  Graph graph = example();
  auto last = std::make_unique<Node>(*graph.nodes.back());
  last->layer = "last";
  Node& node = *last;
  graph.outputs[0].value = Value(&node);
  graph.nodes.back() = std::move(last);
  damage(graph, node);
  return refusal(ErrorKind::Internal, [&] { verify(graph); });
}

std::string internal(const std::string& message) { return InternalError(message).message(); }

TEST(Verify, AcceptsWhatTheBuilderMakes) {
  EXPECT_EQ(verdict([](Graph&, Node&) {}), "no error");
}

TEST(Verify, NamesTheNodeThatBreaksARule) {
  const std::string name = "layer 'last': node 4 (max) ";
  EXPECT_EQ(verdict([](Graph&, Node& node) { node.id = 9; }), internal(name + "has the id 9"));
  EXPECT_EQ(verdict([](Graph&, Node& node) { node.operands[1] = Value(&node); }),
            internal(name + "has an operand that does not come before it"));
  EXPECT_EQ(verdict([](Graph&, Node& node) { node.results[0].shape = {6}; }),
            internal(name + "has type float32[6], but should have float32[2, 3]"));
  EXPECT_EQ(
      verdict([](Graph& graph, Node& node) { node.operands[0] = graph.inputs[0].value; }),
      internal(name + "is invalid: max needs operands of one shape, but got float32[n] and float32[2, 3]"));
}

TEST(Verify, ChecksTheSignatureAndTheChecks) {
  EXPECT_EQ(verdict([](Graph& graph, Node&) { graph.outputs[0].value = {}; }),
            internal("output 'y' is not a value of the graph"));
  EXPECT_EQ(verdict([](Graph& graph, Node& node) { graph.inputs[0].value = Value(&node); }),
            internal("input 'x' has no node of its own"));
  EXPECT_EQ(verdict([](Graph& graph, Node&) { graph.checks[0].condition = Dim::symbol("k"); }),
            internal("layer 'flat': a check uses the size 'k', which nothing defines"));
}

TEST(Print, ShowsEachCheckNodeAndOutputOnALine) {
  EXPECT_EQ(to_text(example()),
            "check n - 6 >= 0 else 'cannot reshape [n] to [2, 3]: the element counts differ'  # flat\n"
            "check -n + 6 >= 0 else 'cannot reshape [n] to [2, 3]: the element counts differ'  # flat\n"
            "%0: float32[n] = input 0 'x'\n"
            "%1: float32[2, 3] = reshape (%0)  # flat\n"
            "%2: float32[1, 1] = constant [0.5]  # relu\\x0a\n"
            "%3: float32[2, 3] = broadcast (%2)  # relu\\x0a\n"
            "%4: float32[2, 3] = max (%1, %3)  # relu\\x0a\n"
            "output 'y' = %4\n");
}

TEST(Rewrite, CopiesWhatTheRuleLeaves) {
  const Graph copy = rewrite(example(), [](Rewriter&, const Node&) { return Value(); });
  EXPECT_EQ(to_text(copy), to_text(example()));
  EXPECT_EQ(copy.frozen_inputs, std::vector<std::string>{"weights"});
  EXPECT_EQ(count_uses(copy), std::vector<int>(5, 1));
}

TEST(Rewrite, KeepsTheLayerAndDropsWhatBecomesDead) {
  const Graph graph = rewrite(example(), [](Rewriter& rewriter, const Node& node) {
    if (!is_any_of<Binary>(node.op)) return Value();
    return rewriter.builder().unary(UnaryOp::Abs, rewriter.operands(node)[0]);
  });
  EXPECT_EQ(primitives(graph), "reshape abs");
  EXPECT_EQ(graph.nodes.back()->layer, "relu\n");
}

TEST(Rewrite, RefusesARuleThatChangesAType) {
  const auto skip = [](Rewriter& rewriter, const Node& node) { return rewriter.operands(node)[0]; };
  EXPECT_EQ(
      refusal(ErrorKind::Internal, [&] { rewrite(example(), skip); }),
      internal("a rewrite of reshape in layer 'flat' changed its type from float32[2, 3] to float32[n]"));
}

}  // namespace
}  // namespace castiron::testing
