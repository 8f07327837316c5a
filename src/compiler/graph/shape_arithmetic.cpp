#include "compiler/graph/shape_arithmetic.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "compiler/graph/builder.h"

namespace castiron::graph {
namespace {

using Elements = std::vector<Dim>;
using Index = std::vector<Dim>;

// A longer tensor of positions or of undecided comparisons is a mask, which kernels compute better.
constexpr int64_t kShortTensor = 64;
// The most atoms in a size that is built on an undecided comparison.
constexpr int64_t kHeaviestChoice = 256;

bool is_short(const Shape& shape) { return is_small(shape) && product(shape).value() <= kShortTensor; }

const Sizes* symbolic_sizes(Value value) {
  const bool narrowed =
      value.as<Cast>() != nullptr && (value.dtype() == DType::Int32 || value.dtype() == DType::Bool);
  return (narrowed ? value.operand(0) : value).as<Sizes>();
}

// 1 where `condition` >= 0, and 0 elsewhere.
Dim indicator(const Dim& condition) { return min(max(condition + 1, 0), 1); }

Dim truth(const Dim& size) {
  if (provably_nonnegative(size)) return min(size, 1);
  return max(indicator(size - 1), indicator(-size - 1));
}

// Whether `size` is made of numbers that can be multiplied by a real size without overflow.
bool is_modest(const Dim& size) {
  constexpr int64_t kLargestNumber = int64_t{1} << 40;
  const auto fits = [](int64_t number) { return number > -kLargestNumber && number < kLargestNumber; };
  return fits(size.offset()) && std::ranges::all_of(size.terms(), fits, &Term::coefficient);
}

int64_t weight(const Dim& size) {
  int64_t total = 0;
  for (const Term& term : size.terms()) {
    for (const auto& atom : term.factors) total += atom->weight;
  }
  return total;
}

// Sets each position along an axis of size 1 to 0.
Index broadcast_source(Index index, const Shape& shape) {
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) index[axis] = 0;
  }
  return index;
}

// Gives the element of a node at one index.
class ElementFolder {
 public:
  using Element = std::optional<Dim>;

  ElementFolder(const Node& node, const std::vector<Elements>& operands, Index index,
                Requirements& requirements)
      : node_(node), operands_(operands), index_(std::move(index)), needs_(requirements) {}

  Element operator()(const Unary& unary) const {
    const Dim& x = here(0);
    if (unary.op == UnaryOp::Neg) return -x;
    if (unary.op == UnaryOp::Abs) return needs_.holds(x) ? x : max(x, -x);
    if (unary.op == UnaryOp::Not && is_logical()) return 1 - x;
    return std::nullopt;
  }

  Element operator()(const Binary& binary) const { return combine(binary.op, here(0), here(1)); }

  Element operator()(const Select& /*select*/) const {
    const Dim& condition = here(0);
    const Dim& a = here(1);
    const Dim& b = here(2);
    if (a == b || needs_.holds(condition - 1)) return a;
    if (needs_.holds(-condition)) return b;
    if (!may_choose(a) || !may_choose(b) || !may_choose(condition)) return std::nullopt;
    if (is_logical()) return max(min(condition, a), min(1 - condition, b));
    return b + condition * (a - b);
  }

  Element operator()(const Cast& /*cast*/) const {
    if (node_.results.front().dtype != DType::Bool) return here(0);
    const Element above = combine(BinaryOp::Less, 0, here(0));
    const Element below = combine(BinaryOp::Less, here(0), 0);
    return above && below ? Element(max(*above, *below)) : std::nullopt;
  }

  Element operator()(const Reshape& /*reshape*/) const {
    return operands_[0][linearize(index_, node_.results.front().shape).value()];
  }

  Element operator()(const Transpose& transpose) const {
    Index source(index_.size());
    for (size_t axis = 0; axis < source.size(); ++axis) source[transpose.order[axis]] = index_[axis];
    return at(0, source);
  }

  Element operator()(const Broadcast& /*broadcast*/) const {
    return at(0, broadcast_source(index_, node_.operands[0].shape()));
  }

  Element operator()(const Slice& slice) const {
    if (!constant_shape(slice.start)) return std::nullopt;
    Index source = slice.start;
    for (size_t axis = 0; axis < source.size(); ++axis) source[axis] += index_[axis] * slice.step[axis];
    return at(0, source);
  }

  Element operator()(const Concat& concat) const {
    Index source = index_;
    Dim& position = source[concat.axis];
    size_t part = 0;
    for (; position.value() >= node_.operands[part].dim(concat.axis).value(); ++part) {
      position = position - node_.operands[part].dim(concat.axis);
    }
    return at(part, source);
  }

  Element operator()(const Gather& gather) const {
    Index source = index_;
    const auto first = source.begin() + gather.axis;
    const auto last = first + node_.operands[1].rank();
    const std::optional<int64_t> chosen = at(1, Index(first, last)).constant();
    if (!chosen) return std::nullopt;
    const int64_t size = node_.operands[0].dim(gather.axis).value();
    needs_.expect(*chosen >= -size && *chosen < size, "index {} is outside an axis of size {}", *chosen,
                  size);
    source.insert(source.erase(first, last), *chosen < 0 ? *chosen + size : *chosen);
    return at(0, source);
  }

  Element operator()(const Reduce& reduce) const {
    Shape reduced(index_.size(), 1);
    for (const int axis : reduce.axes) reduced[axis] = node_.operands[0].dim(axis);
    Element total;
    const int64_t count = product(reduced).value();
    for (int64_t position = 0; position < count; ++position) {
      Index source = delinearize(position, reduced);
      for (size_t axis = 0; axis < source.size(); ++axis) source[axis] += index_[axis];
      total = total ? combine(combining_op(reduce.op), *total, at(0, source)) : at(0, source);
      if (!total) break;
    }
    return total;
  }

  Element operator()(const Scan& scan) const {
    if (!is_short(node_.results.front().shape)) return std::nullopt;
    Element total = here(0);
    for (Index source = index_; total && source[scan.axis] != 0;) {
      source[scan.axis] += -1;
      total = combine(combining_op(scan.op), at(0, source), *total);
    }
    return total;
  }

  Element operator()(const Pad& pad) const {
    if (pad.mode != PadMode::Constant || !constant_shape(pad.before)) return std::nullopt;
    Index source = index_;
    for (int axis = 0; axis < std::ssize(source); ++axis) {
      const int64_t position = (source[axis] - pad.before[axis]).value();
      if (position < 0 || position >= node_.operands[0].dim(axis).value()) return operands_[1][0];
      source[axis] = position;
    }
    return at(0, source);
  }

  template <typename Primitive>
  Element operator()(const Primitive& /*primitive*/) const {
    return std::nullopt;
  }

 private:
  const Dim& at(size_t operand, const Index& index) const {
    return operands_[operand].at(linearize(index, node_.operands[operand].shape()).value());
  }
  const Dim& here(size_t operand) const { return at(operand, index_); }

  bool is_logical() const { return node_.operands.back().dtype() == DType::Bool; }
  bool may_choose(const Dim& size) const {
    return is_short(node_.results.front().shape) && is_modest(size) && weight(size) <= kHeaviestChoice;
  }

  // 1 where `condition` >= 0, and 0 elsewhere.
  Element decide(const Dim& condition) const {
    if (needs_.holds(condition)) return 1;
    if (needs_.holds(-condition - 1)) return 0;
    return may_choose(condition) ? Element(indicator(condition)) : std::nullopt;
  }

  Element equal(const Dim& a, const Dim& b) const {
    const Element at_least = decide(a - b);
    const Element at_most = decide(b - a);
    if (at_least == Dim(0) || at_most == Dim(0)) return 0;
    return at_least && at_most ? Element(min(*at_least, *at_most)) : std::nullopt;
  }

  Element logical(BinaryOp op, const Dim& a, const Dim& b) const {
    if (!is_logical() || !may_choose(a) || !may_choose(b)) return std::nullopt;
    if (op == BinaryOp::And) return min(a, b);
    return op == BinaryOp::Or ? max(a, b) : min(max(a, b), 1 - min(a, b));
  }

  Element combine(BinaryOp op, const Dim& a, const Dim& b) const {
    // Integers wrap, as in a hash of a size, and sizes do not.
    const bool multiplies = op == BinaryOp::Mul || op == BinaryOp::Div || op == BinaryOp::Rem;
    if (multiplies && !(a.is_constant() && b.is_constant()) && !(is_modest(a) && is_modest(b)))
      return std::nullopt;
    try {
      return apply(op, a, b);
    } catch (const Error&) {
      return std::nullopt;  // it overflows, so it is left to wrap at run time
    }
  }

  Element truncated_quotient(const Dim& a, const Dim& b) const {
    if (b == 0) return 0;
    const int64_t sign = needs_.holds(b) ? 1 : -1;
    const Dim divisor = b * sign;
    if (!needs_.holds(divisor)) return std::nullopt;
    needs_.require(divisor - 1, Message("the size {} is divided by 0", a));
    if (needs_.holds(a)) return floor_div(a, divisor) * sign;
    return (floor_div(max(a, 0), divisor) - floor_div(max(-a, 0), divisor)) * sign;
  }

  Element remainder(const Dim& a, const Dim& b) const {
    if (b == 0) return 0;
    const Element quotient = truncated_quotient(a, b);
    if (!quotient) return std::nullopt;
    return needs_.holds(a) && needs_.holds(b) ? mod(a, b) : a - *quotient * b;
  }

  Element apply(BinaryOp op, const Dim& a, const Dim& b) const {
    switch (op) {
      case BinaryOp::Add: return a + b;
      case BinaryOp::Sub: return a - b;
      case BinaryOp::Mul: return a * b;
      case BinaryOp::Div: return truncated_quotient(a, b);
      case BinaryOp::Rem: return remainder(a, b);
      case BinaryOp::Min: return min(a, b);
      case BinaryOp::Max: return max(a, b);
      case BinaryOp::Less: return decide(b - a - 1);
      case BinaryOp::LessEqual: return decide(b - a);
      case BinaryOp::Equal: return equal(a, b);
      case BinaryOp::And:
      case BinaryOp::Or:
      case BinaryOp::Xor: return logical(op, a, b);
      default: return std::nullopt;
    }
  }

  const Node& node_;
  const std::vector<Elements>& operands_;
  Index index_;
  Requirements& needs_;
};

// Constants wrap as int32 does. Symbolic sizes are required not to.
Dim narrowed(const Dim& size, Requirements& requirements) {
  if (size.is_constant()) return static_cast<int32_t>(size.value());
  const Message message("the size {} does not fit in int32", size);
  requirements.require(std::numeric_limits<int32_t>::max() - size, message);
  requirements.require(size - std::numeric_limits<int32_t>::min(), message);
  return size;
}

}  // namespace

bool is_small(const Shape& shape) {
  int64_t count = 1;
  for (const Dim& size : shape) {
    if (!size.is_constant()) return false;
    count = std::min(count * std::min(size.value(), kSmallTensor + 1), kSmallTensor + 1);
  }
  return count <= kSmallTensor;
}

std::optional<Elements> known_sizes(Value value) {
  if (const Sizes* sizes = symbolic_sizes(value)) {
    Elements elements = sizes->elements;
    if (value.dtype() == DType::Bool) std::ranges::transform(elements, elements.begin(), truth);
    return elements;
  }
  if (const auto* iota = value.as<Iota>(); iota != nullptr && is_short(value.shape())) {
    Elements elements(product(value.shape()).value());
    for (int64_t position = 0; std::cmp_less(position, elements.size()); ++position) {
      elements[position] = delinearize(position, value.shape())[iota->axis];
    }
    return elements;
  }
  const Tensor* tensor = stored_constant(value);
  if (tensor == nullptr || is_float(value.dtype()) || is_opaque(value.dtype()) || !is_small(value.shape()))
    return std::nullopt;
  const Shape stored_shape = to_shape(tensor->shape());
  Elements elements(product(value.shape()).value());
  for (int64_t position = 0; std::cmp_less(position, elements.size()); ++position) {
    const Index source = broadcast_source(delinearize(position, value.shape()), stored_shape);
    const int64_t element = tensor->as_integer(linearize(source, stored_shape).value());
    if (element < 0 && value.dtype() == DType::UInt64) return std::nullopt;
    elements[position] = element;
  }
  return elements;
}

std::optional<Elements> fold_shape_arithmetic(const Node& node, Requirements& requirements) {
  const auto& [dtype, shape] = node.results.front();
  if (dtype != DType::Int64 && dtype != DType::Int32 && dtype != DType::Bool) return std::nullopt;
  if (!is_small(shape) || std::ranges::none_of(node.operands, symbolic_sizes)) return std::nullopt;

  std::vector<Elements> operands;
  for (const Value& operand : node.operands) {
    std::optional<Elements> elements = known_sizes(operand);
    if (!elements) return std::nullopt;
    operands.push_back(std::move(*elements));
  }

  Elements elements(product(shape).value());
  for (int64_t position = 0; std::cmp_less(position, elements.size()); ++position) {
    const std::optional<Dim> element =
        std::visit(ElementFolder(node, operands, delinearize(position, shape), requirements), node.op);
    if (!element) return std::nullopt;
    elements[position] = dtype == DType::Int32 ? narrowed(*element, requirements) : *element;
  }
  return elements;
}

}  // namespace castiron::graph
