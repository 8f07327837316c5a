#include "compiler/import/onnx/translate.h"

#include <algorithm>
#include <map>
#include <set>

#include "compiler/import/input_shapes.h"
#include "compiler/import/onnx/element_types.h"
#include "compiler/import/onnx/layer.h"
#include "compiler/import/onnx/tensor_data.h"
#include "compiler/reference/reference.h"

namespace castiron::onnx {
namespace {

Error inconsistent(std::string message) {
  return {ErrorKind::InvalidModel, std::move(message),
          "check the model with onnx.checker, or export it again"};
}

// The file's order, except that a node waits for those it reads: graph editors often leave nodes unsorted.
std::vector<const Node*> in_running_order(const std::vector<Node>& nodes) {
  std::map<std::string_view, size_t> producers;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view output : nodes[i].outputs) {
      if (!output.empty()) producers.emplace(output, i);
    }
  }
  std::vector<std::vector<size_t>> readers(nodes.size());
  std::vector<size_t> awaited(nodes.size());
  std::set<size_t> ready;
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const std::string_view input : nodes[i].inputs) {
      const auto producer = producers.find(input);
      if (producer == producers.end()) continue;
      readers[producer->second].push_back(i);
      ++awaited[i];
    }
    if (awaited[i] == 0) ready.insert(i);
  }
  std::vector<const Node*> order;
  while (!ready.empty()) {
    const size_t next = ready.extract(ready.begin()).value();
    order.push_back(&nodes[next]);
    for (const size_t reader : readers[next]) {
      if (--awaited[reader] == 0) ready.insert(reader);
    }
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (awaited[i] > 0)
      throw inconsistent(text("layer {} depends on a cycle of layers", in_quotes(nodes[i].layer_name())));
  }
  return order;
}

void require_tensor(const Port& port, const std::string& subject) {
  if (port.container.empty()) return;
  throw Error(ErrorKind::Unsupported, text("{} has type {}, which is not supported", subject, port.container),
              "export the model so that it takes and gives plain tensors");
}

bool fits(const Tensor& tensor, const Shape& shape) {
  return std::ranges::equal(shape, tensor.shape(), [](const Dim& size, int64_t actual) {
    return !size.is_constant() || size == Dim(actual);
  });
}

class Translator {
 public:
  Translator(const Model& model, const SourceFile& file)
      : model_(model), tensors_(file), builder_(reference::fold) {}

  graph::Graph run(const std::vector<ShapeOverride>& shapes) {
    const Graph& graph = model_.graph;
    if (graph.outputs.empty()) throw inconsistent("the model has no outputs");
    if (graph.has_sparse_initializers) {
      throw Error(ErrorKind::Unsupported, "sparse initializers are not supported",
                  "save the model with dense weights");
    }
    for (const StoredTensor& stored : graph.initializers) {
      if (!initializers_.emplace(stored.name, &stored).second) {
        throw inconsistent(text("two initializers are named {}", in_quotes(stored.name)));
      }
    }
    add_inputs(shapes);
    for (const Node* node : in_running_order(graph.nodes)) add_layer(*node);
    add_outputs();
    return builder_.finish();
  }

 private:
  Tensor load(std::string_view name) {
    return tensors_.load(*initializers_.at(name), text("tensor {}", in_quotes(name)));
  }

  // Empty if nothing has that name. An initializer is loaded when it is first read.
  graph::Value find(std::string_view name) {
    if (const auto found = values_.find(name); found != values_.end()) return found->second;
    return initializers_.contains(name) ? values_[name] = builder_.constant(load(name)) : graph::Value();
  }

  // An input that has an initializer is a constant, unless the user gives it a shape.
  void add_inputs(const std::vector<ShapeOverride>& overrides) {
    std::vector<const Port*> ports;
    std::vector<DeclaredInput> declared;
    for (const Port& port : model_.graph.inputs) {
      if (initializers_.contains(port.name) &&
          std::ranges::find(overrides, port.name, &ShapeOverride::input) == overrides.end()) {
        builder_.freeze_input(std::string(port.name));
        continue;
      }
      if (port.name.empty()) throw inconsistent("an input of the model has no name");
      require_tensor(port, text("input {}", in_quotes(port.name)));
      ports.push_back(&port);
      declared.push_back({std::string(port.name), port.shape});
    }
    const std::vector<Shape> shapes = input_shapes(declared, overrides);
    for (size_t i = 0; i < ports.size(); ++i) {
      const std::string_view name = ports[i]->name;
      const DType dtype = supported_dtype(ports[i]->element_type, text("input {}", in_quotes(name)));
      std::optional<Tensor> default_value;
      if (initializers_.contains(name)) default_value = load(name);
      if (default_value && !fits(*default_value, shapes[i])) default_value.reset();
      values_[name] = builder_.input(std::string(name), {dtype, shapes[i]}, std::move(default_value));
    }
  }

  void add_layer(const Node& node) {
    builder_.set_layer(std::string(node.layer_name()));
    std::vector<graph::Value> inputs;
    for (const std::string_view name : node.inputs) {
      inputs.push_back(name.empty() ? graph::Value() : find(name));
      if (!name.empty() && !inputs.back()) {
        throw inconsistent(text("layer {} reads {}, which nothing in the model produces",
                                in_quotes(node.layer_name()), in_quotes(name)));
      }
    }
    const Results results = define(node, std::move(inputs));
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const std::string_view name = node.outputs[i];
      if (name.empty()) continue;
      if (initializers_.contains(name) || !values_.emplace(name, results.values[i]).second) {
        throw inconsistent(text("layer {} produces {}, but the model already has a value of that name",
                                in_quotes(node.layer_name()), in_quotes(name)));
      }
    }
  }

  // Errors from below the builder, such as a size that overflows, get the layer's name here.
  Results define(const Node& node, std::vector<graph::Value> inputs) {
    try {
      return Layer(model_, node, std::move(inputs), builder_, tensors_)
          .define(*find_operator(node, model_.opset));
    } catch (const Error& error) {
      const std::string prefix = builder_.error(error.kind(), "").message();
      if (error.kind() == ErrorKind::Internal || error.message().starts_with(prefix)) throw;
      throw builder_.error(error.kind(), error.message(), error.hint());
    }
  }

  // Their declared shapes are not held against the graph: they go stale whenever an input's is changed.
  void add_outputs() {
    std::set<std::string_view> names;
    for (const Port& port : model_.graph.outputs) {
      if (!names.insert(port.name).second) continue;
      const std::string subject = text("output {}", in_quotes(port.name));
      require_tensor(port, subject);
      builder_.set_layer(std::string(port.name));
      const graph::Value value = find(port.name);
      if (!value) throw inconsistent(text("nothing in the model produces its {}", subject));
      if (port.element_type != 0 && supported_dtype(port.element_type, subject) != value.dtype()) {
        throw inconsistent(text("{} is declared as {}, but its layer gives {}", subject,
                                element_type_name(port.element_type), dtype_name(value.dtype())));
      }
      builder_.output(std::string(port.name), value);
    }
  }

  const Model& model_;
  TensorLoader tensors_;
  graph::Builder builder_;
  std::map<std::string_view, const StoredTensor*> initializers_;
  std::map<std::string_view, graph::Value> values_;
};

}  // namespace

graph::Graph translate(const Model& model, const SourceFile& file, const std::vector<ShapeOverride>& shapes) {
  require_supported_operators(model);
  return Translator(model, file).run(shapes);
}

}  // namespace castiron::onnx
