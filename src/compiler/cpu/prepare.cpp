#include <utility>

#include "compiler/cpu/schedule.h"
#include "compiler/fusion/group.h"
#include "compiler/graph/rewrite.h"
#include "compiler/kernel/math.h"

namespace castiron::cpu {
namespace {

using graph::Value;

// With so few channels, testing each tap's bounds would cost more than its arithmetic.
Value convolve_padded(graph::Builder& builder, graph::Conv conv, Value data, Value weights) {
  std::vector<Dim> before(2);
  std::vector<Dim> after(2);
  for (graph::WindowAxis& axis : conv.window) {
    before.push_back(std::exchange(axis.before, 0));
    after.push_back(std::exchange(axis.after, 0));
  }
  const Value padded =
      builder.pad(data, graph::PadMode::Constant, before, after, builder.scalar(data.dtype(), 0));
  return builder.conv(padded, weights, conv.window, conv.groups);
}

}  // namespace

graph::Graph prepare(const graph::Graph& graph) {
  return graph::rewrite(graph, [](graph::Rewriter& rewriter, const graph::Node& node) -> Value {
    if (!graph::is_any_of<graph::Conv, graph::MatMul>(node.op)) return {};
    graph::Builder& builder = rewriter.builder();
    const Value old(&node);
    // Products read their operands as they lie in memory, so half-size floats are widened first.
    const DType wide = kernel::register_type(old.dtype());
    const Value left = builder.cast(rewriter.translated(old.operand(0)), wide);
    const Value right = builder.cast(rewriter.translated(old.operand(1)), wide);

    const auto* conv = old.as<graph::Conv>();
    if (conv == nullptr) return builder.cast(builder.matmul(left, right), old.dtype());
    const bool pads_first = fusion::is_thin_convolution(old) && fusion::has_padding(conv->window);
    return builder.cast(pads_first ? convolve_padded(builder, *conv, left, right)
                                   : builder.conv(left, right, conv->window, conv->groups),
                        old.dtype());
  });
}

}  // namespace castiron::cpu
