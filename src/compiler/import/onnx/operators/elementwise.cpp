// Arithmetic, comparisons and logic.
#include <utility>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/maths.h"
#include "compiler/import/ops/narrow_types.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

using graph::BinaryOp;
using graph::UnaryOp;

// Before opset 7 only the second operand broadcasts, and `axis` may place it.
std::pair<Expr, Expr> operands(Layer& layer) {
  const Expr a = layer.input(0);
  Expr b = layer.input(1);
  if (layer.opset() < 7) {
    layer.without_effect("broadcast");
    if (layer.has("axis")) b = ops::aligned(b, a.axis(layer.integer("axis")), a.rank());
  }
  return {a, b};
}

template <UnaryOp kOp>
Results unary(Layer& layer) {
  return ops::unary(kOp, layer.input(0));
}

template <BinaryOp kOp>
Results binary(Layer& layer) {
  const auto [a, b] = operands(layer);
  return ops::binary(kOp, a, b);
}

template <BinaryOp kOp>
Results swapped(Layer& layer) {
  const auto [a, b] = operands(layer);
  return ops::binary(kOp, b, a);
}

// The primitives also take integers, on which they work bit by bit.
template <Results (*kDefine)(Layer&)>
Results on_bools(Layer& layer) {
  const DType dtype = layer.input(0).dtype();
  if (dtype != DType::Bool) throw layer.invalid(text("it takes bool, not {}", dtype_name(dtype)));
  return kDefine(layer);
}

Expr combine(BinaryOp op, const std::vector<Expr>& inputs, Expr (*prepare)(Expr)) {
  Expr total = prepare(inputs.front());
  for (size_t i = 1; i < inputs.size(); ++i) total = ops::binary(op, total, prepare(inputs[i]));
  return total;
}

template <BinaryOp kOp>
Results variadic(Layer& layer) {
  return combine(kOp, layer.inputs(), [](Expr x) { return x; });
}

Results mean(Layer& layer) {
  const std::vector<Expr> inputs = layer.inputs();
  const Expr total = combine(BinaryOp::Add, inputs, ops::widened_float);
  return (total / static_cast<double>(inputs.size())).cast(inputs.front().dtype());
}

Results pow(Layer& layer) {
  const auto [base, exponent] = operands(layer);
  return ops::power(base, exponent);
}

Results mod(Layer& layer) {
  const auto [a, b] = operands(layer);
  if (layer.flag("fmod")) return a % b;
  const Expr rest = ops::floor_mod(a, b);
  if (!is_float(rest.dtype())) return rest;
  // A zero has the divisor's sign too.
  const Expr size = ops::abs(rest);
  return ops::where(ops::less(b, 0.0), -size, size);
}

Results bit_shift(Layer& layer) {
  const auto [a, b] = operands(layer);
  layer.string("direction");  // it has no default
  return ops::binary(
      layer.choice<BinaryOp>("direction", {{"LEFT", BinaryOp::ShiftLeft}, {"RIGHT", BinaryOp::ShiftRight}}),
      a, b);
}

Results is_nan(Layer& layer) { return ops::is_nan(ops::decoded(layer.input(0))); }

Results is_inf(Layer& layer) {
  const Expr x = ops::widened_float(ops::decoded(layer.input(0)));
  return ops::is_infinite(x, layer.flag("detect_negative", true), layer.flag("detect_positive", true));
}

Results where(Layer& layer) { return ops::where(layer.input(0), layer.input(1), layer.input(2)); }

Results identity(Layer& layer) { return layer.object_input(0); }

// 1 if it does, else 0.
Dim drops_at_random(Layer& layer) {
  if (layer.opset() < 12) {
    const bool drops = layer.real("ratio", 0.5F) != 0;
    return layer.opset() < 7 && !layer.flag("is_test") && drops ? 1 : 0;
  }
  layer.without_effect("seed");
  const std::optional<Expr> ratio = layer.optional_scalar_input(1, "ratio");
  if (!layer.has_input(2)) return 0;
  Dim is_training = layer.builder().read_size(layer.scalar_input(2, "training_mode"));
  if (!ratio || is_training == Dim(0)) return is_training;
  return min(is_training, layer.builder().read_size(ops::convert(*ratio, DType::Bool)));
}

Results dropout(Layer& layer) {
  const Dim drops = drops_at_random(layer);
  if (drops == Dim(1)) {
    throw layer.unsupported("Dropout in training mode",
                            "export the model for inference: in PyTorch, call model.eval() first");
  }
  layer.builder().require(-drops, "Dropout in training mode is not supported, unless its ratio is 0", {});
  const Expr x = layer.input(0);
  const Expr kept = x.with(layer.builder().scalar(layer.opset() < 10 ? x.dtype() : DType::Bool, 1));
  return {x, ops::broadcast(kept, x.shape())};
}

constexpr Operator kOperators[] = {
    {"Abs", 1, unary<UnaryOp::Abs>},
    {"Acos", 7, of_floats<ops::acos>},
    {"Acosh", 9, of_floats<ops::acosh>},
    {"Add", 1, binary<BinaryOp::Add>},
    {"And", 1, on_bools<binary<BinaryOp::And>>},
    {"Asin", 7, of_floats<ops::asin>},
    {"Asinh", 9, of_floats<ops::asinh>},
    {"Atan", 7, unary<UnaryOp::Atan>},
    {"Atanh", 9, of_floats<ops::atanh>},
    {"BitShift", 11, bit_shift},
    {"BitwiseAnd", 18, binary<BinaryOp::And>},
    {"BitwiseNot", 18, unary<UnaryOp::Not>},
    {"BitwiseOr", 18, binary<BinaryOp::Or>},
    {"BitwiseXor", 18, binary<BinaryOp::Xor>},
    {"Ceil", 1, unary<UnaryOp::Ceil>},
    {"Cos", 7, unary<UnaryOp::Cos>},
    {"Cosh", 9, of_floats<ops::cosh>},
    {"Div", 1, binary<BinaryOp::Div>},
    {"Dropout", 1, dropout},
    {"Equal", 1, binary<BinaryOp::Equal>},
    {"Erf", 9, unary<UnaryOp::Erf>},
    {"Exp", 1, unary<UnaryOp::Exp>},
    {"Expm1", 29, unary<UnaryOp::Expm1>},
    {"Floor", 1, unary<UnaryOp::Floor>},
    {"Greater", 1, swapped<BinaryOp::Less>},
    {"GreaterOrEqual", 12, swapped<BinaryOp::LessEqual>},
    {"Identity", 1, identity},
    {"IsInf", 10, is_inf},
    {"IsNaN", 9, is_nan},
    {"Less", 1, binary<BinaryOp::Less>},
    {"LessOrEqual", 12, binary<BinaryOp::LessEqual>},
    {"Log", 1, unary<UnaryOp::Log>},
    {"Log1p", 29, unary<UnaryOp::Log1p>},
    {"Max", 1, variadic<BinaryOp::Max>},
    {"Mean", 1, mean},
    {"Min", 1, variadic<BinaryOp::Min>},
    {"Mod", 10, mod},
    {"Mul", 1, binary<BinaryOp::Mul>},
    {"Neg", 1, unary<UnaryOp::Neg>},
    {"Not", 1, on_bools<unary<UnaryOp::Not>>},
    {"Or", 1, on_bools<binary<BinaryOp::Or>>},
    {"Pow", 1, pow},
    {"Reciprocal", 1, of_floats<ops::reciprocal>},
    {"Round", 11, unary<UnaryOp::Round>},
    {"Sign", 9, of_input<ops::sign>},
    {"Sin", 7, unary<UnaryOp::Sin>},
    {"Sinh", 9, of_floats<ops::sinh>},
    {"Sqrt", 1, unary<UnaryOp::Sqrt>},
    {"Sub", 1, binary<BinaryOp::Sub>},
    {"Sum", 1, variadic<BinaryOp::Add>},
    {"Tan", 7, of_floats<ops::tan>},
    {"Where", 9, where},
    {"Xor", 1, on_bools<binary<BinaryOp::Xor>>},
};

}  // namespace

Operators elementwise_operators() { return kOperators; }

}  // namespace castiron::onnx
