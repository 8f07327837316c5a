// The primitives that only place elements.
#include <algorithm>
#include <cstring>
#include <utility>

#include "compiler/graph/requirements.h"
#include "compiler/reference/offsets.h"
#include "compiler/reference/primitives.h"

namespace castiron::reference {
namespace {

using graph::PadMode;

template <int64_t kWidth>
void copy_mapped(const std::byte* source, const OffsetMap& map, std::byte* target) {
  for_each_offset(map, [=](int64_t position, int64_t offset) {
    std::memcpy(target + position * kWidth, source + offset * kWidth, kWidth);
  });
}

void copy_mapped(const Tensor& source, const OffsetMap& map, Tensor& result) {
  const std::byte* from = source.bytes().data();
  std::byte* to = result.mutable_bytes().data();
  switch (dtype_bytes(result.dtype())) {
    case 1: return copy_mapped<1>(from, map, to);
    case 2: return copy_mapped<2>(from, map, to);
    case 4: return copy_mapped<4>(from, map, to);
    default: return copy_mapped<8>(from, map, to);
  }
}

OffsetMap map_identity(std::span<const int64_t> shape) { return map_broadcast(shape, shape); }

int64_t wrapped(int64_t position, int64_t period) { return (position % period + period) % period; }

// Where a position that may lie outside an axis of `size` elements takes its value from.
int64_t padding_source(PadMode mode, int64_t position, int64_t size) {
  switch (mode) {
    case PadMode::Constant: return position;
    case PadMode::Edge: return std::clamp<int64_t>(position, 0, size - 1);
    case PadMode::Wrap: return wrapped(position, size);
    case PadMode::Reflect: break;
  }
  const int64_t period = std::max<int64_t>(2 * (size - 1), 1);
  return std::min(wrapped(position, period), wrapped(-position, period));
}

}  // namespace

int64_t Call::checked_index(int64_t index, int64_t size) const {
  if (index < -size || index >= size) {
    throw Error(ErrorKind::InvalidInput,
                graph::in_layer(node.layer, text("index {} is outside an axis of size {}", index, size)));
  }
  return index < 0 ? index + size : index;
}

void compute(const graph::Sizes& sizes, const Call& call, Tensor& result) {
  for (int64_t i = 0; i < result.size(); ++i) result.set_integer(i, sizes.elements[i].evaluate(call.symbols));
}

void compute(const graph::Iota& iota, const Call& /*call*/, Tensor& result) {
  const int64_t stride = strides_of(result.shape())[iota.axis];
  for (int64_t i = 0; i < result.size(); ++i) result.set_integer(i, i / stride % result.shape()[iota.axis]);
}

void compute(const graph::Transpose& transpose, const Call& call, Tensor& result) {
  const OffsetMap identity = map_identity(call.operands[0].shape());
  OffsetMap map;
  for (const int axis : transpose.order) map.push_back(identity[axis]);
  copy_mapped(call.operands[0], map, result);
}

void compute(const graph::Broadcast& /*broadcast*/, const Call& call, Tensor& result) {
  copy_mapped(call.operands[0], map_broadcast(result.shape(), call.operands[0].shape()), result);
}

void compute(const graph::Slice& slice, const Call& call, Tensor& result) {
  const Tensor& x = call.operands[0];
  const std::vector<int64_t> start = call.evaluate(slice.start);
  const auto source = [&](size_t axis, int64_t position) {
    const int64_t found = start[axis] + position * slice.step[axis];
    ensure(found >= 0 && found < x.shape()[axis], "a slice reads position {} of an axis of size {}", found,
           x.shape()[axis]);
    return found;
  };
  copy_mapped(x, map_axes(result.shape(), x.shape(), source), result);
}

void compute(const graph::Pad& pad, const Call& call, Tensor& result) {
  const Tensor& x = call.operands[0];
  if (pad.mode == PadMode::Constant) {
    const std::vector<int64_t> ones(result.shape().size(), 1);
    copy_mapped(call.operands[1], map_broadcast(result.shape(), ones), result);
  }
  const std::vector<int64_t> before = call.evaluate(pad.before);
  const auto source = [&](size_t axis, int64_t position) {
    return padding_source(pad.mode, position - before[axis], x.shape()[axis]);
  };
  copy_mapped(x, map_axes(result.shape(), x.shape(), source), result);
}

void compute(const graph::Concat& concat, const Call& call, Tensor& result) {
  const int64_t rows = checked_element_count(std::span(result.shape()).first(concat.axis));
  auto target = result.mutable_bytes().begin();
  for (int64_t row = 0; row < rows; ++row) {
    for (const Tensor& part : call.operands) {
      const size_t row_bytes = part.bytes().size() / rows;
      target = std::ranges::copy(part.bytes().subspan(row * row_bytes, row_bytes), target).out;
    }
  }
}

void compute(const graph::Gather& gather, const Call& call, Tensor& result) {
  const Tensor& data = call.operands[0];
  const Tensor& indices = call.operands[1];
  const int64_t size = data.shape()[gather.axis];
  const auto source = [&](size_t axis, int64_t position) {
    if (std::cmp_not_equal(axis, gather.axis)) return position;
    return call.checked_index(indices.as_integer(position), size);
  };
  // The axes of the indices count as one.
  std::vector<int64_t> shape = data.shape();
  shape[gather.axis] = indices.size();
  copy_mapped(data, map_axes(shape, data.shape(), source), result);
}

}  // namespace castiron::reference
