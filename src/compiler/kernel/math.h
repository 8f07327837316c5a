// The graph's elementwise primitives on kernel values, for any lane count, emitted inline.
#pragma once

#include "compiler/graph/ops.h"
#include "compiler/kernel/builder.h"

namespace castiron::kernel {

// The element type in which values of `dtype` are held in registers, and the one in which they lie in memory:
// Float32 and UInt16 for the half-size floats, and `dtype` itself otherwise.
DType register_type(DType dtype);
DType storage_type(DType dtype);
Val from_storage(Val stored, DType dtype);
Val to_storage(Val value, DType dtype);

// Operands and results are in their register types. The meanings are those of graph/ops.h; nothing traps.
Val apply(graph::UnaryOp op, Val x);
Val apply(graph::BinaryOp op, Val a, Val b);
Val cast(Val x, DType from, DType to);

// The value that a reduction starts from, and one step of it.
Val reduce_identity(Builder& builder, graph::ReduceOp op, Type type);
Val reduce_step(graph::ReduceOp op, Val accumulated, Val next);

}  // namespace castiron::kernel
