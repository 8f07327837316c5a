#include "runtime/runner.h"

#include <algorithm>
#include <chrono>
#include <utility>

#include "runtime/cpu_count.h"

namespace castiron::runtime {
namespace {

constexpr int kMostThreads = 1024;

size_t choose_for_device(const Engine& engine, const RunnerSettings& settings) {
  if (!settings.device.empty() && settings.device != "auto" && settings.device != "cpu") {
    throw Error(ErrorKind::InvalidArgument, text("device {} is unknown", in_quotes(settings.device)),
                "use 'auto' or 'cpu'");
  }
  return engine.choose(settings.variant);
}

int thread_count(int64_t asked) {
  if (asked == 0) return std::min(usable_cores(allowed_cpus()), kMostThreads);
  if (asked > 0 && asked <= kMostThreads) return static_cast<int>(asked);
  throw Error(ErrorKind::InvalidArgument, text("cannot run on {} threads", asked),
              text("ask for 1 to {}, or leave the number out to use each core", kMostThreads));
}

}  // namespace

// Holds the runner for one call, and frees the outputs that were not handed over.
class Runner::Call {
 public:
  explicit Call(Runner& runner) : runner_(runner) {
    if (!runner.busy_.exchange(true, std::memory_order_acquire)) return;
    throw Error(ErrorKind::InvalidArgument, "the runner is in use by another call",
                "a runner serves one call at a time; give each thread its own");
  }

  ~Call() {
    for (OwnedOutput& output : runner_.outputs_) output.reset();
    runner_.busy_.store(false, std::memory_order_release);
  }

  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // Calls `tick` before the first launch and after each.
  void execute(std::span<const castiron_input> inputs, const auto& tick) const {
    runner_.plan_for(inputs);
    const Plan& plan = runner_.executor_.plan();
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      runner_.outputs_[i] = allocate_output(runner_.engine_->outputs()[i], plan.outputs[i]);
      runner_.output_data_[i] = static_cast<std::byte*>(runner_.outputs_[i]->data);
    }
    const Externals externals = {runner_.binder_.data(), runner_.output_data_};
    const ThreadPool::Session session(runner_.pool_);
    tick();
    for (size_t i = 0; i < plan.launches.size(); ++i) {
      runner_.executor_.launch(i, externals);
      tick();
    }
  }

 private:
  Runner& runner_;
};

Runner::Runner(std::shared_ptr<const Engine> engine, const RunnerSettings& settings)
    : engine_(std::move(engine)),
      variant_(choose_for_device(*engine_, settings)),
      pool_(thread_count(settings.threads)),
      loaded_(engine_->load(variant_, pool_)),
      binder_(*engine_, loaded_),
      executor_(loaded_.image, pool_),
      outputs_(engine_->outputs().size()),
      output_data_(engine_->outputs().size()) {}

void Runner::plan_for(std::span<const castiron_input> inputs) {
  binder_.bind(inputs);
  if (planned_shapes_ == binder_.shapes()) return;
  binder_.check_agreement();
  const format::Variant& variant = *loaded_.image.variant;
  Plan plan = make_plan(engine_->reader(), variant, *variant.run(), binder_.shapes());
  planned_shapes_.reset();
  executor_.adopt(std::move(plan));
  planned_shapes_ = binder_.shapes();
}

void Runner::run(std::span<const castiron_input> inputs, std::span<castiron_output*> outputs) {
  const Call call(*this);
  call.execute(inputs, [] {});
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = outputs_[i].release();
}

std::vector<LaunchTime> Runner::profile(std::span<const castiron_input> inputs) {
  using Clock = std::chrono::steady_clock;
  const Call call(*this);
  const format::Variant& variant = *loaded_.image.variant;
  std::vector<Clock::time_point> ticks;
  ticks.reserve(variant.run()->body()->size() + 1);
  call.execute(inputs, [&] { ticks.push_back(Clock::now()); });

  std::vector<LaunchTime> times;
  for (const PlannedLaunch& launch : executor_.plan().launches) {
    const std::chrono::duration<double> duration = ticks[times.size() + 1] - ticks[times.size()];
    LaunchTime& time = times.emplace_back(
        LaunchTime{.kernel = variant.kernels()->Get(launch.source->kernel())->description()->str(),
                   .seconds = duration.count(),
                   .flops = launch.flops});
    for (const flatbuffers::String* layer : *launch.source->layers()) time.layers.push_back(layer->str());
  }
  return times;
}

}  // namespace castiron::runtime
