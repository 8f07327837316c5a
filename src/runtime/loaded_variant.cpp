#include "runtime/loaded_variant.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "format/kernel_abi.h"
#include "format/validate.h"
#include "runtime/executor.h"
#include "support/align.h"

namespace castiron::runtime {
namespace {

class Loader {
 public:
  Loader(const format::EngineReader& reader, ThreadPool& pool) : reader_(reader), pool_(pool) {}

  Pages read_pages(const format::Extent& extent, std::string_view purpose) const {
    Pages pages(extent.size(), purpose);
    read(extent, pages.data());
    return pages;
  }

  const format::Extent& weight(uint64_t index) const {
    return *reader_.metadata().weights()->Get(static_cast<uint32_t>(index))->data();
  }

  void pack(const VariantImage& image) const {
    for (const format::WeightCopy* copy : *image.variant->copies()) {
      read(weight(copy->weight()), image.packed.data() + copy->packed_offset());
    }
    const format::Program& program = *image.variant->load();
    Interruption never;
    Executor executor({reader_, image, program}, pool_, never);
    executor.set_up({});

    uint64_t staging_bytes = 0;
    for (const format::Instruction* instruction : *program.body()) {
      uint64_t bytes = 0;
      for (const uint32_t index : plain_weights(program, *instruction)) bytes += staged_bytes(index);
      staging_bytes = std::max(staging_bytes, bytes);
    }
    const Pages staging(staging_bytes, "the weights");
    std::vector<const std::byte*> staged(reader_.metadata().weights()->size());
    executor.spaces().set_sources(staged);
    for (size_t position = 0; position < executor.body_size(); position = executor.step(position)) {
      std::byte* next = staging.data();
      for (const uint32_t index : plain_weights(program, *program.body()->Get(position))) {
        read(weight(index), next);
        staged[index] = next;
        next += staged_bytes(index);
      }
    }
  }

 private:
  static std::vector<uint32_t> plain_weights(const format::Program& program,
                                             const format::Instruction& instruction) {
    std::vector<uint32_t> indices;
    for (const uint32_t used : format::buffers_of(instruction)) {
      const format::Buffer& buffer = *program.buffers()->Get(used);
      if (buffer.space() == format::Space::Weight && std::ranges::count(indices, buffer.index()) == 0) {
        indices.push_back(buffer.index());
      }
    }
    return indices;
  }

  uint64_t staged_bytes(uint32_t index) const {
    return align_up(weight(index).size(), format::kBufferAlignment);
  }

  void read(const format::Extent& extent, std::byte* target) const {
    using Task = std::function<void(int64_t)>;
    reader_.read(extent, target, [this](int64_t count, const Task& task) {
      const auto work = [](const void* context, int64_t begin, int64_t end, int /*worker*/) {
        for (int64_t i = begin; i < end; ++i) (*static_cast<const Task*>(context))(i);
      };
      pool_.run(count, work, &task);
    });
  }

  const format::EngineReader& reader_;
  ThreadPool& pool_;
};

}  // namespace

LoadedVariant load_variant(const format::EngineReader& reader, const format::Variant& variant,
                           ThreadPool& pool) {
  const ThreadPool::Session session(pool);
  const Loader loader(reader, pool);
  LoadedVariant loaded;
  loaded.image = {.variant = &variant,
                  .code = loader.read_pages(*variant.code(), "the engine's code"),
                  .packed = Pages(variant.packed_bytes(), "the packed weights")};
  loaded.image.code.make_executable();
  loader.pack(loaded.image);
  loaded.image.packed.make_read_only();
  for (const format::TensorSpec* input : *reader.metadata().inputs()) {
    Pages& value = loaded.input_defaults.emplace_back();
    if (input->default_weight() < 0) continue;
    value = loader.read_pages(loader.weight(input->default_weight()), "an input's default");
  }
  return loaded;
}

}  // namespace castiron::runtime
