// The errors for inputs that do not fit the model, with a guess at what was meant.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "castiron/runtime.h"
#include "runtime/engine.h"
#include "support/error.h"

namespace castiron::runtime {

// Whether the rank and the fixed sizes match.
bool shape_fits(const castiron_tensor_spec& spec, std::span<const int64_t> shape);

Error unknown_input(const Engine& engine, std::string_view name);
Error missing_inputs(std::span<const castiron_tensor_spec* const> specs);
Error wrong_dtype(const castiron_tensor_spec& spec, castiron_dtype dtype);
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
