// Operators that put elements at given positions.
#include "compiler/import/onnx/window_attributes.h"
#include "compiler/import/ops/indexing.h"
#include "compiler/import/ops/maths.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

using graph::ReduceOp;

ops::Combining reduction(Layer& layer) {
  return layer.choice<ops::Combining>("reduction", {{"none", std::nullopt},
                                                    {"add", ReduceOp::Sum},
                                                    {"mul", ReduceOp::Product},
                                                    {"max", ReduceOp::Max},
                                                    {"min", ReduceOp::Min}});
}

// The mean of each element and the updates that reach it. `gather` reads the places that `scatter` writes.
template <typename Scatter, typename Gather>
Expr scatter_mean(Layer& layer, Expr x, Expr updates, Scatter scatter, Gather gather) {
  const DType dtype = x.dtype();
  if (dtype == DType::Bool || updates.dtype() != dtype) {
    throw layer.invalid(text("a mean takes numbers of one type, not {} and {}", dtype_name(dtype),
                             dtype_name(updates.dtype())));
  }
  const DType wide_integer = dtype == DType::UInt64 ? DType::UInt64 : DType::Int64;
  x = x.cast(is_float(dtype) ? DType::Float64 : wide_integer);
  updates = updates.cast(x.dtype());
  const auto sum = [&](Expr own, Expr added) { return scatter(own, added, ReduceOp::Sum); };
  const Expr count = sum(ops::filled(x, 1, x.shape()), ops::filled(x, 1, updates.shape()));
  if (is_float(dtype)) return (sum(x, updates) / count).cast(dtype);

  // Quotients and remainders are summed apart, so that nothing overflows. The result is rounded down.
  const Expr update_count = gather(count);
  const Expr own_whole = x / count;
  const Expr whole = sum(own_whole, updates / update_count);
  const Expr own_rest = x % count;
  const Expr rest = sum(own_rest, updates % update_count);
  return (whole + (rest - ops::floor_mod(rest, count)) / count).cast(dtype);
}

template <typename Scatter, typename Gather>
Expr scatter_reducing(Layer& layer, Expr x, Scatter scatter, Gather gather) {
  const Expr updates = layer.input(2);
  if (layer.opset() >= 29 && layer.string("reduction", "none") == "mean")
    return scatter_mean(layer, x, updates, scatter, gather);
  return scatter(x, updates, reduction(layer));
}

Results scatter_elements(Layer& layer) {
  const Expr x = layer.input(0);
  const Expr indices = layer.input(1);
  const int axis = x.axis(layer.integer("axis", 0));
  return scatter_reducing(
      layer, x,
      [&](Expr data, Expr updates, ops::Combining combining) {
        return ops::scatter_elements(data, indices, updates, axis, combining);
      },
      [&](Expr data) { return ops::gather_elements(data, indices, axis); });
}

Results scatter_nd(Layer& layer) {
  Expr x = layer.input(0);
  Expr indices = layer.input(1);
  // No coordinates mean the whole tensor, which is position 0 of a new axis.
  const bool is_whole = indices.rank() > 0 && indices.dim(-1) == Dim(0);
  if (is_whole) {
    Shape shape = indices.shape();
    shape.back() = 1;
    indices = ops::filled(indices, 0, shape);
    x = ops::unsqueeze(x, {0});
  }
  const Expr y = scatter_reducing(
      layer, x,
      [&](Expr data, Expr updates, ops::Combining combining) {
        return ops::scatter_coordinates(data, indices, updates, combining);
      },
      [&](Expr data) { return ops::gather_coordinates(data, indices, 0); });
  return is_whole ? ops::squeeze(y, {0}) : y;
}

Results reverse_sequence(Layer& layer) {
  const Expr x = layer.input(0);
  ops::require_rank_at_least(x, 2, "input");
  const int64_t time_axis = layer.integer("time_axis", 0);
  const int64_t batch_axis = layer.integer("batch_axis", 1);
  if ((time_axis != 0 && time_axis != 1) || batch_axis != 1 - time_axis) {
    throw layer.invalid(text("its time_axis and batch_axis must be 0 and 1 in some order, not {} and {}",
                             time_axis, batch_axis));
  }
  const Dim& steps = x.shape()[time_axis];
  const Expr lengths = ops::with_shape(layer.input(1), {x.shape()[batch_axis]}, "sequence_lens");
  ops::require_below(lengths, steps + 1, "a sequence's length is {}, but there are {} steps", steps);

  const Shape grid = {x.dim(0), x.dim(1)};
  const Expr time = x.with(layer.builder().iota(grid, static_cast<int>(time_axis)));
  const Expr length = ops::unsqueeze(lengths.cast(DType::Int64), {time_axis});
  const Expr moved = ops::maximum(length - 1.0 - time, -1.0);
  const Expr distance =
      ops::where(ops::less(moved, 0.0), 0.0, moved - time) * (time_axis == 0 ? x.dim(1) : 1);
  const Expr own = ops::reshape(ops::positions(layer.builder(), product(grid)), grid);
  return ops::reshape(ops::gather(ops::flatten(x, 2), own + distance, 0), x.shape());
}

Results max_unpool(Layer& layer) {
  const Expr x = layer.input(0);
  const graph::Window window = stated_window(layer, pool_sizes(layer));
  Shape covered = x.shape();
  for (size_t i = 0; i < window.size(); ++i) {
    const graph::WindowAxis& axis = window[i];
    covered[2 + i] = (covered[2 + i] - 1) * axis.stride + ops::window_span(axis) - axis.before - axis.after;
  }
  const Shape shape = layer.has_input(2) ? layer.counts_input(2, "output_shape") : covered;
  if (shape.size() != covered.size()) {
    throw layer.invalid(text("its output_shape {} does not fit an input of shape {}", shape_text(shape),
                             shape_text(x.shape())));
  }
  for (const Dim& size : shape) layer.builder().require(size, "it asks for a size of {}", {size});

  // A MaxPool's indices count in its input, whose shape is the one asked for here.
  const Expr indices = ops::with_shape(layer.input(1), x.shape(), "indices");
  ops::require_below(indices, product(shape), "index {} is out of range for a result of {} elements");
  return ops::reshape(ops::scatter_rows(ops::filled(x, 0, {product(shape)}), indices, x), shape);
}

Results col2im(Layer& layer) {
  graph::Builder& builder = layer.builder();
  const Expr x = layer.input(0);
  ops::require_rank(x, 3, "input");
  Shape image = layer.counts_input(1, "image_shape");
  const Shape block = layer.counts_input(2, "block_shape");
  if (image.empty() || image.size() != block.size()) {
    throw layer.invalid(
        text("its block_shape {} does not fit its image_shape {}", shape_text(block), shape_text(image)));
  }
  const int rank = static_cast<int>(image.size());
  const graph::Window window = stated_window(layer, Layer::Integers(rank, 1));

  // Each tap of each block goes to a pixel; those in the padding go to a spare one after the last.
  const Dim pixels = product(image);
  Expr target = ops::positions(builder, 1);
  Expr inside = target.scalar(1.0).cast(DType::Bool);
  Dim blocks = 1;
  for (int i = 0; i < rank; ++i) {
    const graph::WindowAxis& axis = window[i];
    const Dim slack = image[i] + axis.before + axis.after - (block[i] - 1) * axis.dilation - 1;
    builder.require(min(min(block[i] - 1, image[i]), slack),
                    "blocks of size {} do not fit an image of size {}", {block[i], image[i]});
    const Dim count = floor_div(slack, axis.stride) + 1;
    blocks *= count;
    const Expr tap = ops::aligned(ops::positions(builder, block[i]), i, 2 * rank) * Dim(axis.dilation);
    const Expr start = ops::aligned(ops::positions(builder, count), rank + i, 2 * rank) * Dim(axis.stride);
    const Expr position = tap + start - axis.before;
    inside = inside & ops::equal(position, ops::minimum(ops::maximum(position, 0.0), image[i] - 1));
    target = target * image[i] + position;
  }
  const Dim taps = product(block);
  builder.require_equal(x.dim(2), blocks, "its input has {} blocks, but its image has room for {}",
                        {x.dim(2), blocks});
  builder.require_equal(mod(x.dim(1), taps), 0,
                        "its input has {} rows, which blocks of {} elements do not divide", {x.dim(1), taps});
  const Dim channels = floor_div(x.dim(1), taps);
  const Dim planes = x.dim(0) * channels;
  const Expr updates = ops::transpose(ops::reshape(ops::widened(x), {planes, taps * blocks}), {1, 0});
  const Expr rows = ops::reshape(ops::where(inside, target, pixels), {taps * blocks});
  const Expr sums =
      ops::scatter_rows(ops::filled(updates, 0, {pixels + 1, planes}), rows, updates, ReduceOp::Sum);
  image.insert(image.begin(), {x.dim(0), channels});
  return ops::reshape(ops::transpose(ops::narrow(sums, 0, 0, pixels), {1, 0}), image).cast(x.dtype());
}

constexpr Operator kOperators[] = {
    {"Col2Im", 18, col2im},
    {"MaxUnpool", 9, max_unpool},
    {"ReverseSequence", 10, reverse_sequence},
    {"Scatter", 9, scatter_elements},
    {"ScatterElements", 11, scatter_elements},
    {"ScatterND", 11, scatter_nd},
};

}  // namespace

Operators scatter_operators() { return kOperators; }

}  // namespace castiron::onnx
