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

int64_t count_in_run(const runtime::Runner& runner, const castiron_input& input) {
  castiron_output* output = nullptr;
  const int64_t before = allocations;
  runtime::detail::check(castiron_runner_run(runner.get(), &input, 1, &output, 1));
  castiron_output_release(output);
  return allocations - before;
}

TEST(Allocation, ARepeatedShapeAllocatesNothing) {
  const runtime::Runner runner = affine().runner(2);
  const std::vector<float> x(30);
  const std::array<int64_t, 2> shape = {10, 3};
  EXPECT_GT(count_in_run(runner, runtime::input("x", shape, x.data())), 0);
  EXPECT_EQ(count_in_run(runner, runtime::input("x", shape, x.data())), 0);
}

TEST(Allocation, ALoopAllocatesNothing) {
  const runtime::Runner runner = counting().runner(2);
  const int64_t n = 1000;
  count_in_run(runner, runtime::input("n", {}, &n));
  EXPECT_EQ(count_in_run(runner, runtime::input("n", {}, &n)), 0);
}

}  // namespace
}  // namespace castiron::handmade
