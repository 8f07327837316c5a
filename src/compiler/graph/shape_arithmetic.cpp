#include "compiler/graph/shape_arithmetic.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "compiler/graph/builder.h"

namespace castiron::graph {
namespace {

using Elements = std::vector<Dim>;
using Index = std::vector<Dim>;

const Sizes* symbolic_sizes(Value value) {
  const bool narrowed = value.as<Cast>() != nullptr && value.dtype() == DType::Int32;
  return (narrowed ? value.operand(0) : value).as<Sizes>();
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
    return std::nullopt;
  }

  Element operator()(const Binary& binary) const {
    try {
      return apply(binary.op, here(0), here(1));
    } catch (const Error&) {
      return std::nullopt;  // it overflows, so it is left to wrap at run time
    }
  }

  Element operator()(const Select& /*select*/) const { return here(here(0) == 0 ? 2 : 1); }

  Element operator()(const Cast& /*cast*/) const {
    if (node_.results.front().dtype != DType::Bool) return here(0);
    const Element is_zero = apply(BinaryOp::Equal, here(0), 0);
    return is_zero ? Element(1 - *is_zero) : std::nullopt;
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
      total = total ? apply(combining_op(reduce.op), *total, at(0, source)) : at(0, source);
    }
    return total;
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

  // 1 or 0, if it is known whether `condition` >= 0.
  Element decide(const Dim& condition) const {
    if (needs_.holds(condition)) return 1;
    if (needs_.holds(-condition - 1)) return 0;
    return std::nullopt;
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
      case BinaryOp::Equal:
        if (a == b) return 1;
        if (needs_.holds(a - b - 1) || needs_.holds(b - a - 1)) return 0;
        return std::nullopt;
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
  if (const Sizes* sizes = symbolic_sizes(value)) return sizes->elements;
  const Tensor* tensor = stored_constant(value);
  if (tensor == nullptr || is_float(value.dtype()) || !is_small(value.shape())) return std::nullopt;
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
