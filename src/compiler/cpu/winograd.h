// Convolution with fewer multiplications: patches of the input and the filter are transformed, multiplied
// point by point (one matrix product over the channels for each point), and transformed back.
#pragma once

#include "compiler/cpu/context.h"

namespace castiron::cpu {

// None if the group's Conv does not suit.
std::vector<Candidate> winograd_candidates(Context& context, const fusion::Group& group);

}  // namespace castiron::cpu
