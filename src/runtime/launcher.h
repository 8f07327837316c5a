// Launches a program's kernels on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "format/kernel_abi.h"
#include "runtime/interruption.h"
#include "runtime/rounds.h"
#include "runtime/spaces.h"
#include "runtime/thread_pool.h"

namespace castiron::runtime {

// A launch's arguments are worked out when it is first reached at new input shapes, and kept unless the body
// can change them. A launch is then little more than a call, and workers find its arguments in their caches
// from the run before.
class Launcher {
 public:
  Launcher(const LoadedProgram& loaded, const Registers& registers, Spaces& spaces, ThreadPool& pool,
           Interruption& interruption);

  // Runs the body's launch number `index`, inside a ThreadPool::Session. A kernel's fault is an Error.
  void launch(size_t index);

  // Whether the registers now give a launch anything to do.
  bool has_work(const format::Launch& launch) const;

 private:
  // A pointer into an input, an output or a plain weight, which lie elsewhere in each run.
  struct Patch {
    void** pointer;
    const format::BufferT* buffer;
    int64_t offset;
  };

  struct Step {
    Launcher* launcher;
    const format::Launch* source;
    format::KernelFunction function;
    void** buffers;
    int64_t* scalars;
    Patch* patches;
    bool varies;

    uint64_t generation = 0;  // of the spaces, when the rest was worked out
    size_t patch_count = 0;
    int64_t tasks = 0;
    int64_t rounds = 1;
    const std::byte* prefetch = nullptr;
    int64_t prefetch_share = 0;
  };

  struct FirstFault {
    int64_t task;
    format::KernelFault fault;
  };

  bool varies(const format::Launch& launch) const;
  void resolve(Step& step);
  void resolve_buffers(Step& step);
  void resolve_prefetch(Step& step) const;
  void reserve_scratch(uint32_t bytes_register);
  static bool run_tasks(const Step& step, int64_t begin, int64_t end, int worker, int64_t round);
  void record_fault(int64_t task, const format::KernelFault& fault);
  [[noreturn]] void throw_fault(const format::Launch& launch);

  const VariantImage& image_;
  const Registers& registers_;
  Spaces& spaces_;
  ThreadPool& pool_;
  Interruption& interruption_;
  Rounds rounds_;

  Pages scratch_;  // each worker's in turn
  uint64_t scratch_stride_ = 0;

  std::vector<Step> steps_;
  // The steps' arrays.
  std::vector<void*> pointers_;
  std::vector<int64_t> scalars_;
  std::vector<Patch> patches_;

  std::mutex fault_mutex_;
  std::optional<FirstFault> first_fault_;
};

}  // namespace castiron::runtime
