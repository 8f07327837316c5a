// The schedule that takes any group without a product or a window: elementwise work, views and reductions.
#pragma once

#include "compiler/cpu/context.h"

namespace castiron::cpu {

std::vector<Candidate> generic_candidates(Context& context, const fusion::Group& group);

}  // namespace castiron::cpu
