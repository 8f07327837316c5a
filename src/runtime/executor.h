// Launches the kernels of a plan on the CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "format/kernel_abi.h"
#include "runtime/pages.h"
#include "runtime/plan.h"
#include "runtime/thread_pool.h"

namespace castiron::runtime {

// A variant's code and packed weights, in memory.
struct VariantImage {
  const format::Variant* variant = nullptr;
  Pages code;
  Pages packed;
};

// Where the buffers lie that an executor does not own, by their index.
struct Externals {
  std::span<const std::byte* const> sources;  // a run's inputs, or a load's plain weights
  std::span<std::byte* const> outputs;
};

// Owns the arena and the scratch memory. All that can be is worked out in adopt(), so that a launch is
// little more than a call, and workers find its arguments in their caches from the run before.
class Executor {
 public:
  Executor(const VariantImage& image, ThreadPool& pool) : image_(image), pool_(pool) {}

  void adopt(Plan plan);
  const Plan& plan() const { return plan_; }

  // Runs one of the plan's launches, inside a ThreadPool::Session. A kernel's fault is an Error.
  void launch(size_t index, const Externals& externals);

 private:
  // An entry of `pointers_` that must be set for each launch.
  struct Patch {
    size_t pointer;
    Place place;
  };

  struct Step {
    Executor* executor;
    format::KernelFunction function;
    void* const* buffers;
    const int64_t* scalars;
    int64_t tasks;
    void* const* prefetch;  // null if there is none
    int64_t prefetch_share;
    size_t first_patch;
    size_t end_patch;
  };

  struct FirstFault {
    int64_t task;
    format::KernelFault fault;
  };

  void reserve_memory(const Plan& plan);
  void add_step(const PlannedLaunch& launch);
  void add_pointer(const Place& place);
  static void run_tasks(const void* context, int64_t begin, int64_t end, int worker);
  void record_fault(int64_t task, const format::KernelFault& fault);
  [[noreturn]] void throw_fault(const format::Launch& launch);

  const VariantImage& image_;
  ThreadPool& pool_;
  Plan plan_;

  Pages memory_;  // the arena, then each worker's scratch
  std::byte* scratch_ = nullptr;
  uint64_t scratch_stride_ = 0;

  std::vector<Step> steps_;
  std::vector<void*> pointers_;
  std::vector<Patch> patches_;

  std::mutex fault_mutex_;
  std::optional<FirstFault> first_fault_;
};

}  // namespace castiron::runtime
