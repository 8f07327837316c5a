// Maps from the positions of one tensor to those of another that treat each axis on its own.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "compiler/reference/primitives.h"

namespace castiron::reference {

// A position that maps to no element.
inline constexpr int64_t kOutside = -1;

// For each axis, what each position along it adds to the offset in the other tensor.
using OffsetMap = std::vector<std::vector<int64_t>>;

// In elements, for row-major order.
std::vector<int64_t> strides_of(std::span<const int64_t> shape);

// Position i along an axis of `shape` goes to position `source(axis, i)` along the same axis of
// `source_shape`, or to kOutside if there is none.
OffsetMap map_axes(std::span<const int64_t> shape, std::span<const int64_t> source_shape,
                   const std::function<int64_t(size_t axis, int64_t position)>& source);

// Each position of `shape` goes to the element of `source_shape` that is broadcast to it.
OffsetMap map_broadcast(std::span<const int64_t> shape, std::span<const int64_t> source_shape);

// For each tap of `window` in row-major order, the map from the result's spatial positions to the input's.
// The maps leave out batch and channels.
void for_each_tap(const graph::Window& window, const Call& call, const Tensor& result,
                  const std::function<void(int64_t tap, const OffsetMap&)>& visit);

// Steps to the next index of `shape` in row-major order; false after the last.
bool next_index(std::span<int64_t> index, std::span<const int64_t> shape);

// Calls `visit(position, offset)` in row-major order for each position that is not kOutside on any axis.
template <typename Visit>
void for_each_offset(const OffsetMap& map, Visit visit) {
  if (map.empty()) return visit(0, 0);
  std::vector<int64_t> rows;
  for (const std::vector<int64_t>& axis : map) {
    if (axis.empty()) return;
    rows.push_back(std::ssize(axis));
  }
  rows.pop_back();

  std::vector<int64_t> row(rows.size());
  int64_t position = 0;
  do {
    int64_t base = 0;
    bool inside = true;
    for (size_t axis = 0; axis < row.size(); ++axis) {
      base += map[axis][row[axis]];
      inside = inside && map[axis][row[axis]] != kOutside;
    }
    for (const int64_t offset : map.back()) {
      if (inside && offset != kOutside) visit(position, base + offset);
      ++position;
    }
  } while (next_index(row, rows));
}

}  // namespace castiron::reference
