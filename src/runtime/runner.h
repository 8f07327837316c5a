// Runs an engine, with threads and working memory of its own.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "castiron/runtime.h"
#include "runtime/engine.h"
#include "runtime/executor.h"
#include "runtime/input_binder.h"
#include "runtime/output.h"
#include "runtime/thread_pool.h"

namespace castiron::runtime {

// Zero and empty stand for the defaults.
struct RunnerSettings {
  std::string_view device;
  int64_t threads = 0;
  std::string_view variant;
};

struct LaunchTime {
  std::vector<std::string> layers;
  std::string kernel;
  double seconds;
  int64_t flops;
};

// A call that overlaps another is an Error.
class Runner {
 public:
  Runner(std::shared_ptr<const Engine> engine, const RunnerSettings& settings);

  const Engine& engine() const { return *engine_; }
  const char* variant() const { return engine_->variants()[variant_].name; }
  int threads() const { return pool_.workers(); }

  // `outputs` has a place for each of the engine's, and is written only on success.
  void run(std::span<const castiron_input> inputs, std::span<castiron_output*> outputs);
  std::vector<LaunchTime> profile(std::span<const castiron_input> inputs);

 private:
  class Call;

  void plan_for(std::span<const castiron_input> inputs);

  std::shared_ptr<const Engine> engine_;
  size_t variant_;
  ThreadPool pool_;
  const LoadedVariant& loaded_;
  InputBinder binder_;
  Executor executor_;
  std::optional<std::vector<Shape>> planned_shapes_;

  // Those of the call in progress.
  std::vector<OwnedOutput> outputs_;
  std::vector<std::byte*> output_data_;
  std::atomic<bool> busy_ = false;
};

}  // namespace castiron::runtime
