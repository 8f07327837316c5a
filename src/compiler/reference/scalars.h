// What each elementwise primitive does to widened elements. Storing the result narrows it.
#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <limits>
#include <utility>

#include "compiler/graph/ops.h"
#include "support/error.h"

namespace castiron::reference {

using graph::BinaryOp;
using graph::UnaryOp;

inline double apply(UnaryOp op, double x, DType /*dtype*/) {
  switch (op) {
    case UnaryOp::Neg: return -x;
    case UnaryOp::Abs: return std::abs(x);
    case UnaryOp::Floor: return std::floor(x);
    case UnaryOp::Ceil: return std::ceil(x);
    case UnaryOp::Round: return std::nearbyint(x);
    case UnaryOp::Sqrt: return std::sqrt(x);
    case UnaryOp::Exp: return std::exp(x);
    case UnaryOp::Expm1: return std::expm1(x);
    case UnaryOp::Log: return std::log(x);
    case UnaryOp::Log1p: return std::log1p(x);
    case UnaryOp::Tanh: return std::tanh(x);
    case UnaryOp::Sigmoid: return x < 0 ? std::exp(x) / (1 + std::exp(x)) : 1 / (1 + std::exp(-x));
    case UnaryOp::Erf: return std::erf(x);
    case UnaryOp::Sin: return std::sin(x);
    case UnaryOp::Cos: return std::cos(x);
    case UnaryOp::Atan: return std::atan(x);
    case UnaryOp::Not: break;
  }
  throw InternalError("a bitwise operation was given a float");
}

template <std::integral Wide>
Wide apply(UnaryOp op, Wide x, DType dtype) {
  const auto negated = static_cast<Wide>(0 - static_cast<uint64_t>(x));
  switch (op) {
    case UnaryOp::Neg: return negated;
    case UnaryOp::Abs: return std::cmp_less(x, 0) ? negated : x;
    case UnaryOp::Not: return dtype == DType::Bool ? x ^ 1 : ~x;
    default: throw InternalError("an operation on floats was given an integer");
  }
}

template <typename Wide>
bool compare(BinaryOp op, Wide a, Wide b) {
  if (op == BinaryOp::Equal) return a == b;
  return op == BinaryOp::Less ? a < b : a <= b;
}

inline double apply(BinaryOp op, double a, double b) {
  switch (op) {
    case BinaryOp::Add: return a + b;
    case BinaryOp::Sub: return a - b;
    case BinaryOp::Mul: return a * b;
    case BinaryOp::Div: return a / b;
    case BinaryOp::Rem: return std::fmod(a, b);
    case BinaryOp::Pow: return std::pow(a, b);
    // std::min and std::max keep a NaN that comes first.
    case BinaryOp::Min: return std::isnan(b) ? b : std::min(a, b);
    case BinaryOp::Max: return std::isnan(b) ? b : std::max(a, b);
    default: return compare(op, a, b) ? 1 : 0;
  }
}

template <std::integral Wide>
Wide integer_power(Wide base, Wide exponent) {
  if (std::cmp_less(exponent, 0)) {
    if (base != 1 && std::cmp_not_equal(base, -1)) return 0;
    return exponent % 2 == 0 ? 1 : base;
  }
  uint64_t result = 1;
  for (auto square = static_cast<uint64_t>(base); exponent != 0; exponent /= 2, square *= square) {
    if (exponent % 2 != 0) result *= square;
  }
  return static_cast<Wide>(result);
}

// Narrow types need no rules of their own: the low bits of the 64-bit result are theirs.
template <std::integral Wide>
Wide apply(BinaryOp op, Wide a, Wide b) {
  constexpr uint64_t kBits = std::numeric_limits<uint64_t>::digits;
  const auto left = static_cast<uint64_t>(a);
  const auto right = static_cast<uint64_t>(b);
  const bool by_minus_one = std::cmp_equal(b, -1);  // which would trap on the least integer
  switch (op) {
    case BinaryOp::Add: return static_cast<Wide>(left + right);
    case BinaryOp::Sub: return static_cast<Wide>(left - right);
    case BinaryOp::Mul: return static_cast<Wide>(left * right);
    case BinaryOp::Div: return b == 0 || by_minus_one ? static_cast<Wide>(left * right) : a / b;
    case BinaryOp::Rem: return b == 0 || by_minus_one ? 0 : a % b;
    case BinaryOp::Pow: return integer_power(a, b);
    case BinaryOp::Min: return std::min(a, b);
    case BinaryOp::Max: return std::max(a, b);
    case BinaryOp::And: return a & b;
    case BinaryOp::Or: return a | b;
    case BinaryOp::Xor: return a ^ b;
    case BinaryOp::ShiftLeft: return right < kBits ? static_cast<Wide>(left << right) : 0;
    case BinaryOp::ShiftRight: return right < kBits ? a >> right : a >> (kBits - 1) >> 1;
    default: return compare(op, a, b) ? 1 : 0;
  }
}

}  // namespace castiron::reference
