// Runs an engine on each feed that arrives on stdin, and writes the outputs to stdout. It is a program of its
// own so that it can run under an emulator, and so that a kernel that crashes fails one test.
#include <sys/mman.h>
#include <unistd.h>

#include <iostream>

#include "castiron/runtime.hpp"
#include "exchange.h"

namespace {

using namespace castiron;

constexpr int kUnusable = 77;

// A copy that ends where an unreadable page begins, or begins where one ends.
const void* beside_guard_page(const std::string& bytes, bool at_end) {
  const auto page = static_cast<size_t>(sysconf(_SC_PAGESIZE));
  const size_t room = (bytes.size() + page - 1) / page * page;
  char* start =
      static_cast<char*>(mmap(nullptr, room + 2 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) +
      page;
  mprotect(start, room, PROT_READ | PROT_WRITE);
  if (at_end) start += room - bytes.size();
  bytes.copy(start, bytes.size());
  return start;
}

int run_all(const char* path) {
  const auto engine = runtime::Engine::open(path);
  if (!engine.variants().front().usable) return kUnusable;
  runtime::Runner serial = engine.runner({.threads = 1});
  runtime::Runner parallel = engine.runner({.threads = 3});
  const std::vector<runtime::TensorSpec> specs = engine.inputs();

  for (std::vector<testing::RawTensor> feed(specs.size()); testing::read_tensor(std::cin, feed.front());) {
    for (size_t i = 1; i < feed.size(); ++i) testing::read_tensor(std::cin, feed[i]);
    for (runtime::Runner* runner : {&serial, &parallel}) {
      std::vector<runtime::Input> inputs;
      for (size_t i = 0; i < feed.size(); ++i) {
        inputs.push_back(runtime::input(specs[i].name.c_str(), static_cast<castiron_dtype>(feed[i].dtype),
                                        feed[i].shape, beside_guard_page(feed[i].bytes, runner == &serial)));
      }
      for (const runtime::Output& output : runner->run(inputs)) {
        testing::write_tensor(std::cout, output.dtype(), output.shape(), output.bytes());
      }
    }
  }
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return argc == 2 ? run_all(argv[1]) : 2;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
