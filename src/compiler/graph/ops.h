// The primitives. Every operator of every front end is a definition over these.
#pragma once

#include <cstdint>
#include <variant>
#include <vector>

#include "compiler/graph/dim.h"
#include "support/tensor.h"

namespace castiron::graph {

// Sources. They have no operands.

struct Input {
  int position;  // in Graph::inputs
  bool operator==(const Input&) const = default;
};

struct Constant {
  Tensor value;
  // Bit for bit.
  bool operator==(const Constant& other) const;
};

// A small tensor of int64 whose elements, in row-major order, are known as sizes: the result of shape
// arithmetic.
struct Sizes {
  std::vector<Dim> elements;
  bool operator==(const Sizes&) const = default;
};

// Each element is its own int64 position along `axis`.
struct Iota {
  int axis;
  bool operator==(const Iota&) const = default;
};

// Elementwise. Operands have the result's shape exactly: broadcasting is a node of its own.
// Integers wrap. Float16 and BFloat16 results may be kept wider until they are stored or cast.

enum class UnaryOp : uint8_t {
  Neg,
  Abs,
  Not,  // logical on bool, bitwise on integers
  // The rest take floats only.
  Floor,
  Ceil,
  Round,  // ties to even
  Sqrt,
  Exp,
  Expm1,
  Log,
  Log1p,
  Tanh,
  Sigmoid,
  Erf,
  Sin,
  Cos,
  Atan,
};

enum class BinaryOp : uint8_t {
  Add,
  Sub,
  Mul,
  Div,  // integers truncate, and dividing them by zero gives 0
  Rem,  // C's fmod and %: the dividend's sign; an integer remainder by zero is 0
  Pow,  // C's pow; for integers exact and wrapping, with 1 / x^n truncated for a negative power
  Min,  // NaN if either is; the sign of a zero result is not specified
  Max,
  And,  // bool and integers
  Or,
  Xor,
  ShiftLeft,   // by the width or more, or by a negative count, every bit is shifted out
  ShiftRight,  // arithmetic for signed types
  // These give bool, and false for NaN.
  Equal,
  Less,
  LessEqual,
};

struct Unary {
  UnaryOp op;
  bool operator==(const Unary&) const = default;
};

struct Binary {
  BinaryOp op;
  bool operator==(const Binary&) const = default;
};

// (condition, if_true, if_false)
struct Select {
  bool operator==(const Select&) const = default;
};

// To the result's type, with the rules of Tensor::set_double and Tensor::set_integer.
struct Cast {
  bool operator==(const Cast&) const = default;
};

// Views: each element of the result is one element of an operand.

// Keeps the row-major order. The element counts are equal, provably or by a Check.
struct Reshape {
  bool operator==(const Reshape&) const = default;
};

// Axis i of the result is axis order[i] of the operand.
struct Transpose {
  std::vector<int> order;
  bool operator==(const Transpose&) const = default;
};

// Keeps the rank. Each size of the operand equals the result's or is 1, perhaps only at run time.
struct Broadcast {
  bool operator==(const Broadcast&) const = default;
};

// result[i] = operand[start + i * step] on every axis. Steps may be negative.
struct Slice {
  std::vector<Dim> start;
  std::vector<int64_t> step;
  bool operator==(const Slice&) const = default;
};

enum class PadMode : uint8_t { Constant, Edge, Reflect, Wrap };

// (data) or, for PadMode::Constant, (data, scalar fill). Amounts are never negative.
struct Pad {
  PadMode mode;
  std::vector<Dim> before;
  std::vector<Dim> after;
  bool operator==(const Pad&) const = default;
};

struct Concat {
  int axis;
  bool operator==(const Concat&) const = default;
};

// (data, indices): ONNX's Gather. Negative indices count from the end; one out of range is a run-time error.
struct Gather {
  int axis;
  bool operator==(const Gather&) const = default;
};

// Reductions. Over nothing they give their identity; Min and Max propagate NaN and, on bool, are "all" and
// "any".

enum class ReduceOp : uint8_t { Sum, Product, Min, Max };

// The reduced axes, which are sorted, stay in the result with size 1.
struct Reduce {
  ReduceOp op;
  std::vector<int> axes;
  bool operator==(const Reduce&) const = default;
};

// Output position o reads input positions o * stride - before + k * dilation for k below `size`, and skips
// those outside the input. The output size is (input + before + after - (size - 1) * dilation - 1) / stride
// + 1.
struct WindowAxis {
  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  Dim before = 0;
  Dim after = 0;
  bool operator==(const WindowAxis&) const = default;
};
using Window = std::vector<WindowAxis>;

// [batch, channels, spatial...], with one WindowAxis for each spatial axis.
struct WindowReduce {
  ReduceOp op;
  Window window;
  bool operator==(const WindowReduce&) const = default;
};

// [batch..., m, k] by [batch..., k, n] with equal batch axes, or by a plain [k, n].
struct MatMul {
  bool operator==(const MatMul&) const = default;
};

// [batch, channels, spatial...] by [features, channels / groups, window...]. A bias is an Add of its own.
// Channel counts are constant.
struct Conv {
  Window window;
  int64_t groups = 1;
  bool operator==(const Conv&) const = default;
};

using Op = std::variant<Input, Constant, Sizes, Iota, Unary, Binary, Select, Cast, Reshape, Transpose,
                        Broadcast, Slice, Pad, Concat, Gather, Reduce, WindowReduce, MatMul, Conv>;

inline bool is_comparison(BinaryOp op) {
  return op == BinaryOp::Equal || op == BinaryOp::Less || op == BinaryOp::LessEqual;
}

// The operation with which a reduction combines two elements.
inline BinaryOp combining_op(ReduceOp op) {
  switch (op) {
    case ReduceOp::Sum: return BinaryOp::Add;
    case ReduceOp::Product: return BinaryOp::Mul;
    case ReduceOp::Min: return BinaryOp::Min;
    case ReduceOp::Max: break;
  }
  return BinaryOp::Max;
}

template <typename... Kinds>
bool is_any_of(const Op& op) {
  return (std::holds_alternative<Kinds>(op) || ...);
}

inline bool is_elementwise(const Op& op) { return is_any_of<Unary, Binary, Select, Cast>(op); }

}  // namespace castiron::graph
