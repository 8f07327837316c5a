#include "compiler/cpu/loops.h"

namespace castiron::cpu {

void one_vector(Writer& writer, const Dim& start, int lanes, const Dim& extent, const VectorBody& body) {
  writer.builder().when(writer.is_less(start, extent), [&] {
    const Dim position = start + writer.lane(lanes);
    const bool is_whole =
        provably_less(position, extent) || (mod(start, lanes) == 0 && mod(extent, lanes) == 0);
    body(writer.bounded(position, extent), is_whole ? Val{} : writer.is_less(position, extent));
  });
}

void each_vector(Writer& writer, const Dim& begin, const Dim& end, int lanes, const Dim& extent,
                 const VectorBody& body) {
  const Dim whole = floor_div(extent, lanes);
  writer.each(begin, min(end, whole), [&](const Dim& vector) {
    body(writer.bounded(vector * lanes + writer.lane(lanes), extent), {});
  });
  if (mod(extent, lanes) == 0) return;
  writer.builder().when(writer.is_less(whole, end) & writer.is_less(begin, end), [&] {
    body(writer.bounded(whole * lanes + writer.lane(lanes), extent),
         writer.is_less(writer.lane(lanes), mod(extent, lanes)));
  });
}

void each_vector(Writer& writer, int lanes, const Dim& extent, const VectorBody& body) {
  each_vector(writer, 0, ceil_div(extent, lanes), lanes, extent, body);
}

void each_index(Writer& writer, const Shape& shape,
                const std::function<void(const std::vector<Dim>&)>& body) {
  std::vector<Dim> index(shape.size());
  const std::function<void(size_t)> nest = [&](size_t axis) {
    if (axis == shape.size()) {
      body(index);
      return;
    }
    writer.each(shape[axis], [&](const Dim& position) {
      index[axis] = position;
      nest(axis + 1);
    });
  };
  nest(0);
}

std::vector<Dim> let_index(Writer& writer, const Dim& position, const Shape& shape) {
  std::vector<Dim> index = delinearize(writer.bounded(position, product(shape)), shape);
  for (size_t axis = 0; axis < shape.size(); ++axis) index[axis] = writer.let(index[axis], shape[axis]);
  return index;
}

std::vector<Dim> task_index(Writer& writer, const Shape& shape) {
  return let_index(writer, writer.task(product(shape)), shape);
}

Share share(Writer& writer, const Dim& part, const Dim& parts, const Dim& total) {
  if (parts == 1) return {0, total};
  if (parts == total) return {part, part + 1};
  const Dim size = floor_div(total, parts);
  const Dim longer = mod(total, parts);
  return {writer.let(part * size + min(part, longer), total + 1),
          writer.let((part + 1) * size + min(part + 1, longer), total + 1)};
}

Val filled_scratch(Writer& writer, Val element, int lanes, const Dim& count) {
  const Dim vectors = ceil_div(count, lanes);
  const int64_t vector_bytes = lanes * dtype_bytes(element.type().element);
  const Val region = writer.scratch(vectors * vector_bytes);
  writer.each(vectors, [&](const Dim& vector) {
    writer.builder().store(writer.address(region, vector * vector_bytes), kernel::splat(element, lanes));
  });
  return region;
}

}  // namespace castiron::cpu
