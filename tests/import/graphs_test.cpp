// A model's inputs, outputs and wiring, and its summary.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "common/tensors.h"
#include "import/onnx_writer.h"

namespace castiron::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

Names input_shapes(const std::string& graph, const std::vector<ShapeOverride>& shapes = {}) {
  const std::string bytes = model(graph + output("x"));
  const graph::Graph imported = import_model(in_memory(bytes), shapes);
  Names texts;
  for (const graph::GraphInput& port : imported.inputs) texts.push_back(shape_text(port.value.shape()));
  return texts;
}

TEST(Inputs, FreeAxesBecomeSymbols) {
  EXPECT_THAT(input_shapes(input("x", {"seq + past", 3})), ElementsAre(HasSubstr("seq + past")));
  EXPECT_THAT(input_shapes(input("x", {-1, "", "?", "?"})),
              ElementsAre("[x_axis0, x_axis1, x_axis2, x_axis3]"));
  EXPECT_NE(input_shapes(input("x", {"", "x_axis0"})).front(), "[x_axis0, x_axis0]");
}

TEST(Inputs, AnOverrideFixesOrFreesAxes) {
  const std::string graph = input("x", {"n", 3}) + input("mask", {"n", "m"});
  EXPECT_THAT(input_shapes(graph, {{"x", {8, "c"}}}), ElementsAre("[8, c]", "[8, m]"));
  EXPECT_THAT(input_shapes(graph, {{"x", {8, 3}}, {"mask", {1, 5}}}), ElementsAre("[8, 3]", "[1, 5]"));
}

TEST(Inputs, ABadOverrideIsExplained) {
  const std::string bytes = model(input("x", {"n", 3}) + output("x"));
  EXPECT_EQ(import_error(bytes, {{"y", {1}}}),
            "a shape is given for 'y', but the model has no such input\n  hint: its inputs are 'x'");
  EXPECT_THAT(import_error(bytes, {{"x", {1, 2, 3}}}),
              StartsWith("the shape [1, 2, 3] given for input 'x' has 3 axes, but the model takes [n, 3]"));
  EXPECT_THAT(import_error(bytes, {{"x", {-1, 3}}}), HasSubstr("has a negative size"));
  EXPECT_THAT(import_error(bytes, {{"x", {"", 3}}}), HasSubstr("has an empty name"));
  EXPECT_THAT(import_error(bytes, {{"x", {int64_t{1} << 60, 3}}}), HasSubstr("is too large for any memory"));
  EXPECT_THAT(import_error(bytes, {{"x", {1, 3}}, {"x", {2, 3}}}),
              StartsWith("two shapes are given for input 'x'"));
}

TEST(Inputs, OneWithoutARankNeedsAnOverride) {
  const std::string graph = field(11, field(1, "x") + field(2, field(1, field(1, 1))));
  EXPECT_THAT(import_error(model(graph + output("x"))), StartsWith("the model gives no shape for input 'x'"));
  EXPECT_THAT(input_shapes(graph, {{"x", {"n", 2}}}), ElementsAre("[n, 2]"));
}

TEST(Inputs, AnInitializerIsAConstantUnlessItIsGivenAShape) {
  const std::string bytes = model(node("Neg", {"w"}, {"y"}) + initializer("w", floats({2}, {1, 2})) +
                                  input("w", {2}) + output("y"));
  const graph::Graph frozen = import_model(in_memory(bytes), {});
  EXPECT_TRUE(frozen.inputs.empty());
  EXPECT_THAT(frozen.frozen_inputs, ElementsAre("w"));

  EXPECT_THAT(to_doubles(run(in_memory(bytes), {}, {{"w", {2}}})), ElementsAre(-1, -2));
  EXPECT_THAT(to_doubles(run(in_memory(bytes), {{"w", floats({2}, {5, 6})}}, {{"w", {2}}})),
              ElementsAre(-5, -6));
  EXPECT_FALSE(import_model(in_memory(bytes), {{"w", {3}}}).inputs.front().default_value);
}

TEST(Layers, KeepTheirNamesAndMayComeInAnyOrder) {
  const std::string bytes =
      model(node("Exp", {"x:0"}, {"191"}) + node("Neg", {"x"}, {"x:0"}, node_name("/block.1/Neg")) +
            input("x", {2}) + output("191"));
  const graph::Graph graph = import_model(in_memory(bytes), {});
  const graph::Value result = graph.outputs.front().value;
  EXPECT_EQ(result.node().layer, "191");
  EXPECT_EQ(result.operand(0).node().layer, "/block.1/Neg");
}

TEST(Layers, BadWiringIsExplained) {
  const auto error = [](const std::string& nodes) {
    return import_error(model(nodes + input("x", {2}) + output("y")));
  };
  EXPECT_THAT(error(node("Neg", {"z"}, {"y"})),
              StartsWith("layer 'y' reads 'z', which nothing in the model produces"));
  EXPECT_THAT(error(node("Neg", {"z"}, {"y"}) + node("Neg", {"y"}, {"z"})),
              StartsWith("layer 'y' depends on a cycle"));
  EXPECT_THAT(error(node("Neg", {"x"}, {"y"}) + node("Abs", {"x"}, {"y"})),
              StartsWith("layer 'y' produces 'y', but the model already has a value of that name"));
  EXPECT_THAT(error(""), StartsWith("nothing in the model produces its output 'y'"));
  EXPECT_THAT(import_error(model(input("x", {2}))), StartsWith("the model has no outputs"));
}

std::string model_with_unknown_operators() {
  return model(node("Relu", {"x"}, {"a"}) + node("Frobnicate", {"a"}, {"b"}, node_name("first")) +
               node("Frobnicate", {"b"}, {"c"}, graph_attribute("body", node("Inner", {}, {"hidden"}))) +
               node("Relu", {"c"}, {"d"}, domain("com.example")) + node("Gelu", {"d"}, {"y"}) +
               initializer("w", floats({3}, {1, 2, 3})) + input("w", {3}) + input("x", {"", 2}) +
               output("y"));
}

TEST(Layers, UnsupportedOperatorsComeInOneList) {
  EXPECT_THAT(import_error(model_with_unknown_operators()),
              StartsWith("the model uses 4 unsupported operators:\n"
                         "  Frobnicate in layer 'first' and 1 more\n"
                         "  Gelu in layer 'y' (supported from opset 20, but the model has opset 18)\n"
                         "  Inner in layer 'hidden'\n"
                         "  com.example.Relu in layer 'd'\n"));
}

TEST(Layers, OnlyOpsetsInUseMatter) {
  const std::string graph = node("Relu", {"x"}, {"y"}, domain("ai.onnx")) + input("x", {2}) + output("y");
  EXPECT_EQ(import_error(model(graph) + field(8, field(1, "com.microsoft") + field(2, 1000))), "no error");
  EXPECT_THAT(import_error(model(graph, 1000)),
              StartsWith("the model has opset 1000, but the newest that castiron knows is"));
}

TEST(Summary, DescribesAModelThatCannotBeImported) {
  const ModelSummary summary = summarize_model(in_memory(model_with_unknown_operators()));
  EXPECT_EQ(summary.format, "ONNX, opset 18");
  EXPECT_EQ(summary.producer, "test");
  EXPECT_EQ(summary.parameters, 3);
  EXPECT_EQ(summary.weight_bytes, 12);
  ASSERT_EQ(summary.inputs.size(), 1);
  EXPECT_EQ(summary.inputs[0].dtype, "float32");
  EXPECT_EQ(summary.inputs[0].shape, (std::vector<AxisSpec>{"x_axis0", 2}));
  EXPECT_FALSE(summary.outputs.at(0).shape);
  Names uses;
  for (const ModelSummary::OperatorUse& use : summary.operators) {
    uses.push_back(use.name + (use.supported ? " +" : " -") + std::to_string(use.count));
  }
  EXPECT_THAT(uses, ElementsAre("Frobnicate -2", "Gelu -1", "Inner -1", "Relu +1", "com.example.Relu -1"));
}

}  // namespace
}  // namespace castiron::testing
