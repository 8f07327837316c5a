#pragma once

#include "compiler/fusion/group.h"

namespace castiron::fusion {

// Gathers groups that work on the same rows, one after the other, into chains. This finds softmax, the norms
// and attention by what they read, however they are spelled, and so keeps the graph's own answer in every
// corner case.
void form_chains(Fused& fused);

}  // namespace castiron::fusion
