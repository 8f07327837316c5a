#include "cli/running.h"

#include <memory>
#include <utility>

namespace castiron::cli {

runtime::Runner create_runner(const runtime::Engine& engine, const Options& options) {
  return engine.runner({.device = options.device, .threads = options.threads, .variant = options.variant});
}

std::vector<runtime::Input> lend(std::span<const NamedTensor> tensors) {
  std::vector<runtime::Input> inputs;
  for (const auto& [name, tensor] : tensors) {
    // C would stop reading at a NUL, and so use another name.
    if (name.find('\0') != std::string::npos) {
      throw Error(ErrorKind::InvalidInput, text("the model has no input {}", in_quotes(name)));
    }
    inputs.push_back(runtime::input(name.c_str(), static_cast<castiron_dtype>(tensor.dtype()), tensor.shape(),
                                    tensor.bytes().data()));
  }
  return inputs;
}

std::vector<NamedTensor> run(runtime::Runner& runner, std::span<const NamedTensor> inputs) {
  std::vector<NamedTensor> outputs;
  for (runtime::Output& result : runner.run(lend(inputs))) {
    const auto owner = std::make_shared<const runtime::Output>(std::move(result));
    outputs.push_back({std::string(owner->name()),
                       Tensor::view(static_cast<DType>(owner->dtype()),
                                    {owner->shape().begin(), owner->shape().end()}, owner->bytes(), owner)});
  }
  return outputs;
}

std::vector<AxisSpec> axes_of(const runtime::TensorSpec& spec) {
  std::vector<AxisSpec> axes;
  for (const runtime::Axis& axis : spec.shape)
    axes.push_back(axis.size < 0 ? AxisSpec(axis.name) : axis.size);
  return axes;
}

std::string shape_text(std::span<const AxisSpec> axes) {
  std::vector<std::string> parts;
  for (const AxisSpec& axis : axes) {
    const auto* name = std::get_if<std::string>(&axis);
    if (name == nullptr) {
      parts.push_back(std::to_string(std::get<int64_t>(axis)));
    } else {
      parts.push_back(name->empty() ? "?" : printable(*name));
    }
  }
  return text("[{}]", join(parts));
}

std::string type_text(const Tensor& tensor) {
  return text("{} {}", dtype_name(tensor.dtype()), list_text(tensor.shape()));
}

std::string element_text(const Tensor& tensor, int64_t index) {
  if (is_float(tensor.dtype())) return text("{:.7g}", tensor.as_double(index));
  const int64_t value = tensor.as_integer(index);
  if (tensor.dtype() == DType::Bool) return value != 0 ? "true" : "false";
  return tensor.dtype() == DType::UInt64 ? std::to_string(static_cast<uint64_t>(value))
                                         : std::to_string(value);
}

}  // namespace castiron::cli
