// Determinants, by elimination with partial pivoting.
#pragma once

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

// Of the square float matrices in the last two axes.
Expr determinant(Expr x);

}  // namespace castiron::ops
