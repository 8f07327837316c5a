// Chooses how innermost loops address memory.
#pragma once

#include "compiler/target/cpu_target.h"

namespace llvm {
class Function;
}

namespace castiron::codegen {

// Turns each address that moves by a fixed step into a running pointer plus a constant.
//
// This replaces LLVM's strength reduction, which minimises registers: it recomputes a tile's row addresses in
// every iteration, and gives FMAs indexed operands, which cost Intel's cores a second issue slot each.
void use_running_pointers(llvm::Function& function, Architecture architecture);

}  // namespace castiron::codegen
