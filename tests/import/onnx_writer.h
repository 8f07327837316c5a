// Writes small ONNX files for tests. A message is its bytes, and joining two messages merges them.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "compiler/import/import.h"
#include "support/tensor.h"

namespace castiron::testing {

using Names = std::vector<std::string>;

std::string field(uint32_t number, int64_t value);
std::string field(uint32_t number, const std::string& bytes);

// Parts of a TensorProto.
std::string tensor_header(const std::string& name, DType dtype, const std::vector<int64_t>& shape);
std::string raw_data(const Tensor& tensor);
std::string external_data(const std::string& location, const std::string& offset = "0");

// Parts of a NodeProto.
std::string node_name(const std::string& name);
std::string domain(const std::string& name);
std::string int_attribute(const std::string& name, int64_t value);
std::string ints_attribute(const std::string& name, const std::vector<int64_t>& values);
std::string string_attribute(const std::string& name, const std::string& value);
std::string graph_attribute(const std::string& name, const std::string& graph);

// Parts of a GraphProto.
std::string node(const std::string& op, const Names& inputs, const Names& outputs,
                 const std::string& rest = {});
std::string initializer(const std::string& tensor);
std::string initializer(const std::string& name, const Tensor& tensor);
std::string input(const std::string& name, const std::vector<AxisSpec>& shape, DType dtype = DType::Float32);
std::string output(const std::string& name);

std::string model(const std::string& graph, int64_t opset = 18, const std::string& producer = "test");

// It views `bytes`.
ModelSource in_memory(const std::string& bytes);

// The text of the Error that `action` throws, with its hint.
std::string error_of(const std::function<void()>& action);
std::string import_error(const std::string& bytes, const std::vector<ShapeOverride>& shapes = {});

// The first output, from the reference interpreter.
Tensor run(const ModelSource& source, const std::vector<NamedTensor>& inputs = {},
           const std::vector<ShapeOverride>& shapes = {});

}  // namespace castiron::testing
