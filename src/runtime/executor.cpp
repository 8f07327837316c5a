#include "runtime/executor.h"

#include <limits>
#include <string>
#include <utility>

#include "support/align.h"

namespace castiron::runtime {
namespace {

// A core's prefetcher stays inside a page, so it never pulls in another worker's scratch.
constexpr uint64_t kScratchAlignment = 4096;

}  // namespace

void Executor::adopt(Plan plan) {
  steps_.clear();
  pointers_.clear();
  patches_.clear();
  plan_ = std::move(plan);
  reserve_memory(plan_);

  // Steps point into the table, which therefore must not move.
  size_t pointer_count = 0;
  for (const PlannedLaunch& launch : plan_.launches) pointer_count += launch.buffers.size() + 1;
  pointers_.reserve(pointer_count);
  for (const PlannedLaunch& launch : plan_.launches) add_step(launch);
}

void Executor::reserve_memory(const Plan& plan) {
  const uint64_t arena_bytes = align_up(plan.arena_bytes, kScratchAlignment);
  scratch_stride_ = align_up(plan.scratch_bytes, kScratchAlignment);
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(scratch_stride_, pool_.workers(), &bytes) ||
      __builtin_add_overflow(bytes, arena_bytes, &bytes)) {
    bytes = std::numeric_limits<uint64_t>::max();
  }
  if (memory_.data() == nullptr || bytes > memory_.size()) {
    memory_ = Pages();
    memory_ = Pages(bytes, "the model's intermediate results");
  }
  scratch_ = memory_.data() + arena_bytes;
}

void Executor::add_step(const PlannedLaunch& launch) {
  std::byte* entry = image_.code.data() + image_.variant->kernels()->Get(launch.source->kernel())->entry();
  Step step = {.executor = this,
               .function = reinterpret_cast<format::KernelFunction>(entry),
               .buffers = pointers_.data() + pointers_.size(),
               .scalars = launch.scalars.data(),
               .tasks = launch.tasks,
               .first_patch = patches_.size()};
  for (const Place& place : launch.buffers) add_pointer(place);
  // The next launch's plain weights are not in memory yet.
  if (launch.prefetch && launch.prefetch->size > 0 && launch.prefetch->space != format::Space::Weight) {
    add_pointer(*launch.prefetch);
    step.prefetch = &pointers_.back();
    step.prefetch_share = launch.prefetch->size / pool_.workers();
  }
  step.end_patch = patches_.size();
  steps_.push_back(step);
}

void Executor::add_pointer(const Place& place) {
  if (place.space == format::Space::Arena) {
    pointers_.push_back(memory_.data() + place.offset);
  } else if (place.space == format::Space::Packed) {
    pointers_.push_back(image_.packed.data() + place.offset);
  } else {
    patches_.push_back({pointers_.size(), place});
    pointers_.push_back(nullptr);
  }
}

void Executor::launch(size_t index, const Externals& externals) {
  const Step& step = steps_[index];
  for (size_t i = step.first_patch; i < step.end_patch; ++i) {
    const auto& [pointer, place] = patches_[i];
    std::byte* base = place.space == format::Space::Output
                          ? externals.outputs[place.index]
                          : const_cast<std::byte*>(externals.sources[place.index]);
    // A store, even of the same value, would take the line from the workers' caches.
    if (pointers_[pointer] != base + place.offset) pointers_[pointer] = base + place.offset;
  }
  pool_.run(step.tasks, run_tasks, &step);
  if (first_fault_) [[unlikely]] {
    throw_fault(*plan_.launches[index].source);
  }
}

void Executor::run_tasks(const void* context, int64_t begin, int64_t end, int worker) {
  const Step& step = *static_cast<const Step*>(context);
  Executor& executor = *step.executor;
  format::KernelFault fault = {};
  format::KernelCall call = {.size = sizeof(call),
                             .buffers = step.buffers,
                             .scalars = step.scalars,
                             .task_count = step.tasks,
                             .worker = worker,
                             .worker_count = executor.pool_.workers(),
                             .scratch = executor.scratch_ + executor.scratch_stride_ * worker,
                             .fault = &fault};
  if (step.prefetch != nullptr) {
    const int64_t offset = step.prefetch_share * worker & -format::kBufferAlignment;
    call.prefetch = static_cast<const std::byte*>(*step.prefetch) + offset;
    call.prefetch_bytes = step.prefetch_share;
  }
  for (call.task = begin; call.task < end; ++call.task) {
    step.function(&call);
    if (fault.code != 0) [[unlikely]] {
      executor.record_fault(call.task, fault);
      return;
    }
  }
}

// The lowest task's fault is kept, so that the message does not depend on timing.
void Executor::record_fault(int64_t task, const format::KernelFault& fault) {
  const std::scoped_lock lock(fault_mutex_);
  if (!first_fault_ || task < first_fault_->task) first_fault_ = {task, fault};
}

void Executor::throw_fault(const format::Launch& launch) {
  const auto [code, value] = first_fault_->fault;
  first_fault_.reset();
  const flatbuffers::String* layer = launch.layers()->size() > 0 ? launch.layers()->Get(0) : nullptr;
  if (launch.faults() == nullptr || code < 1 || code > launch.faults()->size()) {
    throw InternalError(in_layer(layer, text("its kernel reports the unknown fault {}", code)));
  }
  std::string message = printable(launch.faults()->Get(static_cast<uint32_t>(code - 1))->string_view());
  if (const size_t gap = message.find("{}"); gap != std::string::npos) {
    message.replace(gap, 2, std::to_string(value));
  }
  throw Error(ErrorKind::InvalidInput, in_layer(layer, message), "check the values that reach this layer");
}

}  // namespace castiron::runtime
