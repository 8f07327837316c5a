#include "compiler/cpu/product_form.h"

namespace castiron::cpu {
namespace {

using fusion::Index;

ProductForm matmul_form(const fusion::Group& group) {
  const graph::Value result = group.anchor;
  const Shape& shape = result.shape();
  fusion::View right = group.operands[1];
  // Batch axes that share one right-hand side are just more rows.
  auto batch_rank = std::ssize(right.strides) - 2;
  while (batch_rank > 0 && right.strides[batch_rank - 1] == 0) --batch_rank;
  right.strides.erase(right.strides.begin() + batch_rank, right.strides.end() - 2);

  return {.rows = Shape(shape.begin() + batch_rank, shape.end() - 1),
          .left = group.operands[0],
          .right = {.view = right,
                    .dtype = result.dtype(),
                    .batch = Shape(shape.begin(), shape.begin() + batch_rank),
                    .depth = result.operand(0).dim(-1),
                    .columns = shape.back()},
          .result_index = [](Index index, const Index& row, const Dim& column) {
            index.insert(index.end(), row.begin(), row.end());
            index.push_back(column);
            return index;
          }};
}

ProductForm convolution_form(const fusion::Group& group) {
  const graph::Value result = group.anchor;
  const Shape& input_shape = result.operand(0).shape();
  const Weights weights = convolution_weights(group);

  Shape rows = result.shape();
  rows.erase(rows.begin() + 1);
  fusion::View left = group.operands[0];
  const Dim channel_stride = left.strides[1];
  left.strides[1] = left.strides[0];
  left.strides[0] = weights.depth * channel_stride;
  left.strides.push_back(channel_stride);

  return {.rows = rows,
          .window = result.as<graph::Conv>()->window,
          .extents = Shape(input_shape.begin() + 2, input_shape.end()),
          .left = left,
          .right = weights,
          .result_index = [features = weights.columns](const Index& batch, Index index, const Dim& column) {
            index.insert(index.begin() + 1, batch[0] * features + column);
            return index;
          }};
}

}  // namespace

ProductForm product_form(const fusion::Group& group) {
  return group.anchor.as<graph::MatMul>() != nullptr ? matmul_form(group) : convolution_form(group);
}

}  // namespace castiron::cpu
