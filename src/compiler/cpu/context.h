// What the schedules of one CPU variant share.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "compiler/fusion/group.h"
#include "compiler/kernel/estimate.h"
#include "compiler/kernel/writer.h"
#include "compiler/target/cpu_target.h"

namespace castiron::cpu {

using kernel::Estimate;
using kernel::Val;
using kernel::Writer;

// One legal way to compute a group.
struct Candidate {
  std::string description;
  std::function<double(const Estimate&)> cycles;  // on one core
  std::function<void()> emit;
};

// The candidate that is never far behind the best, whichever of the estimates comes true.
size_t least_regret(std::span<const Candidate> candidates, std::span<const Estimate> estimates);

class Context {
 public:
  Context(const CpuTarget& target, std::vector<Estimate> estimates, std::vector<fusion::Buffer> buffers);

  const CpuTarget& target() const { return *target_; }
  const std::vector<Estimate>& estimates() const { return estimates_; }
  const Estimate& smallest() const { return estimates_.front(); }
  const Estimate& largest() const { return estimates_.back(); }

  // A full register of `element`.
  kernel::Type vector_of(DType element) const;

  fusion::BufferId temporary(const Dim& bytes);
  bool is_known_at_load(fusion::BufferId buffer) const;

  // The buffer that `write` fills: once at load if all that it reads is known by then, and otherwise in each
  // run. A second request with the same `key` shares the first one's buffer.
  fusion::BufferId derive(const std::string& key, const Dim& bytes,
                          const std::function<kernel::Step(fusion::BufferId)>& write);

  // The steps that follow belong to `group`.
  void begin(const fusion::Group& group);
  void begin(const fusion::Chain& chain);
  void add(kernel::Step step, const Dim& flops = 0);
  void add(const fusion::Control& control) { schedule_.run.emplace_back(control); }

  kernel::Schedule finish() { return std::move(schedule_); }

 private:
  const CpuTarget* target_;
  std::vector<Estimate> estimates_;
  std::vector<std::string> layers_;
  Dim has_work_;  // 1 or 0
  std::map<std::string, fusion::BufferId> derived_;
  kernel::Schedule schedule_;
};

}  // namespace castiron::cpu
