#include "runtime/executor.h"

#include <algorithm>
#include <cstring>

#include "format/validate.h"

namespace castiron::runtime {
namespace {

// A piece of this size takes much longer to copy than to hand to another worker.
constexpr int64_t kCopyPieceBytes = int64_t{1} << 17;

void copy_bytes(ThreadPool& pool, std::span<const std::byte> source, std::byte* target) {
  const struct Job {
    std::span<const std::byte> source;
    std::byte* target;
  } job = {source, target};
  const auto work = [](const void* context, int64_t begin, int64_t end, int /*worker*/) {
    const Job& shared = *static_cast<const Job*>(context);
    const int64_t first = begin * kCopyPieceBytes;
    const int64_t last = std::min<int64_t>(end * kCopyPieceBytes, std::ssize(shared.source));
    std::memcpy(shared.target + first, shared.source.data() + first, last - first);
  };
  pool.run((std::ssize(source) - 1) / kCopyPieceBytes + 1, work, &job);
}

}  // namespace

Executor::Executor(const LoadedProgram& loaded, ThreadPool& pool, Interruption& interruption)
    : reader_(loaded.reader),
      pool_(pool),
      interruption_(interruption),
      registers_(loaded.program),
      spaces_(loaded, registers_),
      launcher_(loaded, registers_, spaces_, pool, interruption) {
  uint32_t launches = 0;
  for (const format::Instruction* instruction : *loaded.program.body()) {
    steps_.push_back({instruction->operation_type(), launches, instruction->operation()});
    if (steps_.back().kind == format::Operation::Launch) ++launches;
  }
}

void Executor::set_up(std::span<const Shape> input_shapes) {
  registers_.set_up(input_shapes);
  spaces_.set_up();
}

size_t Executor::step(size_t position) {
  const Step& step = steps_[position];
  switch (step.kind) {
    case format::Operation::Launch: launcher_.launch(step.launch); break;
    case format::Operation::BindAxis: registers_.bind(step.as<format::BindAxis>()); break;
    case format::Operation::Compute: registers_.compute(step.as<format::Compute>()); break;
    case format::Operation::Check: registers_.enforce(step.as<format::Check>()); break;
    case format::Operation::ReadSize: read_size(step.as<format::ReadSize>()); break;
    case format::Operation::Reserve: spaces_.reserve(step.as<format::Reserve>()); break;
    case format::Operation::Copy: copy(step.as<format::Copy>()); break;
    case format::Operation::JumpUnless: {
      const auto& jump = step.as<format::JumpUnless>();
      if (registers_[jump.condition()] > 0) break;
      if (jump.target() <= position) interruption_.throw_if_wanted();
      return jump.target();
    }
    case format::Operation::NONE: break;
  }
  return position + 1;
}

const format::Launch* Executor::active_launch(size_t position) const {
  if (steps_[position].kind != format::Operation::Launch) return nullptr;
  const auto& launch = steps_[position].as<format::Launch>();
  return launcher_.has_work(launch) ? &launch : nullptr;
}

void Executor::read_size(const format::ReadSize& read) {
  const std::span<const std::byte> bytes = spaces_.locate(spaces_.buffer(read.buffer()));
  int64_t value = 0;
  if (bytes.size() < sizeof(value))
    throw reader_.damaged(text("its program reads a size from {} bytes", bytes.size()));
  std::memcpy(&value, bytes.data(), sizeof(value));
  registers_.set(read.result(), value);
}

void Executor::copy(const format::Copy& copy) {
  const format::BufferT& from = spaces_.buffer(copy.source());
  std::span<const std::byte> source = spaces_.locate(from);
  if (source.empty()) return;
  const uint64_t generation = spaces_.generation();
  const std::span<std::byte> target = spaces_.locate(spaces_.buffer(copy.target()));
  if (generation != spaces_.generation()) source = spaces_.locate(from);
  const int64_t offset = registers_[copy.offset()];
  if (!format::fits_within(offset, source.size(), target.size())) {
    throw reader_.damaged(text("its program copies {} bytes to offset {} of a buffer of {}", source.size(),
                               offset, target.size()));
  }
  copy_bytes(pool_, source, target.data() + offset);
}

}  // namespace castiron::runtime
