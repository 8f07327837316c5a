// Where values lie in memory. Layout belongs to buffers, never to the graph.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/graph/dim.h"
#include "support/tensor.h"

namespace castiron::fusion {

enum class Storage : uint8_t {
  Input,
  Output,
  Temporary,
  Constant,  // a weight in its plain form
  Derived,   // computed from constants, once, when the engine loads
};

struct Buffer {
  Storage storage;
  Dim bytes;
  int position = 0;  // of an input or output
  Tensor constant;
};

using BufferId = int;

// Element i lies at offset + sum(i[axis] * strides[axis]), in elements.
struct View {
  BufferId buffer = -1;
  Dim offset;
  std::vector<Dim> strides;

  Dim position(std::span<const Dim> index) const {
    Dim sum = offset;
    for (size_t axis = 0; axis < strides.size(); ++axis) sum += index[axis] * strides[axis];
    return sum;
  }
};

}  // namespace castiron::fusion
