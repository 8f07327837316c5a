// The pure operations: their type rules and what folds.
#include <algorithm>
#include <type_traits>
#include <utility>

#include "compiler/kernel/builder.h"
#include "compiler/kernel/state.h"
#include "support/error.h"

namespace castiron::kernel {
namespace {

// The element types that an operation takes.
using Domain = bool (*)(DType);
bool is_number(DType element) { return element != DType::Bool; }
bool is_bits(DType element) { return !is_float(element); }
bool is_bool(DType element) { return element == DType::Bool; }
bool is_anything(DType /*element*/) { return true; }

Type checked_type(Val a, Domain domain, const char* operation) {
  const Type type = a.type();
  check_operand(!type.pointer && domain(type.element), operation, type);
  return type;
}

Val emit(Op op, Type type, std::initializer_list<Val> operands) {
  return operands.begin()->builder().state().emit(op, type, operands);
}

std::optional<int64_t> constant_of(Val a) { return a.builder().integer_constant(a); }
Op maker_of(Val a) { return a.builder().state().definition(a).op; }
Val operand_of(Val a, int position) { return a.builder().state().operand(a, position); }

// Splats a scalar that stands beside a vector, and returns the type that the two then share.
Type unify(Val& a, Val& b, const char* operation) {
  const Type left = a.type();
  const Type right = b.type();
  const bool lanes_agree = left.lanes == right.lanes || left.lanes == 1 || right.lanes == 1;
  if (left.element != right.element || left.pointer != right.pointer || !lanes_agree) {
    throw InternalError(
        text("a kernel applies {} to {} and {}", operation, type_text(left), type_text(right)));
  }
  const int lanes = std::max(left.lanes, right.lanes);
  a = splat(a, lanes);
  b = splat(b, lanes);
  return a.type();
}

bool is_comparison(Op op) { return op >= Op::Equal && op <= Op::LessEqual; }

bool commutes(Op op) {
  return op == Op::Add || op == Op::Multiply || op == Op::And || op == Op::Or || op == Op::Xor ||
         op == Op::Equal || op == Op::NotEqual;
}

// Integer is int64_t or uint64_t. An undefined result is left alone: it may be in a block that never runs.
template <typename Integer>
std::optional<uint64_t> fold_constants(Op op, Integer a, Integer b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool overflows = std::is_signed_v<Integer> && x == uint64_t{1} << 63 && y == ~uint64_t{0};
  const bool divides = b != 0 && !overflows;
  switch (op) {
    case Op::Add: return x + y;
    case Op::Subtract: return x - y;
    case Op::Multiply: return x * y;
    case Op::Divide: return divides ? std::optional<uint64_t>(a / b) : std::nullopt;
    case Op::Remainder: return divides ? std::optional<uint64_t>(a % b) : std::nullopt;
    case Op::And: return x & y;
    case Op::Or: return x | y;
    case Op::Xor: return x ^ y;
    case Op::ShiftLeft: return y < 64 ? std::optional<uint64_t>(x << y) : std::nullopt;
    case Op::ShiftRight: return y < 64 ? std::optional<uint64_t>(a >> y) : std::nullopt;
    case Op::Equal: return a == b;
    case Op::NotEqual: return a != b;
    case Op::Less: return a < b;
    case Op::LessEqual: return a <= b;
    default: return std::nullopt;
  }
}

// `a op b` for a constant b that makes the operation trivial; otherwise empty.
Val fold_identity(Op op, Val a, Val b, int64_t constant) {
  const auto is_all_ones = [&] { return b.id() == b.builder().integer(b.type(), -1).id(); };
  switch (op) {
    case Op::Add:
    case Op::Subtract:
    case Op::Xor:
    case Op::ShiftLeft:
    case Op::ShiftRight: return constant == 0 ? a : Val();
    case Op::Multiply:
      if (constant == 0) return b;
      [[fallthrough]];
    case Op::Divide: return constant == 1 ? a : Val();
    case Op::Remainder: return constant == 1 ? b.builder().integer(b.type(), 0) : Val();
    case Op::And:
      if (constant == 0) return b;
      return is_all_ones() ? a : Val();
    case Op::Or:
      if (constant == 0) return a;
      return is_all_ones() ? b : Val();
    default: return {};
  }
}

// Keeps an index in the form variable + constant, so that the accesses of an unrolled loop share one address
// computation. Empty if the operation has that form already.
Val move_constant_outward(Op op, Val a, Val b) {
  if (op != Op::Add && op != Op::Subtract && op != Op::Multiply) return {};
  Builder& builder = a.builder();
  const OffsetIndex left = split_constant(a);
  const OffsetIndex right = split_constant(b);
  if (!left.variable) return {};
  const Val left_constant = builder.index(left.constant);
  const Val right_constant = builder.index(right.constant);

  if (!right.variable) {
    if (op == Op::Subtract) return a + -b;
    if (left.constant == 0) return {};
    return op == Op::Add ? left.variable + (left_constant + b) : left.variable * b + left_constant * b;
  }
  if (op == Op::Multiply || (left.constant == 0 && right.constant == 0)) return {};
  return op == Op::Add ? (left.variable + right.variable) + (left_constant + right_constant)
                       : (left.variable - right.variable) + (left_constant - right_constant);
}

Val binary(Op op, Val a, Val b, Domain domain, const char* operation) {
  const Type type = unify(a, b, operation);
  checked_type(a, domain, operation);
  const Type result = is_comparison(op) ? type.with_element(DType::Bool) : type;
  if (is_float(type.element)) return emit(op, result, {a, b});

  if (op == Op::Subtract && a.id() == b.id()) return a.builder().integer(type, 0);
  if (commutes(op) && constant_of(a)) std::swap(a, b);
  const std::optional<int64_t> left = constant_of(a);
  const std::optional<int64_t> right = constant_of(b);
  if (left && right) {
    const auto folded = is_signed_integer(type.element) ? fold_constants<int64_t>(op, *left, *right)
                                                        : fold_constants<uint64_t>(op, *left, *right);
    if (folded) return a.builder().integer(result, static_cast<int64_t>(*folded));
  }
  if (const Val trivial = right ? fold_identity(op, a, b, *right) : Val()) return trivial;
  if (const Val moved = type == kIndex ? move_constant_outward(op, a, b) : Val()) return moved;
  return emit(op, result, {a, b});
}

Val float_unary(Op op, Val a, const char* operation) {
  return emit(op, checked_type(a, is_float, operation), {a});
}

Val rounding(Op op, Val a, const char* operation) {
  const Type type = checked_type(a, is_number, operation);
  return is_float(type.element) ? emit(op, type, {a}) : a;
}

void check_lane(Val lane, int lanes) {
  check_operand(lane.type() == kIndex, "a lane number", lane.type());
  const int64_t number = constant_of(lane).value_or(0);
  ensure(number >= 0 && number < lanes, "a kernel uses lane {} of {}", number, lanes);
}

}  // namespace

OffsetIndex split_constant(Val index) {
  if (const std::optional<int64_t> constant = constant_of(index)) return {{}, *constant};
  if (maker_of(index) == Op::Add) {
    if (const auto constant = constant_of(operand_of(index, 1))) return {operand_of(index, 0), *constant};
  }
  return {index, 0};
}

Val operator+(Val a, Val b) { return binary(Op::Add, a, b, is_number, "+"); }
Val operator-(Val a, Val b) { return binary(Op::Subtract, a, b, is_number, "-"); }
Val operator*(Val a, Val b) { return binary(Op::Multiply, a, b, is_number, "*"); }
Val operator/(Val a, Val b) { return binary(Op::Divide, a, b, is_number, "/"); }
Val operator%(Val a, Val b) { return binary(Op::Remainder, a, b, is_integer, "%"); }
Val operator&(Val a, Val b) { return binary(Op::And, a, b, is_bits, "&"); }
Val operator|(Val a, Val b) { return binary(Op::Or, a, b, is_bits, "|"); }
Val operator^(Val a, Val b) { return binary(Op::Xor, a, b, is_bits, "^"); }
Val operator<<(Val a, Val b) { return binary(Op::ShiftLeft, a, b, is_integer, "<<"); }
Val operator>>(Val a, Val b) { return binary(Op::ShiftRight, a, b, is_integer, ">>"); }
Val equal(Val a, Val b) { return binary(Op::Equal, a, b, is_anything, "equal"); }
Val not_equal(Val a, Val b) { return binary(Op::NotEqual, a, b, is_anything, "not_equal"); }
Val less(Val a, Val b) { return binary(Op::Less, a, b, is_anything, "less"); }
Val less_equal(Val a, Val b) { return binary(Op::LessEqual, a, b, is_anything, "less_equal"); }

Val operator-(Val a) {
  const Type type = checked_type(a, is_number, "-");
  return is_float(type.element) ? emit(Op::Negate, type, {a}) : a.builder().integer(type, 0) - a;
}

Val operator~(Val a) {
  const Type type = checked_type(a, is_bits, "~");
  return a ^ a.builder().integer(type, -1);
}

Val select(Val condition, Val if_true, Val if_false) {
  const int lanes = checked_type(condition, is_bool, "select").lanes;
  if (lanes > 1) if_true = splat(if_true, lanes);
  const Type type = unify(if_true, if_false, "select");
  if (const auto constant = constant_of(condition)) return *constant != 0 ? if_true : if_false;
  if (if_true.id() == if_false.id()) return if_true;
  return emit(Op::Select, type, {condition, if_true, if_false});
}

Val multiply_add(Val a, Val b, Val c) {
  if (!is_float(a.type().element)) return a * b + c;
  unify(a, b, "multiply_add");
  const Type type = unify(a, c, "multiply_add");
  return emit(Op::MultiplyAdd, type, {a, splat(b, type.lanes), c});
}

Val abs(Val a) {
  const Type type = checked_type(a, is_number, "abs");
  if (is_float(type.element)) return emit(Op::Abs, type, {a});
  return is_signed_integer(type.element) ? select(less(a, a.builder().integer(type, 0)), -a, a) : a;
}

Val sqrt(Val a) { return float_unary(Op::Sqrt, a, "sqrt"); }
Val floor(Val a) { return rounding(Op::Floor, a, "floor"); }
Val ceil(Val a) { return rounding(Op::Ceil, a, "ceil"); }
Val round_even(Val a) { return rounding(Op::RoundEven, a, "round_even"); }

Val convert(Val a, DType element) {
  const Type from = checked_type(a, is_anything, "convert");
  const Type to = from.with_element(element);
  check_type(to);
  if (from == to) return a;
  Builder& builder = a.builder();
  if (element == DType::Bool) return not_equal(a, builder.integer(from, 0));
  const std::optional<int64_t> integer = constant_of(a);
  if (integer && (from.element != DType::UInt64 || *integer >= 0 || !is_float(element))) {
    return builder.integer(to, *integer);
  }
  const std::optional<double> real = builder.real_constant(a);
  if (real && is_float(element)) return builder.real(to, *real);
  return emit(Op::Convert, to, {a});
}

Val bitcast(Val a, Type type) {
  const Type from = a.type();
  if (from == type) return a;
  check_type(type);
  const auto bytes = [](Type t) { return t.element == DType::Bool ? 0 : t.lanes * dtype_bytes(t.element); };
  if (bytes(from) != bytes(type) || bytes(from) == 0) {
    throw InternalError(text("a kernel casts the bits of {} to {}", type_text(from), type_text(type)));
  }
  return emit(Op::Bitcast, type, {a});
}

Val splat(Val a, int lanes) {
  const Type from = a.type();
  if (from.lanes == lanes) return a;
  const Type to = from.with_lanes(lanes);
  check_type(to);
  if (from.lanes != 1 || from.pointer) {
    throw InternalError(text("a kernel splats {} to {} lanes", type_text(from), lanes));
  }
  Builder::State& state = a.builder().state();
  if (maker_of(a) == Op::Constant) return state.emit(Op::Constant, to, {}, state.definition(a).immediate);
  return emit(Op::Splat, to, {a});
}

Val extract(Val vector, Val lane) {
  const Type type = checked_type(vector, is_anything, "extract");
  check_lane(lane, type.lanes);
  if (type.lanes == 1) return vector;
  Builder::State& state = vector.builder().state();
  switch (maker_of(vector)) {
    case Op::Constant:
      return state.emit(Op::Constant, type.with_lanes(1), {}, state.definition(vector).immediate);
    case Op::Splat: return operand_of(vector, 0);
    case Op::LaneNumbers: return convert(lane, type.element);
    default: return emit(Op::Extract, type.with_lanes(1), {vector, lane});
  }
}

Val insert(Val vector, Val lane, Val element) {
  const Type type = checked_type(vector, is_anything, "insert");
  check_lane(lane, type.lanes);
  check_operand(element.type() == type.with_lanes(1), "insert", element.type());
  return type.lanes == 1 ? element : emit(Op::Insert, type, {vector, lane, element});
}

Val shuffle(Val a, Val b, std::span<const int> picks) {
  const int lanes = unify(a, b, "shuffle").lanes;
  const Type result = checked_type(a, is_anything, "shuffle").with_lanes(static_cast<int>(picks.size()));
  check_type(result);
  for (const int pick : picks)
    ensure(pick >= 0 && pick < 2 * lanes, "a kernel picks lane {} of {}", pick, 2 * lanes);
  Builder& builder = a.builder();
  if (result.lanes == 1) return extract(picks[0] < lanes ? a : b, builder.index(picks[0] % lanes));
  if (lanes == 1) {
    const Val pair = insert(splat(a, 2), builder.index(1), b);
    return shuffle(pair, pair, picks);
  }
  return builder.state().emit(Op::Shuffle, result, {a, b}, 0, {picks.begin(), picks.end()});
}

Val any(Val mask) {
  const Type type = checked_type(mask, is_bool, "any");
  const bool lanes_alike = type.lanes == 1 || maker_of(mask) == Op::Constant || maker_of(mask) == Op::Splat;
  return lanes_alike ? extract(mask, mask.builder().index(0)) : emit(Op::Any, type.with_lanes(1), {mask});
}

}  // namespace castiron::kernel
