// Matrix products.
#include <cmath>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/determinant.h"
#include "compiler/import/ops/einsum.h"
#include "compiler/import/ops/products.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

Results matmul(Layer& layer) { return ops::matmul(layer.input(0), layer.input(1)); }

Expr gemm_operand(Layer& layer, size_t position, std::string_view role, std::string_view transposed) {
  const Expr matrix = layer.input(position);
  ops::require_rank(matrix, 2, role);
  return layer.flag(transposed) ? ops::transpose(matrix, {1, 0}) : matrix;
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
  const Expr a = gemm_operand(layer, 0, "first operand", "transA");
  const Expr b = gemm_operand(layer, 1, "second operand", "transB");
  const Expr y = scaled(layer, ops::matmul(a, b), layer.real("alpha", 1));
  const std::optional<Expr> addend = layer.optional_input(2);
  const double beta = layer.real("beta", 1);
  return addend && beta != 0 ? y + ops::broadcast(scaled(layer, *addend, beta), y.shape()) : y;
}

Results einsum(Layer& layer) { return ops::einsum(layer.string("equation"), layer.inputs()); }

constexpr Operator kOperators[] = {
    {"Det", 11, of_input<ops::determinant>},
    {"Einsum", 12, einsum},
    {"Gemm", 1, gemm},
    {"MatMul", 1, matmul},
};

}  // namespace

Operators product_operators() { return kOperators; }

}  // namespace castiron::onnx
