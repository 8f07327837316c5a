#include <algorithm>
#include <chrono>
#include <functional>
#include <span>

#include "cli/commands/commands.h"
#include "cli/console.h"
#include "cli/feeds.h"
#include "cli/input_files.h"
#include "cli/json.h"
#include "cli/random_inputs.h"
#include "cli/running.h"
#include "cli/statistics.h"
#include "cli/subject.h"

namespace castiron::cli {
namespace {

using Clock = std::chrono::steady_clock;
using runtime::ProfileEntry;

constexpr int64_t kWarmUpRuns = 3;
constexpr int64_t kFewestRuns = 10;
constexpr int64_t kMostProfiles = 100;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

struct Measurement {
  std::string variant;
  int64_t threads;
  std::vector<NamedTensor> inputs;
  std::vector<double> seconds;  // of each run
  std::vector<ProfileEntry> profile;
};

std::vector<double> time_runs(runtime::Runner& runner, std::span<const runtime::Input> inputs,
                              const Options& options) {
  for (int64_t i = 0; i < kWarmUpRuns; ++i) runner.run(inputs);
  std::vector<double> seconds;
  const Clock::time_point first = Clock::now();
  while (std::ssize(seconds) < options.runs.value_or(kFewestRuns) ||
         (!options.runs && seconds_since(first) < options.seconds)) {
    const Clock::time_point start = Clock::now();
    runner.run(inputs);
    seconds.push_back(seconds_since(start));
  }
  return seconds;
}

// Each launch with its median time. The same inputs always lead to the same launches.
std::vector<ProfileEntry> median_profile(runtime::Runner& runner, std::span<const runtime::Input> inputs,
                                         int64_t runs) {
  std::vector<ProfileEntry> profile;
  std::vector<std::vector<double>> seconds;
  for (int64_t run = 0; run < runs; ++run) {
    profile = runner.profile(inputs);
    seconds.resize(profile.size());
    for (size_t i = 0; i < profile.size(); ++i) seconds[i].push_back(profile[i].seconds);
  }
  for (size_t i = 0; i < profile.size(); ++i) profile[i].seconds = quantile(seconds[i], 0.5);
  return profile;
}

Measurement measure(const Options& options) {
  const Subject subject(options.file);
  const InputFiles files(options);
  const runtime::Engine engine = subject.engine(options);
  runtime::Runner runner = create_runner(engine, options);
  const std::vector<runtime::TensorSpec> specs = engine.inputs();
  Measurement result{runner.variant(), runner.threads(),
                     with_random_inputs(files.feeds(specs), specs, options.compile)};
  const Feeds feeds(result.inputs, specs);
  const std::span<const runtime::Input> inputs = feeds.inputs();

  const ProgressLine line;
  line.show({"measuring"});
  result.seconds = time_runs(runner, inputs, options);
  if (options.profile) {
    line.show({"profiling"});
    result.profile = median_profile(runner, inputs, std::min(std::ssize(result.seconds), kMostProfiles));
  }
  return result;
}

ProfileEntry total_of(std::span<const ProfileEntry> profile) {
  ProfileEntry total{.layers = {"total"}};
  for (const ProfileEntry& entry : profile) {
    total.seconds += entry.seconds;
    total.flops += entry.flops;
  }
  return total;
}

double gigaflops(const ProfileEntry& entry) {
  return entry.seconds > 0 ? static_cast<double>(entry.flops) / entry.seconds / 1e9 : 0;
}

double share(const ProfileEntry& entry, const ProfileEntry& total) {
  return total.seconds > 0 ? entry.seconds / total.seconds : 0;
}

void print_profile(std::vector<ProfileEntry> profile) {
  const ProfileEntry total = total_of(profile);
  profile.push_back(total);
  Table table("lrrrll");
  table.add({"layer", "ms", "share", "GFLOP/s", "kernel", "fused with"});
  for (const ProfileEntry& entry : profile) {
    const std::span<const std::string> layers = entry.layers;
    table.add({layers.empty() ? "" : layers.front(), text("{:.3f}", 1000 * entry.seconds),
               text("{:.1f}%", 100 * share(entry, total)),
               entry.flops > 0 ? text("{:.1f}", gigaflops(entry)) : "",
               entry.count > 1 ? text("{}, {} times", entry.kernel, entry.count) : entry.kernel,
               layers.empty() ? "" : join(layers.subspan(1))});
  }
  table.print();
  print_line();
}

void print_text(const Measurement& result, const Options& options) {
  if (options.profile) print_profile(result.profile);
  const auto at = [&](double fraction) { return milliseconds_text(quantile(result.seconds, fraction)); };
  std::vector<std::string> setting = {counted(std::ssize(result.seconds), "run"),
                                      counted(result.threads, "thread"), printable(result.variant)};
  for (const auto& [name, tensor] : result.inputs) {
    setting.push_back(text("{} {}", in_quotes(name), list_text(tensor.shape())));
  }
  print_line(text("median {} ms, p90 {} ms, min {} ms ({})", at(0.5), at(0.9), at(0), join(setting)));
}

Json json_of(const Measurement& result, const Options& options) {
  Json json = {{"file", options.file.native()},
               {"variant", result.variant},
               {"threads", result.threads},
               {"inputs", Json::array()},
               {"runs", result.seconds.size()},
               {"median_ms", 1000 * quantile(result.seconds, 0.5)},
               {"p90_ms", 1000 * quantile(result.seconds, 0.9)},
               {"min_ms", 1000 * quantile(result.seconds, 0)}};
  for (const auto& [name, tensor] : result.inputs) {
    json["inputs"].push_back(
        {{"name", name}, {"dtype", dtype_name(tensor.dtype())}, {"shape", tensor.shape()}});
  }
  if (options.profile) json["profile"] = Json::array();
  const ProfileEntry total = total_of(result.profile);
  for (const ProfileEntry& entry : result.profile) {
    json["profile"].push_back({{"layers", entry.layers},
                               {"kernel", entry.kernel},
                               {"count", entry.count},
                               {"ms", 1000 * entry.seconds},
                               {"share", share(entry, total)},
                               {"flops", entry.flops},
                               {"gflops", gigaflops(entry)}});
  }
  return json;
}

}  // namespace

void bench_command(const Options& options) {
  const Measurement result = measure(options);
  if (options.json) {
    print_json(json_of(result, options));
  } else {
    print_text(result, options);
  }
}

}  // namespace castiron::cli
