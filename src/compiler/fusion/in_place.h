#pragma once

#include "compiler/fusion/group.h"

namespace castiron::fusion {

// Lets each group write over a temporary that it is the last to read, where every element is read only to
// compute the one that replaces it. The lines that it writes are then already in the cache.
void write_in_place(Fused& fused);

}  // namespace castiron::fusion
