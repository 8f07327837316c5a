// Translates a kernel into LLVM's IR.
#pragma once

#include "compiler/kernel/builder.h"
#include "compiler/target/cpu_target.h"

namespace llvm {
class Function;
}

namespace castiron::codegen {

// Fills `entry`, an empty function that takes a pointer to a format::KernelCall.
void lower_for_cpu(const kernel::Function& kernel, const CpuTarget& target, llvm::Function& entry);

}  // namespace castiron::codegen
