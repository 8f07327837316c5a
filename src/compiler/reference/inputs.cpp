#include "compiler/reference/inputs.h"

#include <algorithm>
#include <utility>

#include "compiler/graph/requirements.h"
#include "support/error.h"

namespace castiron::reference {
namespace {

using graph::GraphInput;

[[noreturn]] void refuse(std::string message, std::string hint = {}) {
  throw Error(ErrorKind::InvalidInput, std::move(message), std::move(hint));
}

std::string names_hint(const graph::Graph& graph) {
  std::vector<std::string> names;
  for (const GraphInput& input : graph.inputs) names.push_back(in_quotes(input.name));
  names.erase(std::unique(names.begin(), names.end()), names.end());
  return names.empty() ? "the model takes no inputs" : "the model takes " + join(names);
}

void check_names(const graph::Graph& graph, const std::vector<NamedTensor>& given) {
  for (const NamedTensor& input : given) {
    const std::string name = in_quotes(input.name);
    if (std::ranges::count(graph.frozen_inputs, input.name) > 0) {
      refuse(text("input {} was compiled in as a constant, so it cannot be given", name), names_hint(graph));
    }
    if (std::ranges::count(graph.inputs, input.name, &GraphInput::name) == 0) {
      refuse(text("the model has no input named {}", name), names_hint(graph));
    }
    if (std::ranges::count(given, input.name, &NamedTensor::name) >
        std::ranges::count(graph.inputs, input.name, &GraphInput::name)) {
      refuse(text("input {} is given more than once", name));
    }
  }
}

// `origins` names the input that gave each symbol its value.
void bind_sizes(const GraphInput& input, const Tensor& tensor, Symbols& symbols,
                std::map<std::string, std::string>& origins) {
  const Shape& shape = input.value.shape();
  const std::string mismatch = text("input {} has shape {}, but the model takes {}", in_quotes(input.name),
                                    list_text(tensor.shape()), shape_text(shape));
  if (tensor.shape().size() != shape.size()) refuse(mismatch);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = tensor.shape()[axis];
    if (shape[axis].is_constant()) {
      if (shape[axis] != size) refuse(mismatch);
      continue;
    }
    const std::string& symbol = shape[axis].as_atom()->name;
    const std::string& origin = origins.try_emplace(symbol, input.name).first->second;
    if (const int64_t bound = symbols.try_emplace(symbol, size).first->second; bound != size) {
      refuse(text("{}, and {} is {} in input {}", mismatch, in_quotes(symbol), bound, in_quotes(origin)));
    }
  }
}

}  // namespace

BoundInputs bind_inputs(const graph::Graph& graph, const std::vector<NamedTensor>& given) {
  check_names(graph, given);
  BoundInputs bound;
  std::map<std::string, std::string> origins;
  std::map<std::string, std::vector<NamedTensor>::const_iterator> unread;
  for (const GraphInput& input : graph.inputs) {
    auto& from = unread.try_emplace(input.name, given.begin()).first->second;
    const auto found = std::ranges::find(from, given.end(), input.name, &NamedTensor::name);
    from = found == given.end() ? found : found + 1;
    if (found == given.end() && !input.default_value) {
      refuse(text("input {} is missing", in_quotes(input.name)), names_hint(graph));
    }
    const Tensor& tensor = found != given.end() ? found->tensor : *input.default_value;
    if (tensor.dtype() != input.value.dtype()) {
      refuse(text("input {} is {}, but the model takes {}", in_quotes(input.name), dtype_name(tensor.dtype()),
                  dtype_name(input.value.dtype())),
             text("convert it to {}", dtype_name(input.value.dtype())));
    }
    bind_sizes(input, tensor, bound.symbols, origins);
    bound.tensors.push_back(tensor);
  }
  for (const graph::Check& check : graph.checks) {
    if (!is_testable(check, bound.symbols) || check.condition.evaluate(bound.symbols) >= 0) continue;
    std::vector<std::string> sizes;
    for (const std::string& symbol : check.condition.names()) {
      sizes.push_back(
          text("{} is {} in input {}", in_quotes(symbol), bound.symbols[symbol], in_quotes(origins[symbol])));
    }
    refuse(graph::in_layer(check.layer, graph::check_message(check, &bound.symbols)), join(sizes));
  }
  return bound;
}

}  // namespace castiron::reference
