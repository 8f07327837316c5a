// Runs numbered tasks on a fixed set of workers, of which the calling thread is the first.
#pragma once

#include <cstdint>
#include <memory>

#include "runtime/host_cpu.h"

namespace castiron::runtime {

// Each worker takes a contiguous range of tasks from its start, and then steals from the end of the others'.
// A worker that is asleep or descheduled therefore delays nothing but a task that it has begun.
// One thread at a time may use a pool.
class ThreadPool {
 public:
  // Computes tasks `begin` to `end - 1`. It must not throw.
  using Work = void (*)(const void* context, int64_t begin, int64_t end, int worker);

  // A series of calls to run(), during which workers spin rather than sleep, and the calling thread has the
  // kernels' floating-point mode. In a forked child, the first one starts new threads.
  class Session {
   public:
    explicit Session(ThreadPool& pool);
    ~Session();
    Session(const Session&) = delete;
    Session& operator=(const Session&) = delete;

   private:
    ThreadPool& pool_;
    KernelFloatMode mode_;
  };

  explicit ThreadPool(int workers);
  ~ThreadPool();
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;

  int workers() const { return workers_; }

  // Returns when all `tasks` are done. Needs a Session.
  void run(int64_t tasks, Work work, const void* context) {
    if (workers_ == 1 || tasks <= 1) {
      work(context, 0, tasks, 0);
    } else {
      run_in_parallel(tasks, work, context);
    }
  }

 private:
  class Crew;

  void run_in_parallel(int64_t tasks, Work work, const void* context);

  int workers_;
  std::unique_ptr<Crew> crew_;  // null if there is one worker
};

}  // namespace castiron::runtime
