// The errors for inputs that do not fit the model, with a guess at what was meant.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "castiron/runtime.h"
#include "runtime/engine.h"
#include "support/error.h"

namespace castiron::runtime {

// Whether the rank and the fixed sizes match.
bool shape_fits(const castiron_tensor_spec& spec, std::span<const int64_t> shape);

// What the caller gave for `spec`, or one tensor of that sequence.
struct Given {
  const castiron_tensor_spec& spec;
  std::optional<size_t> item;

  // "input 'x'", or "item 2 of input 'x'".
  std::string subject() const;
};

Error unknown_input(const Engine& engine, std::string_view name);
Error missing_inputs(std::span<const castiron_tensor_spec* const> specs);
Error wrong_kind(const Given& given, castiron_kind kind, castiron_kind wanted);
Error wrong_dtype(const Given& given, castiron_dtype dtype);
Error rank_too_high(const Given& given, size_t rank);
// A sequence has `count` tensors or elements, as `noun` says.
Error wrong_length(const castiron_tensor_spec& spec, std::string_view noun, int64_t count, int64_t wanted);
Error wrong_shape(const castiron_tensor_spec& spec, std::span<const int64_t> shape);

// One axis of a tensor that was given for `spec`.
struct GivenAxis {
  const castiron_tensor_spec* spec;
  std::span<const int64_t> shape;
  size_t axis;
};

// Two axes of the same name have different sizes.
Error disagreement(const GivenAxis& first, const GivenAxis& second);

}  // namespace castiron::runtime
