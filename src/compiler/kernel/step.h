// One launch of a kernel, as schedules hand it to the planner.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compiler/fusion/buffer.h"
#include "compiler/kernel/builder.h"

namespace castiron::kernel {

struct Step {
  std::shared_ptr<const Function> function;
  std::string description;

  fusion::BufferId output = -1;
  std::vector<fusion::BufferId> buffers;  // by slot, the output among them
  std::vector<Dim> scalars;
  Dim tasks = 1;
  Dim scratch_bytes;

  // The packed weights that it streams, which the launch before it may start to fetch.
  fusion::BufferId weights = -1;

  std::vector<std::string> layers;
  Dim flops;
  std::vector<std::string> faults;
};

// All the launches of one variant.
struct Schedule {
  std::vector<fusion::Buffer> buffers;
  std::vector<Step> load;  // these write the Derived buffers
  std::vector<Step> run;
};

}  // namespace castiron::kernel
