// The thread pool, and engines shared between threads and across a fork.
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <random>
#include <thread>

#include "runtime/handmade.h"
#include "runtime/thread_pool.h"

namespace castiron::handmade {
namespace {

using runtime::ThreadPool;
using testing::ElementsAre;

// A broken pool hangs these tests; the alarm ends them.
class Threads : public testing::Test {
 protected:
  void SetUp() override { ::alarm(300); }
  void TearDown() override { ::alarm(0); }
};

void wait_until(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::microseconds(100));
}

void run_tasks(ThreadPool& pool, int64_t tasks, const std::function<void(int64_t task, int worker)>& task) {
  const ThreadPool::Session session(pool);
  const auto work = [](const void* context, int64_t begin, int64_t end, int worker) {
    for (int64_t i = begin; i < end; ++i) (*static_cast<decltype(&task)>(context))(i, worker);
  };
  pool.run(tasks, work, &task);
}

// Of the second of two workers, once it has gone to sleep.
pid_t sleeping_worker(ThreadPool& pool) {
  std::atomic<pid_t> thread = 0;
  run_tasks(pool, 2, [&](int64_t, int worker) {
    if (worker == 1) thread = ::gettid();
    wait_until([&] { return thread != 0; });
  });
  wait_until([&] {
    std::string status;
    std::getline(std::ifstream(text("/proc/self/task/{}/stat", thread.load())), status);
    return status.find("(castiron) S") != std::string::npos;
  });
  return thread;
}

TEST_F(Threads, EachTaskRunsOnce) {
  std::mt19937 random(1);
  for (const int workers : {1, 2, 3, 8}) {
    ThreadPool pool(workers);
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> runs(random() % (round % 50 == 0 ? 10000 : 12));
      run_tasks(pool, std::ssize(runs),
                [&](int64_t task, int worker) { runs.at(task) += worker < workers ? 1 : 2; });
      ASSERT_EQ(std::ranges::count(runs, 1), runs.size());
    }
  }
}

TEST_F(Threads, TaskNumbersMayExceed32Bits) {
  constexpr int64_t kTasks = (int64_t{1} << 40) + 7;
  static std::atomic<int64_t> covered;
  covered = 0;
  ThreadPool pool(3);
  const ThreadPool::Session session(pool);
  pool.run(kTasks, [](const void*, int64_t begin, int64_t end, int) { covered += end - begin; }, nullptr);
  EXPECT_EQ(covered, kTasks);
}

TEST_F(Threads, AnIdleWorkerStealsFromTheEndOfABusyOnesRange) {
  ThreadPool pool(2);
  std::array<std::vector<int64_t>, 2> taken;
  std::atomic<int> started = 0;
  std::atomic<int> done = 0;
  run_tasks(pool, 8, [&](int64_t task, int worker) {
    taken.at(worker).push_back(task);
    ++started;
    wait_until([&] { return worker == 0 ? done == 7 : started >= 2; });
    ++done;
  });
  EXPECT_THAT(taken, ElementsAre(ElementsAre(0), ElementsAre(4, 5, 6, 7, 3, 2, 1)));
}

TEST_F(Threads, ALaunchDoesNotWaitForAnIdleWorkerThatCannotRun) {
  static std::atomic<bool> held;
  ThreadPool pool(2);
  const auto previous = std::signal(SIGPROF, [](int) {
    for (held = true; held;) ::sched_yield();
  });
  ::tgkill(::getpid(), sleeping_worker(pool), SIGPROF);
  wait_until([] { return held.load(); });
  std::vector<int64_t> taken;
  run_tasks(pool, 6, [&](int64_t task, int) { taken.push_back(task); });
  held = false;
  std::signal(SIGPROF, previous);
  EXPECT_THAT(taken, ElementsAre(0, 1, 2, 5, 4, 3));
}

TEST_F(Threads, WorkersSleepAfterARunAndWakeForTheNext) {
  ThreadPool pool(2);
  EXPECT_EQ(sleeping_worker(pool), sleeping_worker(pool));
}

TEST_F(Threads, AForkedChildGetsWorkersOfItsOwn) {
  auto pool = std::make_unique<ThreadPool>(2);
  auto unused = std::make_unique<ThreadPool>(2);
  runtime::Runner runner = affine().runner(2);
  const pid_t parents_worker = sleeping_worker(*pool);
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(300);
    const bool right = sleeping_worker(*pool) != parents_worker &&
                       run_affine(runner, {0, 0, 0, 1, 1, 1}) == std::vector<float>{10, 20, 30, 12, 24, 36};
    pool.reset();
    unused.reset();
    ::_exit(right ? 0 : 1);
  }
  int status = -1;
  ::waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(sleeping_worker(*pool), parents_worker);
}

TEST_F(Threads, RunnersOnManyThreadsShareOneLoad) {
  const runtime::Engine engine = affine().engine();
  const int loads = affine_loads();
  std::vector<std::jthread> threads;
  for (const float x : {0.0F, 1.0F, 2.0F, 3.0F, 4.0F, 5.0F}) {
    threads.emplace_back([&engine, x] {
      runtime::Runner runner = engine.runner({.threads = 2});
      for (int i = 0; i < 200; ++i) {
        ASSERT_THAT(run_affine(runner, {x, 0, 0, 0, 0, x}),
                    ElementsAre(10 + 2 * x, 20, 30, 10, 20, 30 + 6 * x));
      }
    });
  }
  threads.clear();
  EXPECT_EQ(affine_loads(), loads + 1);
}

TEST_F(Threads, ACallThatOverlapsAnotherFails) {
  static std::atomic<bool> inside;
  Handmade made;
  made.run().launch(
      [](const Call*) {
        inside = true;
        wait_until([] { return !inside; });
      },
      {}, made.run().constant(1));
  runtime::Runner runner = made.runner();
  const std::jthread first([&] { EXPECT_NO_THROW(runner.run({})); });
  wait_until([] { return inside.load(); });
  EXPECT_THAT(failure(CASTIRON_INVALID_ARGUMENT, [&] { runner.run({}); }),
              testing::HasSubstr("the runner is in use by another call"));
  inside = false;
}

}  // namespace
}  // namespace castiron::handmade
