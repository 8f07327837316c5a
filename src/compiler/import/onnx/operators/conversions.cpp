// Casts, quantisation, and the products of quantised tensors.
#include <bit>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/onnx/window_attributes.h"
#include "compiler/import/ops/maths.h"
#include "compiler/import/ops/products.h"
#include "compiler/import/ops/quantization.h"
#include "compiler/import/ops/reductions.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

using graph::ReduceOp;
using ops::PowerRounding;

ops::Narrowing narrowing(Layer& layer) {
  return {.saturate = layer.flag("saturate", true), .saturate_infinity = layer.opset() >= 24};
}

Expr converted(Layer& layer, DType dtype) {
  ops::Narrowing rules = narrowing(layer);
  rules.rounding = layer.choice<PowerRounding>(
      "round_mode",
      {{"up", PowerRounding::Up}, {"down", PowerRounding::Down}, {"nearest", PowerRounding::Nearest}});
  return ops::convert(layer.input(0), dtype, rules);
}

Results cast(Layer& layer) { return converted(layer, layer.dtype("to")); }

Results cast_like(Layer& layer) { return converted(layer, layer.input(1).dtype()); }

Results bit_cast(Layer& layer) { return ops::bitcast(layer.input(0), layer.dtype("to")); }

// In these attributes 0 stands for the default.
DType dtype_or(Layer& layer, std::string_view name, DType otherwise) {
  return layer.integer(name, 0) == 0 ? otherwise : layer.dtype(name);
}

Expr linear_parameter(Layer& layer, Expr parameter, std::string_view role) {
  return ops::spread_over(layer.input(0), parameter,
                          {layer.integer("axis", 1), layer.integer("block_size", 0)}, role);
}

std::optional<Expr> linear_zero_point(Layer& layer) {
  if (!layer.has_input(2)) return std::nullopt;
  return linear_parameter(layer, layer.input(2), "zero point");
}

Results quantize_linear(Layer& layer) {
  const std::optional<Expr> zero_point = linear_zero_point(layer);
  const DType to = dtype_or(layer, "output_dtype", zero_point ? zero_point->dtype() : DType::UInt8);
  if (zero_point && zero_point->dtype() != to) {
    throw layer.invalid(text("its output_dtype is {}, but its zero point is {}", dtype_name(to),
                             dtype_name(zero_point->dtype())));
  }
  const Expr scale = linear_parameter(layer, ops::decoded(layer.input(1)), "scale");
  const DType precision =
      dtype_or(layer, "precision", is_float(scale.dtype()) ? scale.dtype() : DType::Float64);
  const auto rounded = [&](Expr x) { return ops::widened_float(x.cast(precision)); };
  const Expr x = rounded(layer.input(0));
  return ops::quantized(rounded(x / rounded(scale)), zero_point, to, narrowing(layer));
}

Results dequantize_linear(Layer& layer) {
  const Expr given = ops::decoded(layer.input(1));
  const Expr scale = linear_parameter(layer, ops::widened_float(given), "scale");
  const Expr steps = ops::centred(layer.input(0), linear_zero_point(layer));
  return (steps.cast(scale.dtype()) * scale).cast(dtype_or(layer, "output_dtype", given.dtype()));
}

Results dynamic_quantize_linear(Layer& layer) {
  const Expr x = ops::widened_float(layer.input(0));
  const auto extreme = [&](ReduceOp op) {
    return ops::binary(graph::combining_op(op),
                       ops::reshape(ops::reduce(op, x, ops::axis_range(0, x.rank())), {}), 0.0);
  };
  const Expr least = extreme(ReduceOp::Min);
  const Expr range = extreme(ReduceOp::Max) - least;
  const Expr scale = ops::where(ops::equal(range, 0.0), 1.0, range / 255.0);
  const Expr zero_point = ops::quantized(-least / scale, {}, DType::UInt8);
  return {ops::quantized(x / scale, zero_point, DType::UInt8), scale.cast(DType::Float32), zero_point};
}

// An operand of a product, whose scale and zero point may vary along one axis.
struct Factor {
  Expr values;
  int64_t axis;

  Expr spread(Expr parameter, std::string_view role) const {
    if (product(parameter.shape()) == Dim(1)) return ops::reshape(parameter, {});
    ops::require_rank_at_least(values, 2, text("operand with more than one {}", role));
    if (parameter.rank() == 1) return ops::spread_over(values, parameter, {axis}, role);
    // Matrices may have a row or a column of parameters each.
    ops::require_rank(parameter, axis < 0 ? values.rank() : 1, role);
    Shape shape = values.shape();
    shape[values.axis(axis == -1 ? -2 : -1)] = 1;
    return ops::broadcast(parameter, shape);
  }

  Expr centred(std::optional<Expr> zero_point) const {
    if (zero_point) zero_point = spread(*zero_point, "zero point");
    return ops::centred(values, zero_point);
  }

  Expr scale(Expr given) const { return spread(ops::widened_float(given), "scale"); }
};

Factor rows(Expr matrix) { return {matrix, -2}; }
Factor columns(Expr matrix) { return {matrix, -1}; }

// Inputs 7 and 8 are the result's scale and zero point.
Expr requantized(Layer& layer, const Factor& sums, Expr scale) {
  const Expr factor = scale / sums.scale(layer.input(6));
  const Expr zero_point = sums.spread(layer.input(7), "zero point");
  return ops::quantized(sums.values.cast(factor.dtype()) * factor, zero_point, zero_point.dtype());
}

Results matmul_integer(Layer& layer) {
  const Expr a = rows(layer.input(0)).centred(layer.optional_input(2));
  return ops::matmul(a, columns(layer.input(1)).centred(layer.optional_input(3)));
}

Results qlinear_matmul(Layer& layer) {
  // Vectors are matrices until the scales have been applied.
  const bool is_row = layer.input(0).rank() == 1;
  const bool is_column = layer.input(3).rank() == 1;
  const Factor a = rows(is_row ? ops::unsqueeze(layer.input(0), {0}) : layer.input(0));
  const Factor b = columns(is_column ? ops::unsqueeze(layer.input(3), {1}) : layer.input(3));
  const Expr left = a.centred(layer.input(2));
  const Expr sums = ops::matmul(left, b.centred(layer.input(5)));
  const Expr left_scale = a.scale(layer.input(1));
  Expr y = requantized(layer, rows(sums), left_scale * b.scale(layer.input(4)));
  if (is_row) y = ops::squeeze(y, {-2});
  return is_column ? ops::squeeze(y, {-1}) : y;
}

// Zero points go first, so that padding stands for a real zero.
Expr centred_conv(Layer& layer, Expr weights, size_t input_zero_point, size_t weight_zero_point) {
  const graph::Window window = padded_window(layer, kernel_sizes(layer, weights));
  const Expr x = ops::centred(layer.input(0), layer.optional_scalar_input(input_zero_point, "zero point"));
  return ops::conv(x, Factor{weights, 0}.centred(layer.optional_input(weight_zero_point)), window,
                   layer.integer("group", 1));
}

Results conv_integer(Layer& layer) { return centred_conv(layer, layer.input(1), 2, 3); }

Results qlinear_conv(Layer& layer) {
  Expr sums = centred_conv(layer, layer.input(3), 2, 5);
  if (layer.has_input(8)) sums = sums + ops::per_channel(layer.input(8), sums, "bias");
  const Factor features = {sums, 1};
  const Expr input_scale = ops::widened_float(layer.scalar_input(1, "scale"));
  return requantized(layer, features, input_scale * features.scale(layer.input(4)));
}

// A number of `length` digits, of which the least significant comes first.
struct Numeral {
  int64_t radix;
  int64_t length;

  Expr place_values(Expr like) const {
    const Expr places = ops::positions(like.builder(), length);
    return ops::power(places.scalar(Dim(radix)), places);
  }
  Dim count_for(const Dim& digits) const { return floor_div(digits + (length - 1), length); }

  // These two work along the last axis, on int64. Digits that are missing at the end are 0.
  Expr from_digits(Expr digits) const {
    const int last = digits.rank() - 1;
    Shape shape = digits.shape();
    shape.back() = count_for(shape.back());
    const Expr padded = ops::pad_end_with_zeros(digits, last, shape.back() * length - digits.dim(last));
    shape.emplace_back(length);
    const Expr places = place_values(digits);
    return ops::squeeze(ops::sum(ops::reshape(padded, shape) * places, {-1}), {-1});
  }
  Expr to_digits(Expr numbers) const {
    Shape shape = numbers.shape();
    shape.back() *= length;
    const Expr places = place_values(numbers);
    return ops::reshape(ops::unsqueeze(numbers, {-1}) / places % Dim(radix), shape);
  }
};

// Codes are the digits of a group's number, and the bits of those numbers fill the words.
struct Packing {
  Numeral codes;
  Numeral group;
  Numeral word;
};

Packing packing_of(Layer& layer, DType words) {
  if (words != DType::UInt8 && words != DType::UInt32)
    throw layer.invalid(text("its words must be uint8 or uint32, not {}", dtype_name(words)));
  const Numeral word = {2, dtype_bits(words)};
  if (layer.has("bits")) {
    const int64_t bits = layer.integer("bits");
    if (bits < 1 || bits > 8) throw layer.invalid(text("its bits must be from 1 to 8, not {}", bits));
    return {{int64_t{1} << bits, 1}, {2, bits}, word};
  }
  const Numeral codes = {layer.integer("radix"), layer.integer("group_size")};
  bool fits = codes.radix >= 2 && codes.radix <= 256 && codes.length >= 1;
  int64_t numbers = 1;
  for (int64_t i = 0; fits && i < codes.length; ++i)
    fits = !__builtin_mul_overflow(numbers, codes.radix, &numbers);
  if (!fits) {
    throw layer.invalid(
        text("it needs a radix from 2 to 256 and groups of 1 to 63 bits, not {} codes of radix {}",
             codes.length, codes.radix));
  }
  return {codes, {2, static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(numbers - 1)))}, word};
}

Results pack(Layer& layer) {
  const Expr x = layer.input(0);
  if (x.dtype() != DType::UInt8) throw layer.invalid(text("it takes uint8, not {}", dtype_name(x.dtype())));
  const DType dtype = layer.has("output_type") ? layer.dtype("output_type") : DType::UInt8;
  const auto [codes, group, word] = packing_of(layer, dtype);
  const int axis = x.axis(layer.integer("axis", -1));
  const int last = x.rank() - 1;
  const Expr bits = group.to_digits(codes.from_digits(ops::move_axis(x, axis, last).cast(DType::Int64)));
  return ops::move_axis(word.from_digits(bits).cast(dtype), last, axis);
}

Results unpack(Layer& layer) {
  const Expr x = layer.input(0);
  const auto [codes, group, word] = packing_of(layer, x.dtype());
  const int axis = x.axis(layer.integer("axis", -1));
  const int last = x.rank() - 1;
  const Dim count = layer.count_input(1, "count");
  const Dim used = codes.count_for(count) * group.length;
  const Dim words = word.count_for(used);
  layer.builder().require_equal(x.dim(axis), words, "{} codes take {} words, but it has {}",
                                {count, words, x.dim(axis)});
  const Expr bits = word.to_digits(ops::move_axis(x, axis, last).cast(DType::Int64));
  const Expr all = codes.to_digits(group.from_digits(ops::narrow(bits, last, 0, used)));
  return ops::move_axis(ops::narrow(all, last, 0, count).cast(DType::UInt8), last, axis);
}

constexpr Operator kOperators[] = {
    {"BitCast", 26, bit_cast},
    {"Cast", 6, cast},
    {"CastLike", 15, cast_like},
    {"ConvInteger", 10, conv_integer},
    {"DequantizeLinear", 10, dequantize_linear},
    {"DynamicQuantizeLinear", 11, dynamic_quantize_linear},
    {"MatMulInteger", 10, matmul_integer},
    {"Pack", 29, pack},
    {"QLinearConv", 10, qlinear_conv},
    {"QLinearMatMul", 10, qlinear_matmul},
    {"QuantizeLinear", 10, quantize_linear},
    {"Unpack", 29, unpack},
};

}  // namespace

Operators conversion_operators() { return kOperators; }

}  // namespace castiron::onnx
