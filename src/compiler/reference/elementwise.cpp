#include <algorithm>

#include "compiler/reference/elements.h"
#include "compiler/reference/primitives.h"
#include "compiler/reference/scalars.h"

namespace castiron::reference {
namespace {

// Sets each element of `result` to `function` of the widened elements of the operands.
template <typename Function, typename... Rest>
void map_elements(Tensor& result, Function function, const Tensor& first, const Rest&... rest) {
  with_wide_type(first.dtype(), [&]<typename Wide>(Wide) {
    const auto fill = [&](const auto&... readers) {
      Writer writer(result);
      for (int64_t i = 0; i < result.size(); ++i) writer.set(i, function(readers[i]...));
    };
    fill(Reader<Wide>(first), Reader<Wide>(rest)...);
  });
}

}  // namespace

void compute(const graph::Unary& unary, const Call& call, Tensor& result) {
  map_elements(result, [&](auto x) { return apply(unary.op, x, result.dtype()); }, call.operands[0]);
}

void compute(const graph::Binary& binary, const Call& call, Tensor& result) {
  map_elements(
      result, [op = binary.op](auto a, auto b) { return apply(op, a, b); }, call.operands[0],
      call.operands[1]);
}

void compute(const graph::Cast& /*cast*/, const Call& call, Tensor& result) {
  map_elements(result, [](auto x) { return x; }, call.operands[0]);
}

void compute(const graph::Bitcast& /*bitcast*/, const Call& call, Tensor& result) {
  std::ranges::copy(call.operands[0].bytes(), result.mutable_bytes().begin());
}

void compute(const graph::Select& /*select*/, const Call& call, Tensor& result) {
  const int64_t width = dtype_bytes(result.dtype());
  const std::byte* condition = call.operands[0].bytes().data();
  const std::byte* if_true = call.operands[1].bytes().data();
  const std::byte* if_false = call.operands[2].bytes().data();
  std::byte* target = result.mutable_bytes().data();
  for (int64_t i = 0; i < result.size(); ++i) {
    const std::byte* chosen = condition[i] != std::byte{0} ? if_true : if_false;
    std::copy_n(chosen + i * width, width, target + i * width);
  }
}

}  // namespace castiron::reference
