// The primitives in which the order of the elements matters: Scan, Scatter and Sort.
#pragma once

#include "compiler/cpu/context.h"

namespace castiron::cpu {

void emit_scan(Context& context, const fusion::Group& group);
void emit_scatter(Context& context, const fusion::Group& group);
void emit_sort(Context& context, const fusion::Group& group);

}  // namespace castiron::cpu
