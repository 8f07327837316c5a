// Matrix products and convolutions. Images are [batch, channels, spatial...].
#pragma once

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

// NumPy's: a vector is a row on the left and a column on the right.
Expr matmul(Expr a, Expr b);

// Weights are [features, channels / groups, window...].
Expr conv(Expr x, Expr weights, const graph::Window& window, int64_t groups);

// The size of an axis that a transposed convolution fills, before its `before` and `after` crop it.
Dim transposed_extent(const Dim& size, const graph::WindowAxis& axis);

// Weights are [channels, features / groups, window...]. `before` and `after` crop the result; a negative
// amount extends it.
Expr conv_transpose(Expr x, Expr weights, const graph::Window& window, int64_t groups);

}  // namespace castiron::ops
