// Recurrent layers. One launch is repeated for each step; a tile holds all the gates of its hidden units, so
// the cell is its epilogue, and each thread keeps the same units' weights in its cache from step to step.
#pragma once

#include "compiler/cpu/context.h"

namespace castiron::cpu {

void emit_recurrent(Context& context, const fusion::Group& group);

}  // namespace castiron::cpu
