// The values that a run hands to its caller.
#pragma once

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <span>

#include "castiron/runtime.h"

namespace castiron::runtime {

struct OutputReleaser {
  void operator()(castiron_output* output) const { std::free(output); }
};
// One allocation holds the struct and all that it points to.
using OwnedOutput = std::unique_ptr<castiron_output, OutputReleaser>;

// The elements are not initialised.
OwnedOutput allocate_tensor(const char* name, castiron_dtype dtype, std::span<const int64_t> shape);

// Makes one output of its parts, which are the engine's outputs of that name.
OwnedOutput join_output(const castiron_tensor_spec& spec, std::span<OwnedOutput> parts);

}  // namespace castiron::runtime
