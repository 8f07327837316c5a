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
    if (runner.interruption_.try_begin()) return;
    throw Error(ErrorKind::InvalidArgument, "the runner is in use by another call",
                "a runner serves one call at a time; give each thread its own");
  }

  ~Call() {
    runner_.executor_.spaces().release_outputs();
    for (OwnedOutput& output : runner_.outputs_) output.reset();
    runner_.interruption_.end();
  }

  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  // `step` executes the instruction at a position, and returns the next position.
  void execute(std::span<const castiron_input> inputs, const auto& step) const {
    runner_.prepare_for(inputs);
    const ThreadPool::Session session(runner_.pool_);
    for (size_t position = 0; position < runner_.executor_.body_size();) position = step(position);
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
      interruption_(settings.should_stop, settings.should_stop_context),
      executor_({engine_->reader(), loaded_.image, *loaded_.image.variant->run()}, pool_, interruption_),
      outputs_(engine_->outputs().size()) {
  executor_.spaces().set_sources(binder_.data());
}

void Runner::prepare_for(std::span<const castiron_input> inputs) {
  binder_.bind(inputs);
  if (prepared_ && prepared_shapes_ == binder_.shapes()) return;
  binder_.check_agreement();
  prepared_ = false;
  prepared_shapes_ = binder_.shapes();
  executor_.set_up(prepared_shapes_);
  prepared_ = true;
}

void Runner::run(std::span<const castiron_input> inputs, std::span<castiron_output*> outputs) {
  const Call call(*this);
  call.execute(inputs, [this](size_t position) { return executor_.step(position); });
  const std::span<OwnedOutput> parts = executor_.spaces().finish_outputs();
  const Signature& signature = engine_->output_signature();
  for (size_t i = 0; i < outputs.size(); ++i) {
    const size_t first = signature.first_part(i);
    outputs_[i] =
        join_output(signature.specs()[i], parts.subspan(first, signature.first_part(i + 1) - first));
  }
  for (size_t i = 0; i < outputs.size(); ++i) outputs[i] = outputs_[i].release();
}

std::vector<LaunchTime> Runner::profile(std::span<const castiron_input> inputs) {
  using Clock = std::chrono::steady_clock;
  const Call call(*this);
  std::vector<LaunchTime> times(executor_.body_size());
  call.execute(inputs, [&](size_t position) {
    const format::Launch* launch = executor_.active_launch(position);
    if (launch == nullptr) return executor_.step(position);
    LaunchTime& time = times[position];
    const Clock::time_point start = Clock::now();
    const size_t next = executor_.step(position);
    time.seconds += std::chrono::duration<double>(Clock::now() - start).count();
    time.flops += executor_.registers().peek(launch->flops()).value_or(0);
    ++time.count;
    return next;
  });

  const format::Variant& variant = *loaded_.image.variant;
  for (uint32_t position = 0; position < times.size(); ++position) {
    if (times[position].count == 0) continue;
    const format::Launch& launch = *variant.run()->body()->Get(position)->operation_as_Launch();
    times[position].kernel = variant.kernels()->Get(launch.kernel())->description()->str();
    for (const flatbuffers::String* layer : *launch.layers()) times[position].layers.push_back(layer->str());
  }
  std::erase_if(times, [](const LaunchTime& time) { return time.count == 0; });
  return times;
}

}  // namespace castiron::runtime
