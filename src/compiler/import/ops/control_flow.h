// Branches and loops over Objects, which the builder sees as the tensors that they are made of.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/import/ops/object.h"

namespace castiron::ops {

class RanksDiffer : public Error {
 public:
  explicit RanksDiffer(const Error& error) : Error(error) {}
};

// See Builder::branch. Each callback may be called more than once. Throws RanksDiffer for tensors that do.
Objects branch(graph::Builder& builder, const Dim& condition, const std::function<Objects()>& then,
               const std::function<Objects()>& otherwise);

// What one iteration gives, and likewise what all of them do.
struct Iteration {
  std::optional<Expr> goes_on;  // a bool of one element, in a loop that has a condition
  Objects carried;
  std::vector<Sequence> appended;  // each follows that of the iteration before
  std::vector<Expr> stacked;       // along a new axis 0
};

struct Loop {
  std::optional<Dim> limit;
  std::optional<Expr> condition;
  Objects initial;
  // It may be called any number of times.
  std::function<Iteration(const Dim& index, const Objects& carried)> body;
};

Iteration repeat(graph::Builder& builder, const Loop& loop);
// The same as straight code, in which lists stay lists, if the loop is known to run a few times.
Iteration repeat_unrolling(graph::Builder& builder, const Loop& loop);

}  // namespace castiron::ops
