// Memory that comes straight from the operating system.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace castiron::runtime {

// Zero-filled and aligned to a page. Large ones ask for huge pages, which spare kernels most TLB misses.
class Pages {
 public:
  Pages() = default;
  // `purpose` completes "cannot allocate 5 bytes for ...".
  Pages(uint64_t bytes, std::string_view purpose);
  ~Pages();
  Pages(Pages&& other) noexcept;
  Pages& operator=(Pages&& other) noexcept;

  std::byte* data() const { return data_; }
  uint64_t size() const { return size_; }

  // Each ends all writing.
  void make_read_only();
  void make_executable();

 private:
  std::byte* data_ = nullptr;
  uint64_t size_ = 0;
};

// Asks for huge pages for all those that lie wholly inside this range.
void prefer_huge_pages(std::byte* data, uint64_t bytes);

[[noreturn]] void throw_out_of_memory(uint64_t bytes, std::string_view purpose);

}  // namespace castiron::runtime
