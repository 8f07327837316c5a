// Turns kernels into machine code. Only this folder includes LLVM's headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "compiler/kernel/builder.h"
#include "compiler/target/cpu_target.h"

namespace castiron::codegen {

// A flat, position-independent image with no imports, already relocated.
struct MachineCode {
  std::vector<std::byte> bytes;
  uint64_t entry = 0;      // of its format::KernelFunction
  uint64_t alignment = 0;  // that the image needs wherever it is placed; at most 4096
  std::string assembly;    // if asked for
};

// Safe to call from several threads at once.
MachineCode compile_kernel(const kernel::Function& kernel, const CpuTarget& target, bool with_assembly);

// The variants that a target string stands for, best first: "cpu", "native" or "llvm ...".
std::vector<CpuTarget> resolve_target(std::string_view target);

}  // namespace castiron::codegen
