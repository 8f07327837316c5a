#include "import/onnx_writer.h"

#include <algorithm>
#include <protozero/pbf_writer.hpp>

#include "compiler/graph/verify.h"
#include "compiler/reference/reference.h"
#include "support/error.h"

namespace castiron::testing {
namespace {

std::string attribute(const std::string& name, int64_t type, const std::string& value) {
  return field(5, field(1, name) + value + field(20, type));
}

}  // namespace

std::string field(uint32_t number, int64_t value) {
  std::string message;
  protozero::pbf_writer(message).add_int64(number, value);
  return message;
}

std::string field(uint32_t number, const std::string& bytes) {
  std::string message;
  protozero::pbf_writer(message).add_bytes(number, bytes);
  return message;
}

std::string tensor_header(const std::string& name, DType dtype, const std::vector<int64_t>& shape) {
  std::string message;
  for (const int64_t size : shape) message += field(1, size);
  return message + field(2, static_cast<int64_t>(dtype)) + field(8, name);
}

std::string raw_data(const Tensor& tensor) {
  return field(9, std::string(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()));
}

std::string external_data(const std::string& location, const std::string& offset) {
  return field(13, field(1, "location") + field(2, location)) +
         field(13, field(1, "offset") + field(2, offset)) + field(14, 1);
}

std::string node_name(const std::string& name) { return field(3, name); }
std::string domain(const std::string& name) { return field(7, name); }

std::string int_attribute(const std::string& name, int64_t value) {
  return attribute(name, 2, field(3, value));
}

std::string ints_attribute(const std::string& name, const std::vector<int64_t>& values) {
  std::string list;
  for (const int64_t value : values) list += field(8, value);
  return attribute(name, 7, list);
}

std::string string_attribute(const std::string& name, const std::string& value) {
  return attribute(name, 3, field(4, value));
}

std::string graph_attribute(const std::string& name, const std::string& graph) {
  return attribute(name, 5, field(6, graph));
}

std::string node(const std::string& op, const Names& inputs, const Names& outputs, const std::string& rest) {
  std::string message;
  for (const std::string& name : inputs) message += field(1, name);
  for (const std::string& name : outputs) message += field(2, name);
  return field(1, message + field(4, op) + rest);
}

std::string initializer(const std::string& tensor) { return field(5, tensor); }

std::string initializer(const std::string& name, const Tensor& tensor) {
  return initializer(tensor_header(name, tensor.dtype(), tensor.shape()) + raw_data(tensor));
}

std::string input(const std::string& name, const std::vector<AxisSpec>& shape, DType dtype) {
  std::string axes;
  for (const AxisSpec& axis : shape) {
    const auto* size = std::get_if<int64_t>(&axis);
    axes += field(1, size != nullptr ? field(1, *size) : field(2, std::get<std::string>(axis)));
  }
  return field(11,
               field(1, name) + field(2, field(1, field(1, static_cast<int64_t>(dtype)) + field(2, axes))));
}

std::string output(const std::string& name) { return field(12, field(1, name)); }

std::string model(const std::string& graph, int64_t opset, const std::string& producer) {
  return field(1, 8) + field(2, producer) + field(7, graph) + field(8, field(2, opset));
}

ModelSource in_memory(const std::string& bytes) { return {.bytes = std::as_bytes(std::span(bytes))}; }

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const InternalError&) {
    throw;
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

std::string import_error(const std::string& bytes, const std::vector<ShapeOverride>& shapes) {
  return error_of([&] { import_model(in_memory(bytes), shapes); });
}

Tensor run(const ModelSource& source, const std::vector<NamedTensor>& inputs,
           const std::vector<ShapeOverride>& shapes) {
  const graph::Graph graph = import_model(source, shapes);
  graph::verify(graph);
  const Tensor result = reference::run(graph, inputs).front().tensor;
  // The result may view the model's bytes.
  Tensor copy(result.dtype(), result.shape());
  std::ranges::copy(result.bytes(), copy.mutable_bytes().begin());
  return copy;
}

}  // namespace castiron::testing
