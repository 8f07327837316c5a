// The arrays that a run hands to its caller.
#pragma once

#include <cstdlib>
#include <memory>

#include "castiron/runtime.h"
#include "runtime/plan.h"

namespace castiron::runtime {

struct OutputReleaser {
  void operator()(castiron_output* output) const { std::free(output); }
};
using OwnedOutput = std::unique_ptr<castiron_output, OutputReleaser>;

// One allocation holds the struct, its shape, its name and its elements, which are not initialised.
OwnedOutput allocate_output(const castiron_tensor_spec& spec, const PlannedOutput& planned);

}  // namespace castiron::runtime
