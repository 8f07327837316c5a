// Runs a kernel in another process, for every target that this machine can run or emulate.
// Link with castiron_machines.
#pragma once

#include <cstddef>
#include <ostream>
#include <span>
#include <vector>

#include "kernel/jit.h"

namespace castiron {

// How GoogleTest shows a target.
inline std::ostream& operator<<(std::ostream& stream, const CpuTarget& target) {
  return stream << target.name;
}

}  // namespace castiron

namespace castiron::test {

// runnable_targets(), then AArch64 if there is an emulator for it.
const std::vector<CpuTarget>& testable_targets();

// A view of a vector's bytes.
struct Buffer : std::span<std::byte> {
  template <typename T>
  Buffer(std::vector<T>& elements) : span(std::as_writable_bytes(std::span(elements))) {}
};

// Runs task 0 of 1. An access beyond the end of a buffer, like any other crash, is an exception.
void run_on(const CpuTarget& target, const codegen::MachineCode& code, const std::vector<Buffer>& buffers,
            const std::vector<int64_t>& scalars = {});
void run_on(const CpuTarget& target, const KernelWriter& write, const std::vector<Buffer>& buffers,
            const std::vector<int64_t>& scalars = {});

}  // namespace castiron::test
