// Calls a kernel once. Its argument is a file of blocks, each a 64-bit size and that many bytes: the entry
// and the alignment, the image, the scalars, then each buffer. It rewrites the buffers in the file.
//
// The image gets no more alignment than it asks for, and each buffer ends where an inaccessible page begins.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <span>
#include <vector>

#include "format/kernel_abi.h"

namespace {

void require(bool holds, const char* what) {
  if (holds) return;
  std::perror(what);
  std::exit(1);
}

struct Block {
  std::span<char> pages;
  std::span<char> bytes;
};

// The block ends as near to the end of its pages as `alignment` lets it, and starts on an odd multiple of
// that.
Block read_block(std::FILE* file, size_t size, size_t alignment) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t span = alignment == 1 ? size : ((size / alignment + 1) | 1) * alignment;
  const size_t usable = (span / page + 1) * page;
  auto* const pages =
      static_cast<char*>(mmap(nullptr, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  require(pages != MAP_FAILED && mprotect(pages, usable, PROT_READ | PROT_WRITE) == 0, "map");
  char* const start = pages + usable - span;
  require(std::fread(start, 1, size, file) == size, "read");
  return {{pages, usable}, {start, size}};
}

}  // namespace

int main(int argc, char** argv) {
  std::FILE* const file = argc == 2 ? std::fopen(argv[1], "r+b") : nullptr;
  require(file != nullptr, "open");
  std::vector<Block> blocks;
  std::vector<long> positions;
  const auto placement = [&] { return reinterpret_cast<const uint64_t*>(blocks[0].bytes.data()); };
  for (uint64_t size = 0; std::fread(&size, sizeof(size), 1, file) == 1;) {
    positions.push_back(std::ftell(file));
    blocks.push_back(read_block(file, size, blocks.size() == 1 ? placement()[1] : 1));
  }
  constexpr size_t kFirstBuffer = 3;
  require(blocks.size() >= kFirstBuffer, "read");

  const Block& image = blocks[1];
  require(mprotect(image.pages.data(), image.pages.size(), PROT_READ | PROT_EXEC) == 0, "protect");
  __builtin___clear_cache(image.bytes.data(), image.bytes.data() + image.bytes.size());
  std::vector<void*> buffers;
  for (size_t i = kFirstBuffer; i < blocks.size(); ++i) buffers.push_back(blocks[i].bytes.data());
  const castiron::format::KernelCall call{.size = sizeof(call),
                                          .buffers = buffers.data(),
                                          .scalars = reinterpret_cast<const int64_t*>(blocks[2].bytes.data()),
                                          .task_count = 1,
                                          .worker_count = 1};
  reinterpret_cast<castiron::format::KernelFunction>(image.bytes.data() + placement()[0])(&call);

  for (size_t i = kFirstBuffer; i < blocks.size(); ++i) {
    const std::span<char> bytes = blocks[i].bytes;
    require(std::fseek(file, positions[i], SEEK_SET) == 0, "seek");
    require(std::fwrite(bytes.data(), 1, bytes.size(), file) == bytes.size(), "write");
  }
  require(std::fclose(file) == 0, "close");
}
