#include "compiler/import/ops/float_sizes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>

#include "compiler/import/ops/views.h"

namespace castiron::ops {
namespace {

using graph::BinaryOp;
using graph::UnaryOp;
using graph::Value;

constexpr int kMaxDepth = 256;
constexpr int64_t kLargestDenominator = 1024;

// The elements of a float tensor, as known int64 numerators over one positive denominator.
struct Fractions {
  Expr numerators;
  int64_t denominator = 1;

  // Otherwise the floats hold a rounded quotient. That still has the floor and the ceiling of the true one,
  // but nothing else may use it.
  bool is_exact() const { return std::has_single_bit(static_cast<uint64_t>(denominator)); }
  Expr over(int64_t multiple) const { return numerators * Dim(multiple / denominator); }
};

Dim truncated_div(const Dim& a, const Dim& b) {
  return provably_nonnegative(a) ? floor_div(a, b) : floor_div(max(a, 0), b) - floor_div(max(-a, 0), b);
}

class Refolder {
 public:
  explicit Refolder(graph::Builder& builder) : builder_(builder) {}

  // The same value built again so that its elements are known. Those of integers are their numerators.
  std::optional<Fractions> refold(Value value, int depth) {
    if (graph::known_sizes(value)) return Fractions{{builder_, value}};
    if (const auto found = done_.find(value); found != done_.end()) return found->second;
    const std::optional<int64_t> count = product(value.shape()).constant();
    if (depth > kMaxDepth || !constant_shape(value.shape()) || count > graph::kSmallTensor)
      return std::nullopt;

    std::vector<Fractions> operands;
    for (const Value& operand : value.node().operands) {
      const std::optional<Fractions> refolded = refold(operand, depth + 1);
      if (!refolded) return std::nullopt;
      operands.push_back(*refolded);
    }
    const std::optional<Fractions> result =
        is_float(value.dtype()) ? of_floats(value, operands) : of_integers(value, operands);
    if (!result || result->denominator > kLargestDenominator || !graph::known_sizes(result->numerators))
      return std::nullopt;
    if (is_float(value.dtype())) require_digits(*result, value.dtype());
    return done_.emplace(value, *result).first->second;
  }

 private:
  std::optional<Fractions> of_integers(Value value, const std::vector<Fractions>& operands) {
    const auto holds_floats = [](Value operand) { return is_float(operand.dtype()); };
    if (operands.empty() || graph::is_any_of<graph::If, graph::While>(value.node().op)) return std::nullopt;
    if (std::ranges::none_of(value.node().operands, holds_floats)) {
      return Fractions{{builder_, builder_.copy(value.node(), numerators(operands))}};
    }
    if (value.as<graph::Cast>() == nullptr ||
        (value.dtype() != DType::Int64 && value.dtype() != DType::Int32))
      return std::nullopt;
    return Fractions{rounded(operands[0], truncated_div).numerators.cast(value.dtype())};
  }

  std::optional<Fractions> of_floats(Value value, const std::vector<Fractions>& operands) {
    if (value.dtype() != DType::Float32 && value.dtype() != DType::Float64) return std::nullopt;
    if (const auto* constant = value.as<graph::Constant>()) return of_constant(constant->value);
    if (operands.empty()) return std::nullopt;
    const Fractions& x = operands[0];
    const auto with = [&](Value same) { return Fractions{{builder_, same}, x.denominator}; };
    if (const auto* unary = value.as<graph::Unary>()) {
      if (unary->op == UnaryOp::Floor) return rounded(x, floor_div);
      if (unary->op == UnaryOp::Ceil) return rounded(x, ceil_div);
      if (unary->op == UnaryOp::Neg) return with(-x.numerators);
    }
    if (value.as<graph::Cast>() != nullptr) return with(x.numerators.cast(DType::Int64));
    if (value.as<graph::Reshape>() != nullptr) return with(reshape(x.numerators, value.shape()));
    if (value.as<graph::Broadcast>() != nullptr) return with(broadcast(x.numerators, value.shape()));
    if (const auto* slice = value.as<graph::Slice>())
      return with(builder_.slice(x.numerators, slice->start, slice->step, value.shape()));
    if (const auto* gather = value.as<graph::Gather>())
      return with(builder_.gather(x.numerators, operands[1].numerators, gather->axis));
    if (!std::ranges::all_of(operands, &Fractions::is_exact)) return std::nullopt;
    if (const auto* join = value.as<graph::Concat>()) return of_concat(operands, join->axis);
    const auto* binary = value.as<graph::Binary>();
    return binary != nullptr ? of_binary(binary->op, x, operands[1]) : std::nullopt;
  }

  static Fractions of_concat(const std::vector<Fractions>& operands, int axis) {
    const int64_t common = std::ranges::max(operands, {}, &Fractions::denominator).denominator;
    std::vector<Expr> parts;
    parts.reserve(operands.size());
    for (const Fractions& operand : operands) parts.push_back(operand.over(common));
    return {concat(parts, axis), common};
  }

  static std::optional<Fractions> of_binary(BinaryOp op, const Fractions& a, const Fractions& b) {
    switch (op) {
      case BinaryOp::Add:
      case BinaryOp::Sub:
      case BinaryOp::Min:
      case BinaryOp::Max: {
        const int64_t common = std::max(a.denominator, b.denominator);
        const Expr first = a.over(common);
        return Fractions{binary(op, first, b.over(common)), common};
      }
      case BinaryOp::Mul: return Fractions{a.numerators * b.numerators, a.denominator * b.denominator};
      case BinaryOp::Div: {
        const std::optional<Tensor> uniform = graph::uniform_constant(b.numerators);
        const int64_t divisor = uniform ? uniform->as_integer(0) : 0;
        if (divisor < 1 || divisor > kLargestDenominator) return std::nullopt;
        return Fractions{a.numerators * Dim(b.denominator), a.denominator * divisor};
      }
      default: return std::nullopt;
    }
  }

  std::optional<Fractions> of_constant(const Tensor& tensor) {
    constexpr double kLargestNumerator = 0x1p53;
    for (int64_t denominator = 1; denominator <= kLargestDenominator; denominator *= 2) {
      std::vector<Dim> scaled;
      for (int64_t i = 0; i < tensor.size(); ++i) {
        const double numerator = tensor.as_double(i) * static_cast<double>(denominator);
        if (numerator != std::trunc(numerator) || std::abs(numerator) > kLargestNumerator) break;
        scaled.emplace_back(static_cast<int64_t>(numerator));
      }
      if (std::ssize(scaled) == tensor.size())
        return Fractions{{builder_, builder_.sizes(scaled, tensor.shape())}, denominator};
    }
    return std::nullopt;
  }

  Fractions rounded(const Fractions& x, Dim (*divide)(const Dim&, const Dim&)) {
    std::vector<Dim> elements = graph::known_sizes(x.numerators).value();
    for (Dim& element : elements) element = divide(element, x.denominator);
    return {{builder_, builder_.sizes(elements, constant_shape(x.numerators.shape()).value())}};
  }

  void require_digits(const Fractions& x, DType dtype) {
    const Dim limit = int64_t{1} << (dtype == DType::Float32 ? 24 : 53);
    const std::vector<Dim> elements = graph::known_sizes(x.numerators).value();
    for (const Dim& element : elements) {
      builder_.require(limit - 1 - max(element, -element),
                       "it computes a size in floats, which cannot hold {} exactly", {element});
    }
  }

  static std::vector<Value> numerators(const std::vector<Fractions>& operands) {
    std::vector<Value> values;
    values.reserve(operands.size());
    for (const Fractions& operand : operands) values.push_back(operand.numerators);
    return values;
  }

  graph::Builder& builder_;
  std::map<Value, Fractions> done_;
};

}  // namespace

std::optional<std::vector<Dim>> sizes_through_floats(Expr x) {
  const std::optional<Fractions> refolded = Refolder(x.builder()).refold(x, 0);
  return refolded && !is_float(x.dtype()) ? graph::known_sizes(refolded->numerators) : std::nullopt;
}

}  // namespace castiron::ops
