// Shapes, and positions in them.
#include <algorithm>

#include "compiler/graph/dim.h"
#include "support/error.h"

namespace castiron {

Dim product(std::span<const Dim> sizes) {
  // The other sizes of an empty tensor may be large enough to overflow.
  if (std::ranges::find(sizes, Dim(0)) != sizes.end()) return 0;
  Dim result = 1;
  for (const Dim& size : sizes) result *= size;
  return result;
}

Dim linearize(std::span<const Dim> index, std::span<const Dim> shape) {
  ensure(index.size() == shape.size(), "an index of rank {} into a shape of rank {}", index.size(),
         shape.size());
  Dim position = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis) position = position * shape[axis] + index[axis];
  return position;
}

std::vector<Dim> delinearize(const Dim& position, std::span<const Dim> shape) {
  std::vector<Dim> index(shape.size());
  size_t outermost = 0;
  while (outermost < shape.size() && shape[outermost] == 1) ++outermost;
  if (outermost == shape.size() || std::ranges::find(shape, Dim(0)) != shape.end()) return index;

  Dim rest = position;
  for (size_t axis = shape.size() - 1; axis > outermost; --axis) {
    index[axis] = mod(rest, shape[axis]);
    rest = floor_div(rest, shape[axis]);
  }
  index[outermost] = rest;
  return index;
}

Shape to_shape(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

std::optional<std::vector<int64_t>> constant_shape(std::span<const Dim> shape) {
  std::vector<int64_t> sizes;
  sizes.reserve(shape.size());
  for (const Dim& size : shape) {
    if (!size.is_constant()) return std::nullopt;
    sizes.push_back(size.value());
  }
  return sizes;
}

}  // namespace castiron
