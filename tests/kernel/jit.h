// Builds, maps and calls a kernel inside a test. Link with castiron_llvm.
#pragma once

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <vector>

#include "compiler/kernel/builder.h"
#include "compiler/llvm/codegen.h"
#include "format/kernel_abi.h"
#include "support/error.h"

namespace castiron::test {

// The levels of the target "cpu" that this machine can run, best first.
inline const std::vector<CpuTarget>& runnable_targets() {
  static const std::vector<CpuTarget> targets = [] {
    const CpuTarget native = codegen::resolve_target("native").front();
    std::vector<CpuTarget> levels = codegen::resolve_target("cpu");
    std::erase_if(levels, [&](const CpuTarget& level) {
      return !std::ranges::all_of(level.features,
                                  [&](const auto& name) { return has_feature(native, name); });
    });
    return levels;
  }();
  return targets;
}

using KernelWriter = std::function<void(kernel::Builder&)>;

inline std::shared_ptr<const kernel::Function> build_kernel(const KernelWriter& write) {
  kernel::Builder builder;
  write(builder);
  return builder.finish();
}

class JitKernel {
 public:
  explicit JitKernel(const codegen::MachineCode& code)
      : size_(code.bytes.size()),
        entry_(code.entry),
        image_(mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    ensure(image_ != MAP_FAILED, "cannot map a kernel of {} bytes", size_);
    std::memcpy(image_, code.bytes.data(), size_);
    ensure(mprotect(image_, size_, PROT_READ | PROT_EXEC) == 0, "cannot make a kernel executable");
    __builtin___clear_cache(static_cast<char*>(image_), static_cast<char*>(image_) + size_);
  }
  JitKernel(const kernel::Function& kernel, const CpuTarget& target)
      : JitKernel(codegen::compile_kernel(kernel, target, false)) {}
  JitKernel(const KernelWriter& write, const CpuTarget& target) : JitKernel(*build_kernel(write), target) {}
  JitKernel(const JitKernel&) = delete;
  JitKernel& operator=(const JitKernel&) = delete;
  ~JitKernel() { munmap(image_, size_); }

  void call(const format::KernelCall& arguments) const {
    reinterpret_cast<format::KernelFunction>(static_cast<char*>(image_) + entry_)(&arguments);
  }

  // Runs every task in order on one worker, and returns the last fault.
  format::KernelFault run(const std::vector<const void*>& buffers, const std::vector<int64_t>& scalars = {},
                          int64_t task_count = 1, void* scratch = nullptr) const {
    format::KernelFault fault{};
    for (int64_t task = 0; task < task_count; ++task) {
      call({.size = sizeof(format::KernelCall),
            .buffers = const_cast<void* const*>(buffers.data()),
            .scalars = scalars.data(),
            .task = task,
            .task_count = task_count,
            .worker_count = 1,
            .scratch = scratch,
            .fault = &fault});
    }
    return fault;
  }

 private:
  size_t size_;
  uint64_t entry_;
  void* image_;
};

}  // namespace castiron::test
