// The primitives whose result depends on the order of elements.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "compiler/reference/elements.h"
#include "compiler/reference/offsets.h"
#include "compiler/reference/primitives.h"
#include "compiler/reference/scalars.h"

namespace castiron::reference {
namespace {

// NaN is above everything.
template <typename Wide>
bool is_below(Wide a, Wide b) {
  if constexpr (std::is_floating_point_v<Wide>) {
    if (std::isnan(b)) return !std::isnan(a);
  }
  return a < b;
}

}  // namespace

void compute(const graph::Scan& scan, const Call& call, Tensor& result) {
  const int64_t stride = strides_of(result.shape())[scan.axis];
  const int64_t length = result.shape()[scan.axis];
  with_wide_type(result.dtype(), [&]<typename Wide>(Wide) {
    const Reader<Wide> terms(call.operands[0]);
    Writer writer(result);
    std::vector<Wide> totals(stride);
    for (int64_t i = 0; i < result.size(); ++i) {
      Wide& total = totals[i % stride];
      total = i / stride % length == 0 ? terms[i] : apply(graph::combining_op(scan.op), total, terms[i]);
      writer.set(i, total);
    }
  });
}

void compute(const graph::Scatter& scatter, const Call& call, Tensor& result) {
  const Tensor& indices = call.operands[1];
  const Tensor& updates = call.operands[2];
  const int64_t width = result.size() / result.shape()[0];
  const int64_t row_bytes = width * dtype_bytes(result.dtype());
  std::ranges::copy(call.operands[0].bytes(), result.mutable_bytes().begin());
  for (int64_t j = 0; j < indices.size(); ++j) {
    const int64_t row = call.checked_index(indices.as_integer(j), result.shape()[0]);
    if (!scatter.op) {
      std::ranges::copy(updates.bytes().subspan(j * row_bytes, row_bytes),
                        result.mutable_bytes().begin() + row * row_bytes);
      continue;
    }
    with_wide_type(result.dtype(), [&]<typename Wide>(Wide) {
      const Reader<Wide> totals(result);
      const Reader<Wide> terms(updates);
      Writer writer(result);
      for (int64_t i = 0; i < width; ++i) {
        writer.set(row * width + i,
                   apply(graph::combining_op(*scatter.op), totals[row * width + i], terms[j * width + i]));
      }
    });
  }
}

void compute(const graph::Sort& sort, const Call& call, Tensor& result) {
  const Tensor& x = call.operands[0];
  const int64_t length = x.shape().back();
  const int64_t count = result.shape().back();
  with_wide_type(x.dtype(), [&]<typename Wide>(Wide) {
    const Reader<Wide> keys(x);
    std::vector<int64_t> order(length);
    for (int64_t row = 0; row < result.size() / count; ++row) {
      std::iota(order.begin(), order.end(), 0);
      std::ranges::sort(order, [&](int64_t a, int64_t b) {
        const Wide first = keys[row * length + a];
        const Wide second = keys[row * length + b];
        if (is_below(first, second)) return !sort.descending;
        return is_below(second, first) ? sort.descending : a < b;
      });
      std::copy_n(order.begin(), count, result.mutable_elements<int64_t>().begin() + row * count);
    }
  });
}

}  // namespace castiron::reference
