#include <algorithm>
#include <cmath>

#include "compiler/graph/rewrite.h"
#include "compiler/passes/passes.h"
#include "compiler/reference/reference.h"

namespace castiron::passes {
namespace {

using namespace graph;

// Whether every value of `from` is also a value of `to`.
bool is_lossless(DType from, DType to) {
  if (from == DType::Bool) return true;
  if (dtype_bytes(to) <= dtype_bytes(from)) return false;
  return is_float(to) || is_unsigned_integer(from) || (is_signed_integer(from) && is_signed_integer(to));
}

Value merge_casts(Builder& builder, Value x, DType dtype) {
  if (x.as<Cast>() == nullptr) return {};
  const Value source = x.operand(0);
  // An integer that is out of range wraps, but the same number as a float saturates.
  const bool would_saturate = is_integer(source.dtype()) && is_float(x.dtype()) && is_integer(dtype);
  if (!is_lossless(source.dtype(), x.dtype()) || (would_saturate && dtype != source.dtype())) return {};
  return builder.cast(source, dtype);
}

Value reshape_once(Builder& builder, Value x, const Shape& shape) {
  return builder.reshape(x.as<Reshape>() != nullptr ? x.operand(0) : x, shape);
}

Value transpose_once(Builder& builder, Value x, std::vector<int> order, const Shape& shape) {
  const auto* first = x.as<Transpose>();
  if (first != nullptr) {
    for (int& axis : order) axis = first->order[axis];
    x = x.operand(0);
  }
  std::vector<int> long_axes = order;
  std::erase_if(long_axes, [&](int axis) { return x.dim(axis) == 1; });
  if (std::ranges::is_sorted(long_axes)) return reshape_once(builder, x, shape);
  return first != nullptr ? builder.transpose(x, order) : Value();
}

// Whether `x op operand` is x for every x.
bool is_neutral(BinaryOp op, Value operand) {
  const bool is_sum = op == BinaryOp::Add || op == BinaryOp::Sub;
  if (!is_sum && op != BinaryOp::Mul && op != BinaryOp::Div && op != BinaryOp::Pow) return false;
  const std::optional<Tensor> element = uniform_constant(operand);
  if (!element) return false;
  const double value = element->as_double(0);
  if (!is_sum) return value == 1;
  // -0 + 0 is +0, so only x + -0 and x - 0 keep a float as it is.
  return value == 0 && (!is_float(operand.dtype()) || std::signbit(value) == (op == BinaryOp::Add));
}

Value drop_neutral(BinaryOp op, Value a, Value b) {
  if (is_neutral(op, b)) return a;
  return (op == BinaryOp::Add || op == BinaryOp::Mul) && is_neutral(op, a) ? b : Value();
}

// The operands are already simplified, so one step back sees the whole chain.
Value simplify_node(Rewriter& rewriter, const Node& node) {
  Builder& builder = rewriter.builder();
  const std::vector<Value> operands = rewriter.operands(node);
  const TensorType& type = node.results.front();
  if (const auto* binary = std::get_if<Binary>(&node.op)) {
    return rewriter.named("drop_neutral", drop_neutral(binary->op, operands[0], operands[1]));
  }
  if (const auto* transpose = std::get_if<Transpose>(&node.op)) {
    return rewriter.named("merge_transposes",
                          transpose_once(builder, operands[0], transpose->order, type.shape));
  }
  if (is_any_of<Reshape>(node.op) && operands[0].as<Reshape>() != nullptr) {
    return rewriter.named("merge_reshapes", reshape_once(builder, operands[0], type.shape));
  }
  if (is_any_of<Broadcast>(node.op) && operands[0].as<Broadcast>() != nullptr) {
    return rewriter.named("merge_broadcasts", builder.broadcast(operands[0].operand(0), type.shape));
  }
  return is_any_of<Cast>(node.op)
             ? rewriter.named("merge_casts", merge_casts(builder, operands[0], type.dtype))
             : Value();
}

}  // namespace

Graph simplify(const Graph& graph, RewriteLog& log) {
  return rewrite(graph, simplify_node, reference::fold, &log);
}

}  // namespace castiron::passes
