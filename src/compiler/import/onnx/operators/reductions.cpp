// Reductions over axes.
#include "compiler/import/ops/reductions.h"

#include <limits>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/indexing.h"
#include "compiler/import/ops/maths.h"
#include "compiler/import/ops/run_time_views.h"

namespace castiron::onnx {
namespace {

using graph::ReduceOp;
using ops::Axes;

template <ReduceOp kOp>
Expr plain(Expr x, const Axes& axes) {
  return ops::reduce(kOp, x, axes);
}

Expr mean(Expr x, const Axes& axes) { return ops::mean(ops::widened(x), axes); }
Expr l1(Expr x, const Axes& axes) { return ops::norm(x, axes, 1); }
Expr l2(Expr x, const Axes& axes) { return ops::norm(ops::as_float(x), axes, 2); }
Expr sum_square(Expr x, const Axes& axes) { return ops::sum(ops::absolute_power(ops::widened(x), 2), axes); }
Expr log_sum(Expr x, const Axes& axes) { return ops::log(ops::sum(ops::as_float(x), axes)); }
Expr log_sum_exp(Expr x, const Axes& axes) { return ops::log_sum_exp(ops::as_float(x), axes); }

Expr with_kept_axes(Layer& layer, Expr result, const Axes& axes) {
  return layer.flag("keepdims", true) ? result : ops::squeeze(result, axes);
}

using Reduction = Expr (*)(Expr, const Axes&);

Expr over_run_time_axes(Layer& layer, Reduction function, bool none_means_none) {
  const Expr x = layer.input(0);
  const bool keeps_axes = layer.flag("keepdims", true);
  const Expr list = keeps_axes ? layer.vector_input(1, "axes") : layer.list_input(1, "axes");
  const ops::RunTimeAxes axes(list, x.rank());
  Expr is_reduced = axes.is_named();
  if (!none_means_none) is_reduced = is_reduced | ops::equal(list.scalar(list.dim(0)), 0.0);

  const Expr parts = ops::split_for_reduction(x, is_reduced);
  Axes reduced;
  for (int axis = 0; axis < x.rank(); ++axis) reduced.push_back(2 * axis + 1);
  const Expr result = ops::squeeze(function(parts, reduced).cast(x.dtype()), reduced);
  return keeps_axes ? result : ops::squeeze_at(result, axes);
}

// The axes became an input in opset `kMoved`.
template <Reduction kFunction, int64_t kMoved = 18>
Results reduction(Layer& layer) {
  const Expr x = layer.input(0);
  std::optional<Axes> axes = layer.integers_or_input("axes", kMoved, 1);
  const bool none_means_none = layer.opset() >= kMoved && layer.flag("noop_with_empty_axes");
  if (!axes) return over_run_time_axes(layer, kFunction, none_means_none);
  if (axes->empty() && !none_means_none) axes = ops::axis_range(0, x.rank());
  return with_kept_axes(layer, kFunction(x, *axes).cast(x.dtype()), *axes);
}

template <ReduceOp kOp>
Results position_of(Layer& layer) {
  const Expr x = layer.input(0);
  const int axis = x.axis(layer.integer("axis", 0));
  return with_kept_axes(layer, ops::position_of_extreme(kOp, x, axis, layer.flag("select_last_index")),
                        {axis});
}

template <ReduceOp kOp>
Results cumulative(Layer& layer) {
  const Expr x = layer.input(0);
  const bool exclusive = layer.flag("exclusive");
  const bool reverse = layer.flag("reverse");
  return ops::along_axis(x, layer.size_input(1, "axis"),
                         [&](int axis) { return ops::cumulative(kOp, x, axis, exclusive, reverse); });
}

// One shift for a whole row would lose the prefixes that lie far below its peak, so each step has its own.
Results log_cumulative_sum_exp(Layer& layer) {
  return on_floats(layer, [&](Expr x) {
    const int axis = x.axis(layer.integer("axis", 0));
    if (x.dim(axis) == Dim(0)) return x;
    const Expr terms = ops::move_axis(x, axis, 0).cast(DType::Float64);
    const auto step = [&](const Dim& position, const graph::Builder::Values& carried) {
      const Expr term = ops::element_at(terms, 0, position);
      const Expr high = ops::maximum(term, x.with(carried[0]));
      const Expr low = ops::minimum(term, x.with(carried[0]));
      const Expr finite = high + ops::log1p(ops::exp(low - high));
      const Expr total = ops::where(ops::is_infinite(high), high, finite);
      return graph::Builder::Iteration{{total}, {ops::unsqueeze(total, {0})}};
    };
    const Expr nothing = ops::filled(terms, -std::numeric_limits<double>::infinity(),
                                     Shape(terms.shape().begin() + 1, terms.shape().end()));
    return ops::move_axis(x.with(layer.builder().loop(terms.dim(0), false, {nothing}, step)[1]), 0, axis);
  });
}

constexpr Operator kOperators[] = {
    {"ArgMax", 1, position_of<ReduceOp::Max>},
    {"ArgMin", 1, position_of<ReduceOp::Min>},
    {"CumProd", 26, cumulative<ReduceOp::Product>},
    {"CumSum", 11, cumulative<ReduceOp::Sum>},
    {"LogCumSumExp", 29, log_cumulative_sum_exp},
    {"ReduceL1", 1, reduction<l1>},
    {"ReduceL2", 1, reduction<l2>},
    {"ReduceLogSum", 1, reduction<log_sum>},
    {"ReduceLogSumExp", 1, reduction<log_sum_exp>},
    {"ReduceMax", 1, reduction<plain<ReduceOp::Max>>},
    {"ReduceMean", 1, reduction<mean>},
    {"ReduceMin", 1, reduction<plain<ReduceOp::Min>>},
    {"ReduceProd", 1, reduction<plain<ReduceOp::Product>>},
    {"ReduceSum", 1, reduction<ops::sum, 13>},
    {"ReduceSumSquare", 1, reduction<sum_square>},
};

}  // namespace

Operators reduction_operators() { return kOperators; }

}  // namespace castiron::onnx
