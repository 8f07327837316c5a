#include <limits>

#include "compiler/reference/elements.h"
#include "compiler/reference/offsets.h"
#include "compiler/reference/primitives.h"
#include "compiler/reference/scalars.h"

namespace castiron::reference {
namespace {

using graph::ReduceOp;

Tensor identity_of(ReduceOp op, DType dtype) {
  // An infinity saturates to an integer type's limit.
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  Tensor identity(dtype, {});
  if (op == ReduceOp::Product) identity.set_double(0, 1);
  if (op == ReduceOp::Min) identity.set_double(0, kInfinity);
  if (op == ReduceOp::Max && dtype != DType::Bool) identity.set_double(0, -kInfinity);
  return identity;
}

// `enumerate(combine)` calls `combine(position in result, position in x)` for each term.
template <typename Enumerate>
void accumulate(ReduceOp op, const Tensor& x, Tensor& result, Enumerate enumerate) {
  with_wide_type(x.dtype(), [&]<typename Wide>(Wide) {
    const Tensor identity = identity_of(op, x.dtype());
    std::vector<Wide> totals(result.size(), Reader<Wide>(identity)[0]);
    const Reader<Wide> terms(x);
    const BinaryOp combine = graph::combining_op(op);
    if (x.size() > 0) {
      enumerate(
          [&](int64_t total, int64_t term) { totals[total] = apply(combine, totals[total], terms[term]); });
    }
    Writer writer(result);
    for (int64_t i = 0; i < result.size(); ++i) writer.set(i, totals[i]);
  });
}

}  // namespace

void compute(const graph::Reduce& reduce, const Call& call, Tensor& result) {
  const Tensor& x = call.operands[0];
  accumulate(reduce.op, x, result, [&](auto combine) {
    for_each_offset(map_broadcast(x.shape(), result.shape()),
                    [&](int64_t term, int64_t total) { combine(total, term); });
  });
}

void compute(const graph::WindowReduce& reduce, const Call& call, Tensor& result) {
  const Tensor& x = call.operands[0];
  const int64_t planes = x.shape()[0] * x.shape()[1];
  const int64_t input_area = x.size() / planes;
  const int64_t result_area = result.size() / planes;
  accumulate(reduce.op, x, result, [&](auto combine) {
    for_each_tap(reduce.window, call, result, [&](int64_t /*tap*/, const OffsetMap& map) {
      for (int64_t plane = 0; plane < planes; ++plane) {
        for_each_offset(map, [&](int64_t total, int64_t term) {
          combine(plane * result_area + total, plane * input_area + term);
        });
      }
    });
  });
}

}  // namespace castiron::reference
