#include "compiler/graph/builder.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "compiler/graph/print.h"
#include "compiler/graph/requirements.h"
#include "compiler/graph/shape_arithmetic.h"
#include "compiler/graph/type_rules.h"

namespace castiron::graph {
namespace {

// An axis that is out of range stays as it was given, for the type rules to report.
int from_front(int axis, int rank) { return axis < 0 && axis >= -rank ? axis + rank : axis; }

Shape with_rank(Shape shape, size_t rank) {
  if (rank > shape.size()) shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

Shape batch_axes(Value matrix) { return {matrix.shape().begin(), matrix.shape().end() - 2}; }

Shape matrices(Shape batch, const Dim& rows, const Dim& columns) {
  batch.insert(batch.end(), {rows, columns});
  return batch;
}

// Of two sizes that must be equal, the one that tells the back end more.
const Dim& more_specific(const Dim& a, const Dim& b) { return !a.is_constant() && b.is_constant() ? b : a; }

bool changes_nothing(const Node& node) {
  if (node.operands.empty() || node.operands.front().type() != node.results.front()) return false;
  if (const auto* transpose = std::get_if<Transpose>(&node.op))
    return std::ranges::is_sorted(transpose->order);
  if (const auto* slice = std::get_if<Slice>(&node.op)) {
    // A range that keeps every element can only be the whole axis, forwards or backwards.
    return std::ranges::all_of(slice->step, [](int64_t step) { return step > 0; });
  }
  return is_any_of<Cast, Reshape, Broadcast, Pad, Concat, Reduce>(node.op);
}

// The least shape that the stored operands of an elementwise node broadcast to, if all are constants.
std::optional<Shape> stored_shape(const Node& node) {
  Shape shape(node.results.front().shape.size(), 1);
  for (const Value& operand : node.operands) {
    const Tensor* tensor = stored_constant(operand);
    if (tensor == nullptr) return std::nullopt;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t size = tensor->shape()[axis];
      if (size == 1) continue;
      if (shape[axis] != 1 && shape[axis] != size) return std::nullopt;
      shape[axis] = size;
    }
  }
  return shape;
}

}  // namespace

struct Builder::State {
  using DimSet = std::set<Dim, Dim::Less>;

  Value add(Op op, std::vector<Value> operands, const TensorType& stated = {}) {
    for (const Value& operand : operands) ensure(bool(operand), "{} has an empty operand", op_name(op));
    TensorType type = infer_type(op, operands, stated, requirements);
    return simplify_or_append(
        {.op = std::move(op), .operands = std::move(operands), .results = {std::move(type)}});
  }

  // For the primitives that take their shape from the caller.
  Value add_shaped(Op op, std::vector<Value> operands, Shape shape) {
    return add(std::move(op), std::move(operands), {.dtype = DType::Int64, .shape = std::move(shape)});
  }

  Value constant(Tensor value) { return add(Constant{std::move(value)}, {}); }

  Value simplify_or_append(Node node) {
    node.layer = requirements.layer();
    if (changes_nothing(node)) return node.operands.front();
    if (const Value value = view_of_constant(node)) return value;
    if (std::optional<std::vector<Dim>> elements = fold_shape_arithmetic(node, requirements)) {
      return integers(std::move(*elements), node.results.front());
    }
    if (folder && !is_any_of<Input, Constant, Sizes, Broadcast>(node.op)) {
      if (const Value value = fold_before_broadcast(node)) return value;
      if (const Value value = fold(node)) return value;
    }
    return append(std::move(node));
  }

  Value append(Node node) {
    node.id = static_cast<int>(nodes.size());
    return Value(nodes.emplace_back(std::make_unique<Node>(std::move(node))).get());
  }

  Value integers(std::vector<Dim> elements, const TensorType& type) {
    const std::optional<std::vector<int64_t>> shape = constant_shape(type.shape);
    const std::optional<std::vector<int64_t>> values = constant_shape(elements);
    if (shape && values) return constant(Tensor::from_integers(type.dtype, *shape, *values));
    const Value sizes = add_shaped(Sizes{std::move(elements)}, {}, type.shape);
    if (type.dtype == DType::Int64) return sizes;
    return append({.op = Cast{}, .operands = {sizes}, .results = {type}, .layer = requirements.layer()});
  }

  // Keeps every view of a constant that needs no new bytes as a Constant or a single Broadcast of one.
  Value view_of_constant(const Node& node) {
    if (!is_any_of<Reshape, Transpose, Slice, Broadcast>(node.op)) return {};
    const Value x = node.operands.front();
    const Shape& shape = node.results.front().shape;
    const Tensor* tensor = stored_constant(x);
    if (tensor == nullptr) return {};
    const bool is_broadcast = x.as<Broadcast>() != nullptr;
    if (is_any_of<Broadcast>(node.op))
      return is_broadcast ? add_shaped(Broadcast{}, {x.operand(0)}, shape) : Value();
    const std::optional<std::vector<int64_t>> sizes = constant_shape(shape);
    if (is_any_of<Reshape>(node.op) && !is_broadcast && sizes) return constant(tensor->reshaped(*sizes));
    if (tensor->size() != 1) return {};
    return add_shaped(Broadcast{}, {constant(tensor->reshaped(std::vector<int64_t>(shape.size(), 1)))},
                      shape);
  }

  Value fold_before_broadcast(const Node& node) {
    if (!is_elementwise(node.op)) return {};
    const TensorType& type = node.results.front();
    const std::optional<Shape> shape = stored_shape(node);
    if (!shape || *shape == type.shape) return {};
    std::vector<Value> operands;
    for (const Value& operand : node.operands) {
      const Value stored = operand.as<Broadcast>() != nullptr ? operand.operand(0) : operand;
      operands.push_back(add_shaped(Broadcast{}, {stored}, *shape));
    }
    return add_shaped(Broadcast{}, {add(node.op, std::move(operands), type)}, type.shape);
  }

  Value fold(const Node& node) {
    const auto is_cheap = [](Value operand) {
      return operand.as<Broadcast>() == nullptr || is_small(operand.shape());
    };
    if (!is_small(node.results.front().shape) || !std::ranges::all_of(node.operands, is_cheap)) return {};
    std::optional<Tensor> value = evaluate_constant(node, node.operands, folder);
    return value ? constant(std::move(*value)) : Value();
  }

  // `x` under a shape that must equal its own.
  Value coerce(Value x, const Shape& shape, const Message& message) {
    for (int axis = 0; axis < x.rank(); ++axis) requirements.require_equal(x.dim(axis), shape[axis], message);
    Node node = {.op = Reshape{}, .operands = {x}, .results = {{x.dtype(), shape}}};
    return simplify_or_append(std::move(node));
  }

  Dim broadcast_size(const Dim& a, const Dim& b) {
    if (a == b || b == 1) return a;
    if (a == 1) return b;
    if (a.is_constant() || b.is_constant()) return more_specific(a, b);
    if (requirements.holds(a - 2)) return a;
    if (requirements.holds(b - 2)) return b;

    // Working from the original sizes keeps a chain of broadcasts from nesting ever deeper.
    DimSet sources;
    for (const Dim& size : {a, b}) {
      const auto found = broadcast_sources.find(size);
      sources.merge(found != broadcast_sources.end() ? DimSet(found->second) : DimSet{size});
    }
    Dim largest = *sources.begin();
    Dim none_is_empty = 1;
    for (const Dim& size : sources) {
      largest = max(largest, size);
      if (!requirements.holds(size - 1)) none_is_empty = min(none_is_empty, size);
    }
    Dim result = largest * none_is_empty;
    broadcast_sources.try_emplace(result, std::move(sources));
    return result;
  }

  ConstantFolder folder;
  Requirements requirements;
  std::vector<std::unique_ptr<Node>> nodes;
  Graph graph;  // all but its nodes and checks
  std::set<std::string> input_names;
  // For a size that came of broadcasting free sizes, those sizes.
  std::map<Dim, DimSet, Dim::Less> broadcast_sources;
};

Builder::Builder() : state_(std::make_unique<State>()) {}
Builder::Builder(ConstantFolder folder) : Builder() { state_->folder = std::move(folder); }
Builder::~Builder() = default;

void Builder::set_layer(std::string name) { state_->requirements.set_layer(std::move(name)); }
const std::string& Builder::layer() const { return state_->requirements.layer(); }

Error Builder::error(ErrorKind kind, const std::string& message, std::string hint) const {
  return {kind, in_layer(layer(), message), std::move(hint)};
}

void Builder::require(const Dim& condition, std::string_view message, const std::vector<Dim>& values) {
  state_->requirements.require(condition, Message::from_values(message, values));
}

void Builder::require_equal(const Dim& a, const Dim& b, std::string_view message,
                            const std::vector<Dim>& values) {
  state_->requirements.require_equal(a, b, Message::from_values(message, values));
}

void Builder::add_check(Check check) { state_->requirements.add_check(std::move(check)); }

Value Builder::input(std::string name, const TensorType& type, std::optional<Tensor> default_value) {
  const Requirements& requirements = state_->requirements;
  requirements.expect(state_->input_names.insert(name).second, "two inputs are named {}", in_quotes(name));
  if (default_value) {
    const TensorType given = {default_value->dtype(), to_shape(default_value->shape())};
    const auto admits = [](const Dim& size, const Dim& actual) {
      return !size.is_constant() || size == actual;
    };
    requirements.expect(given.dtype == type.dtype && std::ranges::equal(type.shape, given.shape, admits),
                        "input {} is {}, but its default value is {}", in_quotes(name), type_text(type),
                        type_text(given));
  }
  std::vector<GraphInput>& inputs = state_->graph.inputs;
  const Value value = state_->add(Input{static_cast<int>(inputs.size())}, {}, type);
  inputs.push_back({std::move(name), value, std::move(default_value)});
  return value;
}

void Builder::output(std::string name, Value value) {
  ensure(bool(value), "output {} is empty", in_quotes(name));
  state_->graph.outputs.push_back({std::move(name), value});
}

void Builder::freeze_input(std::string name) { state_->graph.frozen_inputs.push_back(std::move(name)); }

Graph Builder::finish() {
  const std::unique_ptr<State> state = std::exchange(state_, std::make_unique<State>());
  state_->folder = state->folder;
  Graph graph = std::move(state->graph);
  graph.checks = state->requirements.take_checks();

  std::vector<bool> needed(state->nodes.size());
  for (const GraphInput& input : graph.inputs) needed[input.value.node().id] = true;
  for (const GraphOutput& output : graph.outputs) needed[output.value.node().id] = true;
  for (size_t id = needed.size(); id-- > 0;) {
    if (!needed[id]) continue;
    for (const Value& operand : state->nodes[id]->operands) needed[operand.node().id] = true;
  }
  for (std::unique_ptr<Node>& node : state->nodes) {
    if (!needed[node->id]) continue;
    node->id = static_cast<int>(graph.nodes.size());
    graph.nodes.push_back(std::move(node));
  }
  return graph;
}

Value Builder::constant(Tensor value) { return state_->constant(std::move(value)); }

Value Builder::scalar(DType dtype, double value) {
  return constant(Tensor::from_doubles(dtype, {}, {&value, 1}));
}

Value Builder::sizes(std::vector<Dim> elements, const std::vector<int64_t>& shape) {
  return state_->integers(std::move(elements), {DType::Int64, to_shape(shape)});
}

Value Builder::iota(Shape shape, int axis) {
  const Iota op = {from_front(axis, static_cast<int>(shape.size()))};
  return state_->add_shaped(op, {}, std::move(shape));
}

Value Builder::unary(UnaryOp op, Value x) { return state_->add(Unary{op}, {x}); }

Value Builder::binary(BinaryOp op, Value a, Value b) {
  const Shape shape = broadcast_shape(a.shape(), b.shape());
  return state_->add(Binary{op}, {broadcast(a, shape), broadcast(b, shape)});
}

Value Builder::select(Value condition, Value if_true, Value if_false) {
  const Shape shape = broadcast_shape(condition.shape(), broadcast_shape(if_true.shape(), if_false.shape()));
  return state_->add(Select{},
                     {broadcast(condition, shape), broadcast(if_true, shape), broadcast(if_false, shape)});
}

Value Builder::cast(Value x, DType dtype) { return state_->add(Cast{}, {x}, {.dtype = dtype}); }

Value Builder::reshape(Value x, Shape shape) {
  return x.shape() == shape ? x : state_->add_shaped(Reshape{}, {x}, std::move(shape));
}

Value Builder::transpose(Value x, std::vector<int> order) {
  for (int& axis : order) axis = from_front(axis, x.rank());
  return state_->add(Transpose{std::move(order)}, {x});
}

Value Builder::broadcast(Value x, Shape shape) {
  x = reshape(x, with_rank(x.shape(), shape.size()));
  return x.shape() == shape ? x : state_->add_shaped(Broadcast{}, {x}, std::move(shape));
}

Shape Builder::broadcast_shape(const Shape& a, const Shape& b) {
  if (a == b) return a;
  const Shape left = with_rank(a, b.size());
  const Shape right = with_rank(b, a.size());
  const Message message("shapes {} and {} cannot be broadcast together", a, b);
  Shape shape;
  for (size_t axis = 0; axis < left.size(); ++axis) {
    shape.push_back(state_->broadcast_size(left[axis], right[axis]));
    state_->requirements.require_broadcastable(left[axis], shape.back(), message);
    state_->requirements.require_broadcastable(right[axis], shape.back(), message);
    state_->requirements.assume(shape.back());
  }
  return shape;
}

Value Builder::slice(Value x, std::vector<Dim> start, std::vector<int64_t> step, Shape shape) {
  return state_->add_shaped(Slice{std::move(start), std::move(step)}, {x}, std::move(shape));
}

Value Builder::pad(Value x, PadMode mode, std::vector<Dim> before, std::vector<Dim> after, Value fill) {
  std::vector<Value> operands = {x};
  if (fill) operands.push_back(product(fill.shape()) == 1 ? reshape(fill, {}) : fill);
  return state_->add(Pad{mode, std::move(before), std::move(after)}, std::move(operands));
}

Value Builder::concat(std::vector<Value> parts, int axis) {
  const int rank = parts.empty() ? 0 : parts.front().rank();
  axis = from_front(axis, rank);
  if (axis >= 0 && axis < rank &&
      std::ranges::all_of(parts, [&](Value part) { return part.rank() == rank; })) {
    Shape shape = parts.front().shape();
    for (const Value& part : parts) std::ranges::transform(shape, part.shape(), shape.begin(), more_specific);
    const Shape common = shape;
    for (Value& part : parts) {
      shape[axis] = part.dim(axis);
      part = state_->coerce(part, shape,
                            Message("cannot join shapes {} and {} along axis {}: the other sizes differ",
                                    common, part.shape(), axis));
    }
  }
  return state_->add(Concat{axis}, std::move(parts));
}

Value Builder::gather(Value data, Value indices, int axis) {
  return state_->add(Gather{from_front(axis, data.rank())}, {data, indices});
}

Value Builder::reduce(ReduceOp op, Value x, std::vector<int> axes) {
  for (int& axis : axes) axis = from_front(axis, x.rank());
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return state_->add(Reduce{op, std::move(axes)}, {x});
}

Value Builder::window_reduce(ReduceOp op, Value x, Window window) {
  return state_->add(WindowReduce{op, std::move(window)}, {x});
}

Value Builder::matmul(Value a, Value b) {
  if (a.rank() >= 2 && b.rank() >= 2) {
    const Message message("cannot multiply matrices of shapes {} and {}: the inner sizes differ", a.shape(),
                          b.shape());
    const Dim inner = more_specific(a.dim(-1), b.dim(-2));
    a = state_->coerce(a, matrices(batch_axes(a), a.dim(-2), inner), message);
    b = state_->coerce(b, matrices(batch_axes(b), inner, b.dim(-1)), message);

    const Shape batch = broadcast_shape(batch_axes(a), batch_axes(b));
    a = broadcast(a, matrices(batch, a.dim(-2), inner));
    b = product(batch_axes(b)) == 1 ? reshape(b, {inner, b.dim(-1)})
                                    : broadcast(b, matrices(batch, inner, b.dim(-1)));
  }
  return state_->add(MatMul{}, {a, b});
}

Value Builder::conv(Value x, Value weights, Window window, int64_t groups) {
  if (x.rank() == weights.rank() && x.shape().size() == window.size() + 2 && groups > 0) {
    Shape weights_shape = weights.shape();
    for (size_t axis = 0; axis < window.size(); ++axis) weights_shape[axis + 2] = window[axis].size;
    weights_shape[1] = more_specific(weights.dim(1), floor_div(x.dim(1), groups));
    if (!constant_shape(weights_shape)) {
      throw error(ErrorKind::Unsupported,
                  text("a convolution needs fixed channel counts, but its weights have shape {}",
                       shape_text(weights.shape())),
                  "give the model's inputs fixed shapes");
    }
    Shape x_shape = x.shape();
    x_shape[1] = weights_shape[1] * groups;
    x = state_->coerce(x, x_shape,
                       Message("its input of shape {} has {} channels, but its weights of shape {} take {}",
                               x.shape(), x.dim(1), weights.shape(), x_shape[1]));
    weights = state_->coerce(weights, weights_shape,
                             Message("its weights have shape {}, but its window and input call for {}",
                                     weights.shape(), weights_shape));
  }
  return state_->add(Conv{std::move(window), groups}, {x, weights});
}

Value Builder::copy(const Node& node, std::vector<Value> operands) {
  ensure(!is_any_of<Input>(node.op) &&
             std::ranges::equal(operands, node.operands, {}, &Value::type, &Value::type),
         "cannot copy {} onto these operands", op_name(node.op));
  for (const Dim& size : node.results.front().shape) state_->requirements.assume(size);
  return state_->simplify_or_append(
      {.op = node.op, .operands = std::move(operands), .results = node.results});
}

}  // namespace castiron::graph
