// A graph cut into fused groups, each of which reads buffers and writes one.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/fusion/buffer.h"
#include "compiler/fusion/layout.h"
#include "compiler/graph/graph.h"

namespace castiron::fusion {

struct Group {
  graph::Value result;
  View output;
  AxisOrder order;  // of the output

  // The product or reduction that `result` is an elementwise function of, if any.
  graph::Value anchor;
  // The operands of a Conv, MatMul or WindowReduce.
  std::vector<View> operands;

  // The values that it computes, and those that it loads in order to do so.
  std::vector<graph::Value> members;
  std::map<graph::Value, View> sources;

  // The user's layers, the anchor's first.
  std::vector<std::string> layers;
};

struct Fused {
  std::vector<Buffer> buffers;
  std::vector<Group> groups;  // in the order in which they run
};

// A convolution with so few channels in a group that it reads its input in any layout.
bool is_thin_convolution(graph::Value conv);
// One filter for each channel.
bool is_depthwise_convolution(graph::Value conv);

// The groups refer to `graph`. Level 3 also lets a group write over a source that nothing else needs.
Fused fuse(const graph::Graph& graph, int opt_level);

std::string to_text(const Fused& fused);

}  // namespace castiron::fusion
