// Runs the same tasks many times over, each round after the one before.
#pragma once

#include <atomic>
#include <cstdint>
#include <vector>

#include "runtime/spin.h"
#include "runtime/thread_pool.h"

namespace castiron::runtime {

// The tasks are cut into one lane for each worker, who keeps it, and so finds its data in its own cache.
// Between rounds, workers only read each other's counters. The lane of a worker that is asleep or descheduled
// is served by the others until it returns.
class Rounds {
 public:
  // Computes tasks `begin` to `end - 1` of a round. If it returns false, that round is the last. It must not
  // throw.
  using Work = bool (*)(const void* context, int64_t begin, int64_t end, int worker, int64_t round);

  explicit Rounds(ThreadPool& pool) : pool_(pool), lanes_(pool.workers()) {}

  // Needs a ThreadPool::Session.
  void run(int64_t rounds, int64_t tasks, Work work, const void* context);

 private:
  // Counts of rounds. Others read `begun` only when they have waited long, so claiming a round is cheap.
  struct Lane {
    alignas(kNoSharing) std::atomic<int64_t> begun = 0;
    int64_t first_task = 0;
    int64_t end_task = 0;
    alignas(kNoSharing) std::atomic<int64_t> done = 0;
  };

  void serve(Lane& own, int worker);
  bool try_run(Lane& lane, int64_t round, int worker);

  ThreadPool& pool_;
  std::vector<Lane> lanes_;
  int64_t lanes_used_ = 0;
  Work work_ = nullptr;
  const void* context_ = nullptr;
  std::atomic<int64_t> end_ = 0;
};

}  // namespace castiron::runtime
