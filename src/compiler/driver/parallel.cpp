#include "compiler/driver/parallel.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

namespace castiron::driver {
namespace {

size_t usable_cpus() {
  cpu_set_t allowed;
  return sched_getaffinity(0, sizeof(allowed), &allowed) == 0 ? CPU_COUNT(&allowed)
                                                              : std::thread::hardware_concurrency();
}

}  // namespace

void in_parallel(size_t count, const std::function<void(size_t)>& work,
                 const std::function<void(size_t)>& report) {
  std::atomic<size_t> next = 0;
  std::atomic<size_t> done = 0;
  std::mutex mutex;
  std::exception_ptr failure;
  const auto drain = [&](bool reports) {
    try {
      for (size_t item = next++; item < count; item = next++) {
        if (reports) report(done);
        work(item);
        ++done;
      }
    } catch (...) {
      next = count;
      const std::scoped_lock lock(mutex);
      if (!failure) failure = std::current_exception();
    }
  };
  {
    std::vector<std::jthread> helpers;
    try {
      while (helpers.size() + 1 < std::min(usable_cpus(), count)) helpers.emplace_back(drain, false);
    } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads only take longer
    }
    drain(true);
  }
  if (failure) std::rethrow_exception(failure);
  report(count);
}

}  // namespace castiron::driver
