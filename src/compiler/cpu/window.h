// Pooling and depthwise convolution: each channel on its own, with the channels in the lanes.
#pragma once

#include "compiler/cpu/context.h"

namespace castiron::cpu {

std::vector<Candidate> window_candidates(Context& context, const fusion::Group& group);

}  // namespace castiron::cpu
