// The sizes that cost models assume for free axes. They steer choices and never limit what runs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/graph/graph.h"

namespace castiron::kernel {

class Estimate {
 public:
  explicit Estimate(std::map<std::string, int64_t> sizes) : sizes_(std::move(sizes)) {}

  // At least 1, and a double so that products of sizes cannot overflow.
  double operator()(const Dim& size) const;

 private:
  std::map<std::string, int64_t> sizes_;
};

// One estimate if `typical` gives every free axis a size; otherwise a small case and a large one.
std::vector<Estimate> likely_sizes(const graph::Graph& graph,
                                   const std::vector<std::pair<std::string, int64_t>>& typical);

}  // namespace castiron::kernel
