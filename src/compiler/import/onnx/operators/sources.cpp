// Constants, and tensors made from shapes.
#include <algorithm>
#include <cmath>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/run_time.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

Tensor constant_value(Layer& layer) {
  if (layer.has("value_float")) {
    return Tensor::from_doubles(DType::Float32, {}, std::vector<double>{layer.real("value_float")});
  }
  if (layer.has("value_floats")) return layer.reals_tensor("value_floats");
  if (layer.has("value_int"))
    return Tensor::from_integers(DType::Int64, {}, Layer::Integers{layer.integer("value_int")});
  if (layer.has("value_ints")) {
    const Layer::Integers values = layer.integers("value_ints");
    return Tensor::from_integers(DType::Int64, {std::ssize(values)}, values);
  }
  for (const std::string_view other : {"sparse_value", "value_string", "value_strings"}) {
    if (layer.has(other)) throw layer.unsupported(text("Constant with {}", other));
  }
  return layer.tensor("value");
}

Results constant(Layer& layer) { return layer.constant(constant_value(layer)); }

Results constant_of_shape(Layer& layer) {
  const Tensor value = layer.has("value") ? layer.tensor("value") : Tensor(DType::Float32, {});
  if (value.size() != 1)
    throw layer.invalid(text("its value must be one number, but has shape {}", list_text(value.shape())));
  return ops::broadcast(layer.constant(value.reshaped({})), layer.counts_input(0, "shape"));
}

Results shape(Layer& layer) {
  const Expr x = layer.input(0);
  const int64_t rank = x.rank();
  const auto position = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = position(layer.integer("start", 0));
  const int64_t end = std::max(start, position(layer.integer("end", rank)));
  return x.with(layer.builder().sizes({x.shape().begin() + start, x.shape().begin() + end}, {end - start}));
}

Results size(Layer& layer) {
  const Expr x = layer.input(0);
  return x.with(layer.builder().sizes({product(x.shape())}, {}));
}

// Its value, if that is a whole number and known as a size.
std::optional<Dim> known_whole(Expr number) {
  if (!is_float(number.dtype())) return ops::known_size(number);
  const std::optional<Dim> below = ops::known_size(ops::floor(number).cast(DType::Int64));
  const bool is_whole = below && below == ops::known_size(ops::ceil(number).cast(DType::Int64));
  // Floats beyond any size have saturated, and NaN has become 0.
  const std::optional<Tensor> constant = graph::uniform_constant(number);
  return is_whole && (!constant || std::abs(constant->as_double(0)) < graph::kLargestReadSize) ? below
                                                                                               : std::nullopt;
}

Dim integer_range_length(Expr start, Expr limit, Expr step) {
  ops::require(~ops::equal(step, 0.0), "its delta is 0");
  const Expr is_falling = ops::less(step, 0.0);
  const Expr low = ops::where(is_falling, limit, start).cast(DType::Int64);
  const Expr high = ops::where(is_falling, start, limit).cast(DType::Int64);
  // As uint64, the distance between any two int64 fits.
  const Expr stride = ops::abs(step.cast(DType::Int64)).cast(DType::UInt64);
  const Expr count = ((high - low).cast(DType::UInt64) - 1.0) / stride + 1.0;
  return ops::read_size(ops::where(ops::less(low, high), count, 0.0));
}

Dim real_range_length(Expr start, Expr limit, Expr step) {
  const Expr first = start.cast(DType::Float64);
  const Expr length = limit.cast(DType::Float64) - first;
  const Expr count = ops::ceil(length / step.cast(DType::Float64));
  ops::require(ops::less(ops::abs(count), static_cast<double>(graph::kLargestReadSize)),
               "it cannot count from its start to its limit: its delta is 0 or too small, or one of them is "
               "not finite");
  return ops::read_size(count.cast(DType::Int64));
}

Dim range_length(Expr start, Expr limit, Expr step) {
  const std::optional<Dim> stride = known_whole(step);
  const std::optional<Dim> first = stride ? known_whole(start) : std::nullopt;
  const std::optional<Dim> end = first ? known_whole(limit) : std::nullopt;
  if (end && provably_less(*stride, 0)) return max(ceil_div(*first - *end, -*stride), 0);
  if (end && provably_nonnegative(*stride)) {
    start.builder().require(*stride - 1, "its delta is {}", {*stride});
    return max(ceil_div(*end - *first, *stride), 0);
  }
  return (is_float(start.dtype()) ? real_range_length : integer_range_length)(start, limit, step);
}

Results range(Layer& layer) {
  const DType dtype = layer.input(0).dtype();
  const Expr start = ops::widened(layer.scalar_input(0, "start"));
  const Expr limit = ops::widened(layer.scalar_input(1, "limit"));
  const Expr step = ops::widened(layer.scalar_input(2, "delta"));
  if (layer.opset() >= 27 && layer.has("stash_type") && layer.dtype("stash_type") != DType::Float32) {
    throw layer.unsupported("Range with a stash_type other than float32");
  }
  const Dim count = range_length(start, limit, step);
  return (ops::positions(layer.builder(), count).cast(start.dtype()) * step + start).cast(dtype);
}

constexpr Operator kOperators[] = {
    {"Constant", 1, constant}, {"ConstantOfShape", 9, constant_of_shape},
    {"Range", 11, range},      {"Shape", 1, shape},
    {"Size", 1, size},
};

}  // namespace

Operators source_operators() { return kOperators; }

}  // namespace castiron::onnx
