// Matrix products.
#include <cmath>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/determinant.h"
#include "compiler/import/ops/einsum.h"
#include "compiler/import/ops/indexing.h"
#include "compiler/import/ops/products.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

Results matmul(Layer& layer) { return ops::matmul(layer.input(0), layer.input(1)); }

// Any value of the attribute but 0 swaps the last two axes, if there are two.
Expr oriented(Layer& layer, Expr x, std::string_view attribute) {
  return layer.integer(attribute, 0) != 0 && x.rank() > 1 ? ops::move_axis(x, x.rank() - 1, x.rank() - 2) : x;
}

Expr scaled(Layer& layer, Expr x, double factor) {
  if (!is_float(x.dtype()) && factor != std::trunc(factor)) {
    throw layer.unsupported(text("Gemm of {} with a factor of {}", dtype_name(x.dtype()), factor),
                            "cast its inputs to float32");
  }
  return factor == 1 ? x : x * factor;
}

Results gemm(Layer& layer) {
  if (layer.opset() < 7) layer.without_effect("broadcast");
  if (layer.opset() < 29) ops::require_rank(layer.input(0), 2, "first operand");
  ops::require_rank(layer.input(1), 2, "second operand");
  const Expr a = oriented(layer, layer.input(0), "transA");
  const Expr b = oriented(layer, layer.input(1), "transB");
  const Expr y = scaled(layer, ops::matmul(a, b), layer.real("alpha", 1));
  const std::optional<Expr> addend = layer.optional_input(2);
  const double beta = layer.real("beta", 1);
  return addend && beta != 0 ? y + ops::broadcast(scaled(layer, *addend, beta), y.shape()) : y;
}

Results einsum(Layer& layer) { return ops::einsum(layer.string("equation"), layer.inputs()); }

// Each row meets every group, and keeps the products that it chose. Gathering the weights instead would take
// a copy of a matrix for each choice.
Results grouped_matmul(Layer& layer) {
  const Expr x = layer.input(0);
  ops::require_rank(x, 2, "input");
  ops::require_rank(layer.input(1), 3, "weight tensor");
  ops::require_rank(layer.input(2), 2, "group_indices");
  const Expr weights = oriented(layer, layer.input(1), "transB");
  const Dim& rows = x.dim(0);
  const Dim& groups = weights.dim(0);
  const Dim& features = weights.dim(2);
  const Expr choices = ops::with_shape(layer.input(2), {rows, layer.input(2).dim(1)}, "group_indices");
  ops::require_below(choices, groups, "group {} is out of range for {} groups");

  const Expr products = ops::reshape(ops::matmul(x, weights), {groups * rows, features});
  const Expr starts = choices.cast(DType::Int64) * rows;
  const Expr y =
      ops::gather(products, starts + ops::unsqueeze(ops::positions(layer.builder(), rows), {1}), 0);
  if (!layer.has_input(3)) return y;
  return y + ops::gather(ops::with_shape(layer.input(3), {groups, features}, "bias"), choices, 0);
}

constexpr Operator kOperators[] = {
    {"Det", 11, of_input<ops::determinant>}, {"Einsum", 12, einsum}, {"Gemm", 1, gemm},
    {"GroupedMatMul", 29, grouped_matmul},   {"MatMul", 1, matmul},
};

}  // namespace

Operators product_operators() { return kOperators; }

}  // namespace castiron::onnx
