// Fourier transforms. The last axis of a signal holds a real part, and perhaps an imaginary one.
#pragma once

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

struct Fourier {
  Dim length;  // the signal is cut or padded with zeros to it
  bool inverse = false;
  // The spectrum is that of a real signal, so only its first length / 2 + 1 frequencies are held.
  bool one_sided = false;
};

// Memory is linear in the length, whether that is fixed, free or prime.
Expr fourier_transform(Expr signal, int axis, const Fourier& transform);

}  // namespace castiron::ops
