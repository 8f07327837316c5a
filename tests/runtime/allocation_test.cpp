// A run at unchanged shapes allocates only its outputs, which come from malloc.
#include <atomic>
#include <cstdlib>
#include <new>

#include "runtime/handmade.h"

namespace {
std::atomic<int64_t> allocations = 0;
}

[[gnu::noinline]] void* operator new(size_t bytes) {
  ++allocations;
  if (void* memory = std::malloc(bytes)) return memory;
  throw std::bad_alloc();
}
[[gnu::noinline]] void operator delete(void* memory) noexcept { std::free(memory); }
[[gnu::noinline]] void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }

namespace castiron::handmade {
namespace {

TEST(Allocation, OnlyANewShapeAllocates) {
  const runtime::Runner runner = affine().runner(2);
  const std::vector<float> x(30);
  const auto count_in_run = [&](int64_t batch) {
    const std::array<int64_t, 2> shape = {batch, 3};
    const castiron_input input = runtime::input("x", shape, x.data());
    castiron_output* output = nullptr;
    const int64_t before = allocations;
    runtime::detail::check(castiron_runner_run(runner.get(), &input, 1, &output, 1));
    castiron_output_release(output);
    return allocations - before;
  };
  for (const int64_t batch : {10, 3}) {
    EXPECT_GT(count_in_run(batch), 0);
    EXPECT_EQ(count_in_run(batch), 0);
  }
}

}  // namespace
}  // namespace castiron::handmade
