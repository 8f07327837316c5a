#include "compiler/import/onnx/ports.h"

#include <algorithm>
#include <set>

#include "compiler/import/onnx/element_types.h"
#include "compiler/import/onnx/wiring.h"

namespace castiron::onnx {
namespace {

using graph::Part;
using ops::Expr;

void require_supported(const Port& port, const std::string& subject) {
  if (port.other_type.empty()) return;
  throw Error(ErrorKind::Unsupported,
              text("{} has type {}, which is not supported", subject, port.other_type),
              "export the model so that it takes and gives tensors, or sequences of them");
}

bool fits(const Tensor& tensor, const Shape& shape) {
  return std::ranges::equal(shape, tensor.shape(), [](const Dim& size, int64_t actual) {
    return !size.is_constant() || size == Dim(actual);
  });
}

bool is_overridden(const Port& port, const std::vector<ShapeOverride>& overrides) {
  return std::ranges::find(overrides, port.name, &ShapeOverride::input) != overrides.end();
}

// A symbol that no other input has.
Dim own_size(const Port& port, std::string_view stem) { return Dim::symbol(text("{}({})", stem, port.name)); }

ops::Sequence sequence_input(graph::Builder& builder, const Port& port, DType dtype, const Shape* shape) {
  const std::string name(port.name);
  const Expr elements(builder,
                      builder.input(name, {dtype, {own_size(port, "elements")}}, {}, Part::Elements));
  const Shape rows = {own_size(port, "length"), 1 + graph::kMaxSequenceRank};
  const Expr shapes(builder, builder.input(name, {DType::Int64, rows}, {}, Part::Shapes));
  ops::Pattern pattern;
  if (shape != nullptr) {
    // A free axis may differ from tensor to tensor.
    ops::Pattern::Sizes& sizes = pattern.sizes.emplace();
    for (const Dim& size : *shape) sizes.push_back(size.is_constant() ? std::optional(size) : std::nullopt);
    ops::require_pattern(shapes, sizes, text("input {}", in_quotes(name)));
  }
  return {elements, shapes, pattern};
}

Expr tensor_input(Scope& scope, const Port& port, DType dtype, Shape shape) {
  std::optional<Tensor> default_value;
  if (scope.has_initializer(port.name)) default_value = scope.load_initializer(port.name);
  if (default_value && !fits(*default_value, shape)) default_value.reset();
  // The free sizes of an empty optional are 0, whatever those of the other inputs are.
  for (Dim& size : shape) {
    if (port.is_optional && !size.is_constant()) size = own_size(port, size.as_atom()->name);
  }
  graph::Builder& builder = scope.translation().builder;
  return {builder, builder.input(std::string(port.name), {dtype, shape}, std::move(default_value))};
}

ops::Object input(Scope& scope, const Port& port, const Shape* shape) {
  graph::Builder& builder = scope.translation().builder;
  const DType dtype = supported_dtype(port.element_type, text("input {}", in_quotes(port.name)));
  graph::Value presence;
  if (port.is_optional)
    presence = builder.input(std::string(port.name), {DType::Bool, {}}, {}, Part::Presence);
  const ops::Object content = port.is_sequence ? ops::Object(sequence_input(builder, port, dtype, shape))
                                               : ops::Object(tensor_input(scope, port, dtype, *shape));
  return presence ? content.present_if({builder, presence}) : content;
}

// What stands in an optional of the port's type that is always empty.
ops::Object placeholder(graph::Builder& builder, const Port& port, const std::string& subject) {
  const DType dtype = supported_dtype(port.element_type, subject);
  if (port.is_sequence) return ops::Sequence(builder, dtype);
  return Expr(builder,
              builder.constant(Tensor(dtype, std::vector<int64_t>(port.shape ? port.shape->size() : 0))));
}

// Its declared shape is not held against the graph: that goes stale whenever an input's is changed.
void add_output(graph::Builder& builder, const Port& port, ops::Object value) {
  const std::string name(port.name);
  const std::string subject = text("output {}", in_quotes(name));
  require_supported(port, subject);
  const bool is_declared = port.element_type != 0;
  if (is_declared ? port.is_optional : value.is_optional()) {
    builder.output(name, value.presence(builder), Part::Presence);
  } else {
    value = value.unwrapped(subject);
  }
  if (value.tensor() == nullptr && value.sequence() == nullptr) value = placeholder(builder, port, subject);

  const ops::Sequence* sequence = value.sequence();
  const DType dtype = sequence != nullptr ? sequence->dtype() : value.tensor()->dtype();
  if (is_declared &&
      (supported_dtype(port.element_type, subject) != dtype || port.is_sequence != (sequence != nullptr))) {
    throw inconsistent(text("{} is declared as {}, but its layer gives {}{}", subject, type_name(port),
                            sequence != nullptr ? "a sequence of " : "", dtype_name(dtype)));
  }
  if (sequence == nullptr) return builder.output(name, *value.tensor());
  builder.output(name, sequence->elements(), Part::Elements);
  builder.output(name, sequence->shapes(), Part::Shapes);
}

}  // namespace

std::vector<DeclaredInput> declared_inputs(const Graph& graph, const std::vector<ShapeOverride>& overrides) {
  std::set<std::string_view> initialized;
  for (const StoredTensor& tensor : graph.initializers) initialized.insert(tensor.name);
  std::vector<DeclaredInput> declared;
  for (const Port& port : graph.inputs) {
    const bool is_settled =
        initialized.contains(port.name) || (port.is_sequence && !port.shape && port.other_type.empty());
    if (is_settled && !is_overridden(port, overrides)) continue;
    if (port.name.empty()) throw inconsistent("an input of the model has no name");
    require_supported(port, text("input {}", in_quotes(port.name)));
    declared.push_back({std::string(port.name), port.shape});
  }
  return declared;
}

void add_inputs(Scope& scope, const std::vector<ShapeOverride>& overrides) {
  const Graph& graph = scope.translation().model.graph;
  const std::vector<DeclaredInput> declared = declared_inputs(graph, overrides);
  const std::vector<Shape> shapes = input_shapes(declared, overrides);
  size_t next = 0;
  for (const Port& port : graph.inputs) {
    const Shape* shape =
        next < declared.size() && declared[next].name == port.name ? &shapes[next++] : nullptr;
    if (shape == nullptr && scope.has_initializer(port.name)) {
      scope.translation().builder.freeze_input(std::string(port.name));
    } else {
      scope.bind(port.name, input(scope, port, shape));
    }
  }
}

void add_outputs(graph::Builder& builder, const std::vector<Port>& ports, const ops::Objects& values) {
  std::set<std::string_view> names;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (!names.insert(ports[i].name).second) continue;
    builder.set_layer(std::string(ports[i].name));
    add_output(builder, ports[i], values[i]);
  }
}

}  // namespace castiron::onnx
