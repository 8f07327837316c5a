#include "runtime/launcher.h"

#include <algorithm>
#include <string>

#include "format/validate.h"
#include "support/align.h"

namespace castiron::runtime {
namespace {

// A core's prefetcher stays inside a page, so it never pulls in another worker's scratch.
constexpr uint64_t kScratchAlignment = 4096;

// A store, even of the same value, would take the line from the workers' caches.
template <typename T>
void update(T& place, std::type_identity_t<T> value) {
  if (place != value) place = value;
}

bool moves_between_runs(format::Space space) {
  return space == format::Space::Input || space == format::Space::Output || space == format::Space::Weight;
}

}  // namespace

Launcher::Launcher(const LoadedProgram& loaded, const Registers& registers, Spaces& spaces, ThreadPool& pool,
                   Interruption& interruption)
    : image_(loaded.image),
      registers_(registers),
      spaces_(spaces),
      pool_(pool),
      interruption_(interruption),
      rounds_(pool) {
  size_t buffers = 0;
  size_t scalars = 0;
  for (const format::Instruction* instruction : *loaded.program.body()) {
    const format::Launch* launch = instruction->operation_as_Launch();
    if (launch == nullptr) continue;
    std::byte* entry = image_.code.data() + image_.variant->kernels()->Get(launch->kernel())->entry();
    steps_.push_back({.launcher = this,
                      .source = launch,
                      .function = reinterpret_cast<format::KernelFunction>(entry),
                      .varies = varies(*launch)});
    buffers += launch->buffers()->size();
    scalars += launch->scalars()->size();
  }
  pointers_.resize(buffers);
  patches_.resize(buffers);
  scalars_.resize(scalars);
  buffers = scalars = 0;
  for (Step& step : steps_) {
    step.buffers = pointers_.data() + buffers;
    step.patches = patches_.data() + buffers;
    step.scalars = scalars_.data() + scalars;
    buffers += step.source->buffers()->size();
    scalars += step.source->scalars()->size();
  }
}

bool Launcher::varies(const format::Launch& launch) const {
  const auto written = [&](uint32_t index) { return registers_.varies(index); };
  const auto moves = [&](uint32_t index) { return spaces_.varies(spaces_.buffer(index)); };
  return written(launch.tasks()) || written(launch.scratch_bytes()) ||
         (launch.rounds() >= 0 && written(launch.rounds())) ||
         std::any_of(launch.scalars()->begin(), launch.scalars()->end(), written) ||
         std::any_of(launch.buffers()->begin(), launch.buffers()->end(), moves);
}

bool Launcher::has_work(const format::Launch& launch) const {
  // Tasks that overflow go with a buffer that is too large, which gives the better error.
  return (launch.rounds() < 0 || registers_[launch.rounds()] > 0) &&
         registers_.peek(launch.tasks()).value_or(1) > 0;
}

void Launcher::launch(size_t index) {
  Step& step = steps_[index];
  if (step.varies || step.generation != spaces_.generation()) {
    resolve(step);
  } else {
    for (const Patch& patch : std::span(step.patches, step.patch_count))
      update(*patch.pointer, spaces_.base(*patch.buffer) + patch.offset);
  }
  if (step.tasks == 0) return;

  if (step.rounds == 1) {
    const auto work = [](const void* context, int64_t begin, int64_t end, int worker) {
      run_tasks(*static_cast<const Step*>(context), begin, end, worker, 0);
    };
    pool_.run(step.tasks, work, &step);
  } else {
    const auto work = [](const void* context, int64_t begin, int64_t end, int worker, int64_t round) {
      const Step& shared = *static_cast<const Step*>(context);
      return run_tasks(shared, begin, end, worker, round) &&
             (worker != 0 || !shared.launcher->interruption_.wanted());
    };
    rounds_.run(step.rounds, step.tasks, work, &step);
  }
  if (first_fault_) [[unlikely]] {
    throw_fault(*step.source);
  }
  interruption_.throw_if_wanted();
}

void Launcher::resolve(Step& step) {
  const format::Launch& launch = *step.source;
  if (has_work(launch)) {
    // Locating one buffer may move the arena under those before it.
    for (uint64_t generation = 0; generation != spaces_.generation();) {
      generation = spaces_.generation();
      resolve_buffers(step);
    }
    for (uint32_t i = 0; i < launch.scalars()->size(); ++i)
      update(step.scalars[i], registers_[launch.scalars()->Get(i)]);
    resolve_prefetch(step);
    reserve_scratch(launch.scratch_bytes());
    update(step.rounds, launch.rounds() < 0 ? 1 : registers_[launch.rounds()]);
    update(step.tasks, registers_[launch.tasks()]);
  } else {
    step.tasks = 0;
    step.patch_count = 0;
  }
  update(step.generation, spaces_.generation());
}

void Launcher::resolve_buffers(Step& step) {
  size_t patch_count = 0;
  for (uint32_t i = 0; i < step.source->buffers()->size(); ++i) {
    const format::BufferT& buffer = spaces_.buffer(step.source->buffers()->Get(i));
    const std::span<std::byte> bytes = spaces_.locate(buffer);
    update(step.buffers[i], bytes.data());
    if (!step.varies && !bytes.empty() && moves_between_runs(buffer.space)) {
      step.patches[patch_count++] = {&step.buffers[i], &buffer, registers_[buffer.offset]};
    }
  }
  update(step.patch_count, patch_count);
}

// It is only a hint, and about a launch that may never be reached.
void Launcher::resolve_prefetch(Step& step) const {
  if (step.source->prefetch() < 0) return;
  const format::BufferT& buffer = spaces_.buffer(step.source->prefetch());
  const int64_t offset = registers_.peek(buffer.offset).value_or(-1);
  const int64_t bytes = registers_.peek(buffer.size).value_or(-1);
  const bool usable = buffer.space == format::Space::Packed && bytes > 0 &&
                      format::fits_within(offset, bytes, image_.variant->packed_bytes());
  update(step.prefetch, usable ? image_.packed.data() + offset : nullptr);
  update(step.prefetch_share, usable ? bytes / pool_.workers() : 0);
}

void Launcher::reserve_scratch(uint32_t bytes_register) {
  const int64_t each = registers_[bytes_register];
  if (each <= static_cast<int64_t>(scratch_stride_)) return;
  const uint64_t stride = align_up(each, kScratchAlignment);
  uint64_t bytes = 0;
  if (__builtin_mul_overflow(stride, pool_.workers(), &bytes)) bytes = kOverflowedBytes;
  scratch_.grow(bytes, "the kernels' working memory");
  scratch_stride_ = stride;
}

// Returns false after a fault.
bool Launcher::run_tasks(const Step& step, int64_t begin, int64_t end, int worker, int64_t round) {
  Launcher& launcher = *step.launcher;
  format::KernelFault fault = {};
  format::KernelCall call = {.size = sizeof(call),
                             .buffers = step.buffers,
                             .scalars = step.scalars,
                             .task_count = step.tasks,
                             .worker = worker,
                             .worker_count = launcher.pool_.workers(),
                             .scratch = launcher.scratch_.data() + launcher.scratch_stride_ * worker,
                             .fault = &fault,
                             .round = round};
  if (step.prefetch != nullptr && round + 1 == step.rounds) {
    call.prefetch = step.prefetch + (step.prefetch_share * worker & -format::kBufferAlignment);
    call.prefetch_bytes = step.prefetch_share;
  }
  for (call.task = begin; call.task < end; ++call.task) {
    step.function(&call);
    if (fault.code != 0) [[unlikely]] {
      launcher.record_fault(call.task, fault);
      return false;
    }
  }
  return true;
}

// The lowest task's fault is kept, so that the message does not depend on timing.
void Launcher::record_fault(int64_t task, const format::KernelFault& fault) {
  const std::scoped_lock lock(fault_mutex_);
  if (!first_fault_ || task < first_fault_->task) first_fault_ = {task, fault};
}

void Launcher::throw_fault(const format::Launch& launch) {
  const auto [code, value] = first_fault_->fault;
  first_fault_.reset();
  const flatbuffers::String* layer = launch.layers()->size() > 0 ? launch.layers()->Get(0) : nullptr;
  if (launch.faults() == nullptr || code < 1 || code > launch.faults()->size()) {
    throw InternalError(in_layer(layer, text("its kernel reports the unknown fault {}", code)));
  }
  if (launch.fault_layers() != nullptr && code <= launch.fault_layers()->size()) {
    layer = launch.fault_layers()->Get(static_cast<uint32_t>(code - 1));
  }
  std::string message = printable(launch.faults()->Get(static_cast<uint32_t>(code - 1))->string_view());
  if (const size_t gap = message.find("{}"); gap != std::string::npos) {
    message.replace(gap, 2, std::to_string(value));
  }
  throw Error(ErrorKind::InvalidInput, in_layer(layer, message), "check the values that reach this layer");
}

}  // namespace castiron::runtime
