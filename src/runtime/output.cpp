#include "runtime/output.h"

#include <algorithm>
#include <cstring>
#include <new>

#include "format/kernel_abi.h"
#include "runtime/pages.h"

namespace castiron::runtime {

OwnedOutput allocate_output(const castiron_tensor_spec& spec, const PlannedOutput& planned) {
  const auto bytes = static_cast<size_t>(planned.bytes);
  const size_t name_offset = sizeof(castiron_output) + planned.shape.size() * sizeof(int64_t);
  const size_t name_bytes = std::strlen(spec.name) + 1;
  // Aligning by hand is several times quicker than aligned_alloc.
  size_t room = bytes + format::kBufferAlignment;
  auto* block = static_cast<std::byte*>(std::malloc(name_offset + name_bytes + room));
  if (block == nullptr) throw_out_of_memory(bytes, text("output {}", in_quotes(spec.name)));

  auto* shape = reinterpret_cast<int64_t*>(block + sizeof(castiron_output));
  std::ranges::copy(planned.shape, shape);
  const auto* name = static_cast<const char*>(std::memcpy(block + name_offset, spec.name, name_bytes));
  void* data = block + name_offset + name_bytes;
  std::align(format::kBufferAlignment, bytes, data, room);
  prefer_huge_pages(static_cast<std::byte*>(data), bytes);
  return OwnedOutput(new (block) castiron_output{name, spec.dtype, planned.shape.size(), shape, data, bytes});
}

}  // namespace castiron::runtime
