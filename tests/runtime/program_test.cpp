// What the executor does with the programs of an engine.
#include <cfenv>
#include <limits>
#include <numeric>

#include "runtime/handmade.h"

namespace castiron::handmade {
namespace {

using format::Arithmetic;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using enum format::Space;

// An engine with no inputs, whose one launch writes an int64 output.
struct Probe : Handmade {
  Probe(format::KernelFunction kernel, int64_t tasks, int64_t results) {
    output("results", {std::to_string(results)}, DType::Int64);
    ProgramWriter program = run();
    program.output({program.constant(results)});
    launch = &program.launch(kernel, {program.buffer(Output, 0, program.constant(results * 8))},
                             program.constant(tasks));
  }

  std::vector<int64_t> results(int64_t threads = 1) const {
    const std::vector<runtime::Output> outputs = runner(threads).run({});
    const std::span<const int64_t> values = outputs.at(0).elements<int64_t>();
    return {values.begin(), values.end()};
  }

  format::LaunchT* launch;
};

int64_t& result(const Call* call) { return buffer<int64_t>(call, 0)[call->task]; }

int64_t compute(Arithmetic operation, int64_t left, int64_t right) {
  Probe probe([](const Call* call) { result(call) = call->scalars[0]; }, 1, 1);
  ProgramWriter run = probe.run();
  probe.launch->scalars = {run.compute(operation, run.constant(left), run.constant(right))};
  return probe.results().at(0);
}

TEST(Program, RunsAtEachBatchSizeInTurn) {
  for (const int threads : {1, 3}) {
    runtime::Runner runner = affine().runner(threads);
    for (const int batch : {1, 5, 0, 70000, 5, 5}) {
      std::vector<float> x(static_cast<size_t>(batch) * 3);
      std::iota(x.begin(), x.end(), 0.0F);
      std::vector<float> expected;
      for (size_t i = 0; i < x.size(); ++i)
        expected.push_back((x[i] * 2 + 10) * static_cast<float>(i % 3 + 1));
      EXPECT_EQ(run_affine(runner, x), expected);
    }
  }
}

TEST(Program, DivisionRoundsDown) {
  constexpr int64_t kLeast = std::numeric_limits<int64_t>::min();
  const std::vector<std::array<int64_t, 4>> cases = {{7, 2, 3, 1},    {-7, 2, -4, 1},        {7, -2, -4, -1},
                                                     {-7, -2, 3, -1}, {-6, 2, -3, 0},        {7, 0, 0, 0},
                                                     {7, -1, -7, 0},  {kLeast, 1, kLeast, 0}};
  for (const auto [left, right, quotient, remainder] : cases) {
    EXPECT_EQ(compute(Arithmetic::FloorDiv, left, right), quotient);
    EXPECT_EQ(compute(Arithmetic::Mod, left, right), remainder);
  }
  EXPECT_EQ(compute(Arithmetic::Mod, kLeast, -1), 0);
  EXPECT_EQ(compute(Arithmetic::Min, -3, 2), -3);
  EXPECT_EQ(compute(Arithmetic::Max, -3, 2), 2);
  EXPECT_EQ(compute(Arithmetic::Add, -3, 2), -1);
  for (const Arithmetic operation : {Arithmetic::Add, Arithmetic::Mul, Arithmetic::FloorDiv}) {
    EXPECT_THAT(failure(CASTIRON_INVALID_INPUT, [&] { compute(operation, kLeast, -1); }),
                HasSubstr("overflows 64 bits"));
  }
}

TEST(Program, FailedCheckNamesTheLayerAndLeavesTheRunnerUsable) {
  Handmade made = affine();
  ProgramWriter run = made.run();
  const Register batch = run.axis(0, 0);
  run.check({.condition = run.compute(Arithmetic::Add, batch, run.constant(-2)),
             .layer = "pool",
             .pieces = {"a window of 2 does not fit ", " rows"},
             .values = {batch}});
  runtime::Runner runner = made.runner();
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(run_affine(runner, {0, 0, 0, 1, 1, 1}), ElementsAre(10, 20, 30, 12, 24, 36));
    EXPECT_EQ(failure(CASTIRON_INVALID_INPUT, [&] { run_affine(runner, {1, 2, 3}); }),
              "layer 'pool': a window of 2 does not fit 1 rows\n"
              "  hint: the model cannot take an input of shape [1, 3]; give it other sizes");
  }
}

TEST(Program, ReportsTheFaultOfTheLowestTask) {
  static bool faulty = true;
  Probe probe(
      [](const Call* call) {
        result(call) = 0;
        if (faulty && call->task >= 40) *call->fault = {2, call->task};
      },
      100, 100);
  probe.launch->layers = {"gather", "relu"};
  probe.launch->faults = {"another", "index {} is out of range"};
  runtime::Runner runner = probe.runner(3);
  faulty = true;
  for (int i = 0; i < 20; ++i) {
    EXPECT_THAT(failure(CASTIRON_INVALID_INPUT, [&] { runner.run({}); }),
                testing::StartsWith("layer 'gather': index 40 is out of range\n"));
  }
  probe.launch->faults = {};
  EXPECT_THAT(failure(CASTIRON_INTERNAL, [&] { probe.results(); }), HasSubstr("unknown fault 2"));
  faulty = false;
  EXPECT_EQ(runner.run({}).size(), 1);
}

TEST(Program, EachWorkerHasItsOwnScratchAndPrefetchShare) {
  const auto kernel = [](const Call* call) {
    auto* scratch = static_cast<volatile int64_t*>(call->scratch);
    for (int i = 0; i < 1000; ++i) scratch[i] = call->task;
    const bool kept = std::count(scratch, scratch + 1000, call->task) == 1000;
    const bool aligned = reinterpret_cast<uintptr_t>(call->scratch) % format::kBufferAlignment == 0;
    const bool hinted =
        call->prefetch == buffer<char>(call, 1) + call->worker * 1024 && call->prefetch_bytes == 1024;
    result(call) = kept && aligned && hinted && call->worker_count == 3 && call->task_count == 2000 ? 1 : 0;
  };
  Probe probe(kernel, 2000, 2000);
  ProgramWriter run = probe.run();
  probe.variant().packed_bytes = 4096;
  probe.launch->buffers.push_back(run.buffer(Packed, 0, run.constant(3072), 1024));
  probe.launch->prefetch = static_cast<int32_t>(probe.launch->buffers.back());
  probe.launch->scratch_bytes = run.constant(8000);
  EXPECT_THAT(probe.results(3), Each(1));
}

TEST(Program, KernelsFlushDenormalsAndTheCallerKeepsItsMode) {
  static const volatile float least = std::numeric_limits<float>::min();
  static const volatile float one = 1;
  const Probe probe([](const Call* call) { result(call) = least / 2 == 0 && one + least == 1 ? 1 : 0; },
                    50000, 50000);
  std::fesetround(FE_UPWARD);
  const std::vector<int64_t> results = probe.results(2);
  const int rounding = std::fegetround();
  std::fesetround(FE_TONEAREST);
  EXPECT_THAT(results, Each(1));
  EXPECT_EQ(rounding, FE_UPWARD);
  EXPECT_GT(least / 2, 0);
}

TEST(Program, RefusesABufferOutsideItsSpace) {
  Handmade made = affine();
  made.variant().packed_bytes = 76;
  ProgramWriter run = made.run();
  run.launch([](const Call*) {}, {run.buffer(Packed, 0, run.constant(13), 64)}, run.constant(1));
  runtime::Runner runner = made.runner();
  EXPECT_THAT(failure(CASTIRON_INVALID_ENGINE, [&] { run_affine(runner, {1, 2, 3}); }),
              HasSubstr("puts 13 bytes at offset 64 of Packed memory, which has 76"));
}

TEST(Program, SurvivesAnArenaBeyondAnyMemory) {
  Handmade made = affine();
  ProgramWriter run = made.run();
  const Register extra = run.compute(Arithmetic::Add, run.axis(0, 0), run.constant(-1));
  const Register bytes = run.compute(Arithmetic::Add, run.times(extra, int64_t{1} << 58), run.constant(12));
  run.arena(bytes);
  run.launch([](const Call*) {}, {run.buffer(Arena, 0, bytes)}, run.constant(1));
  runtime::Runner runner = made.runner();
  for (int i = 0; i < 2; ++i) {
    EXPECT_THAT(run_affine(runner, {1, 1, 1}), ElementsAre(12, 24, 36));
    EXPECT_THAT(failure(CASTIRON_OUT_OF_MEMORY, [&] { run_affine(runner, std::vector<float>(6)); }),
                HasSubstr("bytes for the model's intermediate results"));
  }
}

TEST(Program, PacksLargeWeightsOneLaunchAtATime) {
  static constexpr int64_t kCount = 1'500'000;
  const auto accumulate = [](const Call* call) {
    buffer(call, 2)[call->task] += buffer(call, 0)[call->task] - buffer(call, 1)[call->task];
  };
  const auto count_right = [](const Call* call) {
    result(call) = 0;
    for (int64_t i = 0; i < kCount; ++i)
      result(call) += buffer(call, 1)[i] == static_cast<float>(i - 2) ? 1 : 0;
  };
  Probe probe(count_right, 1, 1);
  probe.variant().packed_bytes = kCount * 4;
  probe.launch->buffers.push_back(probe.run().buffer(Packed, 0, probe.run().constant(kCount * 4)));
  std::vector<float> ramp(kCount);
  std::iota(ramp.begin(), ramp.end(), 0.0F);
  ProgramWriter load = probe.load();
  const Register bytes = load.constant(kCount * 4);
  const auto plain = [&](const std::vector<float>& values) {
    return load.buffer(Weight, probe.weight(values), bytes);
  };
  const uint32_t ones = plain(std::vector<float>(kCount, 1));
  const uint32_t packed = load.buffer(Packed, 0, bytes);
  load.launch(accumulate, {plain(ramp), ones, packed}, load.constant(kCount));
  load.launch(accumulate, {ones, plain(std::vector<float>(kCount, 2)), packed}, load.constant(kCount));
  load.launch(accumulate, {ones, ones, packed}, load.constant(kCount));
  EXPECT_THAT(probe.results(2), ElementsAre(kCount));
}

TEST(Program, ProfileListsTheLaunchesThatRan) {
  runtime::Runner runner = affine().runner();
  const std::vector<float> x(12);
  std::vector<int64_t> shape = {4, 3};
  const std::vector inputs = {runtime::input("x", shape, x.data())};
  const std::vector<runtime::ProfileEntry> entries = runner.profile(inputs);
  ASSERT_EQ(entries.size(), 2);
  EXPECT_THAT(entries[0].layers, ElementsAre("scale", "cast"));
  EXPECT_EQ(entries[0].kernel, "kernel 1");
  EXPECT_EQ(entries[0].flops, 12);
  EXPECT_GE(entries[0].seconds, 0);
  EXPECT_THAT(entries[1].layers, ElementsAre("shift"));
  shape[0] = 0;
  EXPECT_THAT(runner.profile(inputs), testing::IsEmpty());
}

}  // namespace
}  // namespace castiron::handmade
