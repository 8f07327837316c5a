// One function for each primitive that computes or moves elements.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/graph/graph.h"

namespace castiron::reference {

using Symbols = std::map<std::string, int64_t>;

// One node at actual sizes.
struct Call {
  const graph::Node& node;
  const std::vector<Tensor>& operands;
  const Symbols& symbols;

  std::vector<int64_t> evaluate(const std::vector<Dim>& sizes) const;
};

// Each fills `result`, which has the node's type and at least one element, and starts as zeros.
void compute(const graph::Unary& unary, const Call& call, Tensor& result);
void compute(const graph::Binary& binary, const Call& call, Tensor& result);
void compute(const graph::Select& select, const Call& call, Tensor& result);
void compute(const graph::Cast& cast, const Call& call, Tensor& result);

void compute(const graph::Sizes& sizes, const Call& call, Tensor& result);
void compute(const graph::Iota& iota, const Call& call, Tensor& result);
void compute(const graph::Transpose& transpose, const Call& call, Tensor& result);
void compute(const graph::Broadcast& broadcast, const Call& call, Tensor& result);
void compute(const graph::Slice& slice, const Call& call, Tensor& result);
void compute(const graph::Pad& pad, const Call& call, Tensor& result);
void compute(const graph::Concat& concat, const Call& call, Tensor& result);
void compute(const graph::Gather& gather, const Call& call, Tensor& result);

void compute(const graph::Reduce& reduce, const Call& call, Tensor& result);
void compute(const graph::WindowReduce& reduce, const Call& call, Tensor& result);
void compute(const graph::MatMul& matmul, const Call& call, Tensor& result);
void compute(const graph::Conv& conv, const Call& call, Tensor& result);

}  // namespace castiron::reference
