// Constants, and tensors made from shapes.
#include <algorithm>
#include <cmath>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

Tensor constant_value(Layer& layer) {
  if (layer.has("value_float")) {
    return Tensor::from_doubles(DType::Float32, {}, std::vector<double>{layer.real("value_float")});
  }
  if (layer.has("value_floats")) {
    const std::vector<float> values = layer.reals("value_floats");
    return Tensor::from_doubles(DType::Float32, {std::ssize(values)},
                                std::vector<double>(values.begin(), values.end()));
  }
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
  return ops::broadcast(layer.constant(value.reshaped({})), layer.sizes_input(0, "shape"));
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

Dim integer_range_length(Layer& layer) {
  const Dim start = layer.size_input(0, "start");
  const Dim length = layer.size_input(1, "limit") - start;
  const Dim step = layer.size_input(2, "delta");
  if (provably_less(step, 0)) return max(ceil_div(-length, -step), 0);
  layer.builder().require(step - 1, "its delta is {}", {step});
  return max(ceil_div(length, step), 0);
}

Dim real_range_length(Layer& layer) {
  constexpr double kLongest = 0x1p48;
  const double start = layer.reals_input(0, "start").front();
  const double limit = layer.reals_input(1, "limit").front();
  const double step = layer.reals_input(2, "delta").front();
  const double steps = std::ceil((limit - start) / step);
  if (!std::isfinite(steps) || steps > kLongest)
    throw layer.invalid(text("it cannot count from {} to {} by {}", start, limit, step));
  return static_cast<int64_t>(std::max(steps, 0.0));
}

Results range(Layer& layer) {
  const DType dtype = layer.input(0).dtype();
  const Expr start = ops::widened(layer.scalar_input(0, "start"));
  layer.scalar_input(1, "limit");
  const Expr step = ops::widened(layer.scalar_input(2, "delta"));
  if (layer.opset() >= 27 && layer.has("stash_type") && layer.dtype("stash_type") != DType::Float32) {
    throw layer.unsupported("Range with a stash_type other than float32");
  }
  const Dim count = is_float(dtype) ? real_range_length(layer) : integer_range_length(layer);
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
