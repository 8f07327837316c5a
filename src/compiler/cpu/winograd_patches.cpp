#include "compiler/cpu/winograd_patches.h"

#include "compiler/cpu/loops.h"
#include "compiler/kernel/evaluate.h"

namespace castiron::cpu {

using fusion::Index;

Patches::Patches(const fusion::Group& group, std::vector<WinogradAxis> axes, kernel::Type vector)
    : group_(&group), axes_(std::move(axes)), vector_(vector), grid_{group.anchor.dim(0)} {
  for (size_t axis = 0; axis < axes_.size(); ++axis) {
    grid_.push_back(ceil_div(group.anchor.shape()[axis + 2], axes_[axis].outputs()));
    point_shape_.emplace_back(axes_[axis].points());
    output_shape_.emplace_back(axes_[axis].outputs());
  }
}

Index Patches::corner(Writer& writer, const Dim& patch) const {
  Index index = let_index(writer, patch, grid_);
  for (size_t axis = 1; axis < index.size(); ++axis) index[axis] *= output_shape_[axis - 1];
  index.insert(index.begin() + 1, 0);
  return index;
}

void Patches::write_input(Writer& writer, const Dim& patch, const PointMemory& target, Val zeros) const {
  kernel::Builder& builder = writer.builder();
  const graph::Value input = group_->anchor.operand(0);
  const graph::Window& window = group_->anchor.as<graph::Conv>()->window;
  const fusion::View& view = group_->operands[0];
  const int64_t element_bytes = dtype_bytes(vector_.element);

  const Index first = corner(writer, patch);
  std::vector<Val> pixels;
  for (int64_t point = 0; point < points(); ++point) {
    Index index = first;
    Val inside = builder.boolean(true);
    const Index offset = delinearize(point, point_shape_);
    for (size_t axis = 0; axis < axes_.size(); ++axis) {
      index[axis + 2] += offset[axis] - window[axis].before;
      inside = inside & writer.is_within(index[axis + 2], input.shape()[axis + 2]);
    }
    pixels.push_back(select(
        inside, writer.address(writer.memory(view.buffer), view.position(index) * element_bytes), zeros));
  }
  each_vector(writer, vector_.lanes, input.dim(1), [&](const Dim& channel, Val tail) {
    const Val offset = writer.emit(writer.first_lane(channel) * element_bytes);
    std::vector<Val> values;
    for (const Val pixel : pixels)
      values.push_back(builder.load(vector_, builder.advance(pixel, offset), tail));
    values = transform_block(axes_, &WinogradAxis::transform_input, &WinogradAxis::points, std::move(values));
    for (int64_t point = 0; point < points(); ++point) {
      builder.store(writer.address(builder.advance(target.first, offset), point * target.point_bytes),
                    values[point]);
    }
  });
}

void Patches::write_output(Writer& writer, const Dim& patch, const Dim& first_channel, int vectors,
                           const PointMemory& source, Val spill) const {
  kernel::Builder& builder = writer.builder();
  const Shape& shape = group_->anchor.shape();
  const int64_t vector_bytes = vector_.lanes * dtype_bytes(vector_.element);
  const Index first = corner(writer, patch);

  writer.each(vectors, [&](const Dim& number) {
    one_vector(
        writer, first_channel + number * vector_.lanes, vector_.lanes, shape[1],
        [&](const Dim& channel, Val tail) {
          std::vector<Val> values;
          for (int64_t point = 0; point < points(); ++point) {
            values.push_back(builder.load(
                vector_, writer.address(source.first, number * vector_bytes + point * source.point_bytes)));
          }
          values = transform_block(axes_, &WinogradAxis::transform_output, &WinogradAxis::points,
                                   std::move(values));

          const auto store = [&](const Index& offset, Val value) {
            Index index = first;
            index[1] = channel;
            Val inside = builder.boolean(true);
            for (size_t axis = 0; axis < axes_.size(); ++axis) {
              const Dim position = first[axis + 2] + offset[axis];
              if (offset[axis] != 0) inside = inside & writer.is_less(position, shape[axis + 2]);
              index[axis + 2] = writer.bounded(position, shape[axis + 2]);
            }
            builder.when(inside,
                         [&] { kernel::Evaluator(writer, *group_, tail).store_result(index, value); });
          };
          for (int64_t output = 0; output < outputs(); ++output) {
            if (spill) {
              builder.store(builder.advance(spill, output * vector_bytes), values[output]);
            } else {
              store(delinearize(output, output_shape_), values[output]);
            }
          }
          if (!spill) return;
          each_index(writer, output_shape_, [&](const Index& offset) {
            store(offset, builder.load(vector_, writer.address(
                                                    spill, linearize(offset, output_shape_) * vector_bytes)));
          });
        });
  });
}

}  // namespace castiron::cpu
