#include "compiler/cpu/context.h"

#include <algorithm>

namespace castiron::cpu {

using fusion::BufferId;
using fusion::Storage;

Context::Context(const CpuTarget& target, std::vector<Estimate> estimates,
                 std::vector<fusion::Buffer> buffers)
    : target_(&target), estimates_(std::move(estimates)), schedule_{.buffers = std::move(buffers)} {}

kernel::Type Context::vector_of(DType element) const {
  return {element, target_->vector_bytes / static_cast<int>(dtype_bytes(element))};
}

BufferId Context::temporary(const Dim& bytes) {
  schedule_.buffers.push_back({.storage = Storage::Temporary, .bytes = bytes});
  return static_cast<BufferId>(schedule_.buffers.size()) - 1;
}

bool Context::is_known_at_load(BufferId buffer) const {
  const Storage storage = schedule_.buffers[buffer].storage;
  return storage == Storage::Constant || storage == Storage::Derived;
}

BufferId Context::derive(const std::string& key, const Dim& bytes,
                         const std::function<kernel::Step(BufferId)>& write) {
  if (const auto found = derived_.find(key); found != derived_.end()) return found->second;
  const BufferId buffer = temporary(bytes);
  schedule_.buffers[buffer].storage = Storage::Derived;
  add(write(buffer));
  // What a run derives is not shared, because its source may since have been written over in place.
  if (is_known_at_load(buffer)) derived_.emplace(key, buffer);
  return buffer;
}

void Context::add(kernel::Step step, const Dim& flops) {
  step.layers = group_->layers;
  step.flops = flops;
  fusion::Buffer& output = schedule_.buffers[step.output];
  if (output.storage == Storage::Derived) {
    if (output.bytes.is_constant() && step.tasks.is_constant() &&
        std::ranges::all_of(step.scalars, &Dim::is_constant) &&
        std::ranges::all_of(step.buffers, [&](BufferId buffer) { return is_known_at_load(buffer); })) {
      schedule_.load.push_back(std::move(step));
      return;
    }
    output.storage = Storage::Temporary;
  }
  // A size of zero leaves nothing to write, whatever the kernel's own count of tasks comes to.
  step.tasks *= min(product(group_->result.shape()), 1);
  schedule_.run.push_back(std::move(step));
}

}  // namespace castiron::cpu
