// A graph value that knows its builder, so that the definitions of operators read as maths.
#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/graph/builder.h"

namespace castiron::ops {

class Expr : public graph::Value {
 public:
  Expr(graph::Builder& builder, graph::Value value) : Value(value), builder_(&builder) {}

  graph::Builder& builder() const { return *builder_; }
  // Another value of the same graph.
  Expr with(graph::Value value) const { return {*builder_, value}; }
  // A number of this value's element type.
  Expr scalar(double value) const { return with(builder_->scalar(dtype(), value)); }
  Expr scalar(const Dim& value) const { return with(builder_->sizes({value}, {})).cast(dtype()); }
  Expr cast(DType to) const { return to == dtype() ? *this : with(builder_->cast(*this, to)); }

  // The user's Error for operands that do not fit the current layer.
  Error invalid(const std::string& message) const;
  // The position of an axis that may count from the end; an Error if there is none.
  int axis(int64_t position) const;

 private:
  graph::Builder* builder_;
};

// Beside an Expr, a number or a size takes that Expr's element type.
inline Expr operand(const Expr& /*beside*/, const Expr& value) { return value; }
inline Expr operand(const Expr& beside, double value) { return beside.scalar(value); }
inline Expr operand(const Expr& beside, const Dim& value) { return beside.scalar(value); }

template <typename A, typename B>
concept EitherIsExpr = std::same_as<A, Expr> || std::same_as<B, Expr>;

template <typename A, typename B>
  requires EitherIsExpr<A, B>
Expr binary(graph::BinaryOp op, const A& a, const B& b) {
  if constexpr (std::same_as<A, Expr>) {
    return a.with(a.builder().binary(op, a, operand(a, b)));
  } else {
    return b.with(b.builder().binary(op, operand(b, a), b));
  }
}

#define CASTIRON_BINARY(function, op, first, second)   \
  template <typename A, typename B>                    \
    requires EitherIsExpr<A, B>                        \
  Expr function(const A& a, const B& b) {              \
    return binary(graph::BinaryOp::op, first, second); \
  }
CASTIRON_BINARY(operator+, Add, a, b)
CASTIRON_BINARY(operator-, Sub, a, b)
CASTIRON_BINARY(operator*, Mul, a, b)
CASTIRON_BINARY(operator/, Div, a, b)
CASTIRON_BINARY(operator%, Rem, a, b)
CASTIRON_BINARY(operator&, And, a, b)
CASTIRON_BINARY(operator|, Or, a, b)
CASTIRON_BINARY(operator^, Xor, a, b)
CASTIRON_BINARY(minimum, Min, a, b)
CASTIRON_BINARY(maximum, Max, a, b)
CASTIRON_BINARY(equal, Equal, a, b)
CASTIRON_BINARY(less, Less, a, b)
CASTIRON_BINARY(less_equal, LessEqual, a, b)
CASTIRON_BINARY(greater, Less, b, a)
CASTIRON_BINARY(greater_equal, LessEqual, b, a)
#undef CASTIRON_BINARY

inline Expr unary(graph::UnaryOp op, Expr x) { return x.with(x.builder().unary(op, x)); }
inline Expr operator-(Expr x) { return unary(graph::UnaryOp::Neg, x); }
inline Expr operator~(Expr x) { return unary(graph::UnaryOp::Not, x); }
inline Expr abs(Expr x) { return unary(graph::UnaryOp::Abs, x); }
inline Expr floor(Expr x) { return unary(graph::UnaryOp::Floor, x); }
inline Expr ceil(Expr x) { return unary(graph::UnaryOp::Ceil, x); }
inline Expr round(Expr x) { return unary(graph::UnaryOp::Round, x); }
inline Expr sqrt(Expr x) { return unary(graph::UnaryOp::Sqrt, x); }
inline Expr exp(Expr x) { return unary(graph::UnaryOp::Exp, x); }
inline Expr expm1(Expr x) { return unary(graph::UnaryOp::Expm1, x); }
inline Expr log(Expr x) { return unary(graph::UnaryOp::Log, x); }
inline Expr log1p(Expr x) { return unary(graph::UnaryOp::Log1p, x); }
inline Expr tanh(Expr x) { return unary(graph::UnaryOp::Tanh, x); }
inline Expr sigmoid(Expr x) { return unary(graph::UnaryOp::Sigmoid, x); }
inline Expr erf(Expr x) { return unary(graph::UnaryOp::Erf, x); }
inline Expr sin(Expr x) { return unary(graph::UnaryOp::Sin, x); }
inline Expr cos(Expr x) { return unary(graph::UnaryOp::Cos, x); }
inline Expr atan(Expr x) { return unary(graph::UnaryOp::Atan, x); }

template <typename A, typename B>
  requires EitherIsExpr<A, B>
Expr where(Expr condition, const A& if_true, const B& if_false) {
  graph::Builder& builder = condition.builder();
  if constexpr (std::same_as<A, Expr>) {
    return condition.with(builder.select(condition, if_true, operand(if_true, if_false)));
  } else {
    return condition.with(builder.select(condition, operand(if_false, if_true), if_false));
  }
}

// 0, 1, ... count - 1 as int64.
Expr positions(graph::Builder& builder, const Dim& count);

// Definitions of several steps compute 16-bit floats as float32, where their constants and sums fit.
Expr widened(Expr x);
// The same, but an Error unless `x` holds floats.
Expr widened_float(Expr x);
// The same, but integers become float64.
Expr as_float(Expr x);

// Errors that name `x` by its `role` in the layer.
void require_rank(Expr x, int rank, std::string_view role);
void require_rank_at_least(Expr x, int rank, std::string_view role);

}  // namespace castiron::ops
