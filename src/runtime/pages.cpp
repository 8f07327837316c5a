#include "runtime/pages.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <utility>

#include "support/align.h"
#include "support/error.h"

namespace castiron::runtime {
namespace {

constexpr uint64_t kHugePageBytes = uint64_t{1} << 21;
// Below this, a huge page would waste more than it gains.
constexpr uint64_t kLeastForHugePages = kHugePageBytes / 4;
constexpr uint64_t kBeyondAnyMemory = uint64_t{1} << 60;

uint64_t distance_to_boundary(const std::byte* address, uint64_t alignment) {
  const auto number = reinterpret_cast<uintptr_t>(address);
  return align_up(number, alignment) - number;
}

}  // namespace

Pages::Pages(uint64_t bytes, std::string_view purpose) {
  if (bytes >= kBeyondAnyMemory) throw_out_of_memory(bytes, purpose);
  const auto page = static_cast<uint64_t>(::sysconf(_SC_PAGESIZE));
  const uint64_t alignment = bytes >= kLeastForHugePages ? kHugePageBytes : page;
  const uint64_t size = align_up(std::max<uint64_t>(bytes, 1), alignment);
  const uint64_t spare = alignment - page;
  void* mapping = ::mmap(nullptr, size + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw_out_of_memory(bytes, purpose);

  auto* start = static_cast<std::byte*>(mapping);
  const uint64_t before = distance_to_boundary(start, alignment);
  data_ = start + before;
  size_ = size;
  if (before > 0) ::munmap(start, before);
  if (before < spare) ::munmap(data_ + size, spare - before);
  prefer_huge_pages(data_, size_);
}

Pages::~Pages() {
  if (data_ != nullptr) ::munmap(data_, size_);
}

Pages::Pages(Pages&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}

Pages& Pages::operator=(Pages&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the memory that it owns.
void Pages::make_read_only() { ::mprotect(data_, size_, PROT_READ); }

// NOLINTNEXTLINE(readability-make-member-function-const): it changes the memory that it owns.
void Pages::make_executable() {
  __builtin___clear_cache(reinterpret_cast<char*>(data_), reinterpret_cast<char*>(data_ + size_));
  if (::mprotect(data_, size_, PROT_READ | PROT_EXEC) == 0) return;
  throw Error(ErrorKind::NoUsableDevice,
              text("the system refuses to make the engine's code executable ({})",
                   std::generic_category().message(errno)),
              "allow it for this process: SELinux calls it execmem, and systemd MemoryDenyWriteExecute=no");
}

void prefer_huge_pages(std::byte* data, uint64_t bytes) {
  const uint64_t before = distance_to_boundary(data, kHugePageBytes);
  if (bytes < before + kHugePageBytes) return;
  ::madvise(data + before, (bytes - before) & ~(kHugePageBytes - 1), MADV_HUGEPAGE);
}

void throw_out_of_memory(uint64_t bytes, std::string_view purpose) {
  throw Error(ErrorKind::OutOfMemory, text("cannot allocate {} bytes for {}", bytes, purpose),
              "use smaller inputs, or give the process more memory");
}

}  // namespace castiron::runtime
