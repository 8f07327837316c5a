#include "runtime/input_binder.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <string_view>

#include "format/kernel_abi.h"
#include "runtime/input_errors.h"

namespace castiron::runtime {
namespace {

// Stands in for the elements of an empty input.
alignas(format::kBufferAlignment) constexpr std::byte kNoElements = {};

[[noreturn]] void refuse(const castiron_input& input, std::string_view predicate) {
  throw Error(ErrorKind::InvalidArgument, text("input {} {}", in_quotes(input.name), predicate));
}

}  // namespace

InputBinder::InputBinder(const Engine& engine, const LoadedVariant& loaded)
    : engine_(engine),
      loaded_(loaded),
      shapes_(engine.inputs().size()),
      data_(engine.inputs().size()),
      aligned_copies_(engine.inputs().size()) {
  for (const castiron_tensor_spec& spec : engine.inputs()) {
    element_bytes_.push_back(dtype_bytes(static_cast<DType>(spec.dtype)));
  }
}

void InputBinder::bind(std::span<const castiron_input> inputs) {
  std::ranges::fill(data_, nullptr);
  for (size_t i = 0; i < inputs.size(); ++i) bind_given(find(inputs[i].name, i), inputs[i]);
  if (inputs.size() < data_.size()) bind_defaults();
}

// Callers mostly keep the model's order, so the search starts at the input's own position.
size_t InputBinder::find(const char* name, size_t position) const {
  if (name == nullptr)
    throw Error(ErrorKind::InvalidArgument, text("the name of input {} is NULL", position));
  const std::vector<castiron_tensor_spec>& specs = engine_.inputs();
  if (position < specs.size() && std::strcmp(specs[position].name, name) == 0) return position;
  for (size_t index = 0; index < specs.size(); ++index) {
    if (std::strcmp(specs[index].name, name) == 0) return index;
  }
  throw unknown_input(engine_, name);
}

void InputBinder::bind_given(size_t index, const castiron_input& input) {
  const castiron_tensor_spec& spec = engine_.inputs()[index];
  if (data_[index] != nullptr) refuse(input, "is given twice");
  if (input.extension != nullptr) refuse(input, "has an extension, which must be NULL");
  if (input.shape == nullptr && input.rank > 0)
    refuse(input, text("has rank {}, but its shape is NULL", input.rank));
  const std::span<const int64_t> shape(input.shape, input.rank);
  if (std::ranges::any_of(shape, [](int64_t size) { return size < 0; })) {
    refuse(input, text("has a negative size in its shape {}", list_text(shape)));
  }
  if (input.dtype != spec.dtype) throw wrong_dtype(spec, input.dtype);
  if (!shape_fits(spec, shape)) throw wrong_shape(spec, shape);
  shapes_[index].assign(shape.begin(), shape.end());

  const int64_t bytes = tensor_bytes(shape, static_cast<int64_t>(element_bytes_[index]));
  const auto* data = bytes == 0 ? &kNoElements : static_cast<const std::byte*>(input.data);
  if (data == nullptr) refuse(input, text("has shape {}, but its data is NULL", list_text(shape)));
  if ((reinterpret_cast<uintptr_t>(data) & (element_bytes_[index] - 1)) != 0) {
    aligned_copies_[index].assign(data, data + bytes);
    data = aligned_copies_[index].data();
  }
  data_[index] = data;
}

void InputBinder::bind_defaults() {
  const format::Engine& metadata = engine_.reader().metadata();
  std::vector<const castiron_tensor_spec*> missing;
  for (uint32_t index = 0; index < data_.size(); ++index) {
    if (data_[index] != nullptr) continue;
    const int32_t weight = metadata.inputs()->Get(index)->default_weight();
    if (weight < 0) {
      missing.push_back(&engine_.inputs()[index]);
      continue;
    }
    const auto& shape = *metadata.weights()->Get(weight)->shape();
    shapes_[index].assign(shape.begin(), shape.end());
    data_[index] = loaded_.input_defaults[index].data();
  }
  if (!missing.empty()) throw missing_inputs(missing);
}

void InputBinder::check_agreement() const {
  std::map<std::string_view, GivenAxis> first_uses;
  for (size_t index = 0; index < shapes_.size(); ++index) {
    const castiron_tensor_spec& spec = engine_.inputs()[index];
    for (size_t axis = 0; axis < spec.rank; ++axis) {
      if (*spec.axis_names[axis] == '\0') continue;
      const GivenAxis given = {&spec, shapes_[index], axis};
      const GivenAxis& first = first_uses.try_emplace(spec.axis_names[axis], given).first->second;
      if (first.shape[first.axis] != given.shape[axis]) throw disagreement(first, given);
    }
  }
}

}  // namespace castiron::runtime
