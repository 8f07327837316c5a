#include "runtime/fork.h"

#include <pthread.h>

#include "runtime/futex.h"

namespace castiron::runtime {
namespace {

std::atomic<uint32_t> generation = 1;
[[maybe_unused]] const int registered = ::pthread_atfork(nullptr, nullptr, [] { ++generation; });

}  // namespace

uint32_t process_generation() { return generation.load(std::memory_order_relaxed); }

void ForkSafeMutex::lock() {
  const uint32_t ours = process_generation();
  while (holder_generation_.exchange(ours) == ours) sleep_while(holder_generation_, ours);
}

void ForkSafeMutex::unlock() {
  holder_generation_.store(0);
  wake_all(holder_generation_);
}

}  // namespace castiron::runtime
