// Softmax, the norms and attention: one kernel takes a few rows through all of a chain's groups, so that what
// lies between them never leaves the cache.
#pragma once

#include "compiler/cpu/context.h"

namespace castiron::cpu {

// False, with nothing emitted, if the groups must be scheduled one by one.
bool emit_chain(Context& context, const fusion::Chain& chain);

}  // namespace castiron::cpu
