// Loss functions.
#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/indexing.h"
#include "compiler/import/ops/reductions.h"

namespace castiron::onnx {
namespace {

enum class Reduction : uint8_t { Mean, Sum, None };

Expr scores(Layer& layer) {
  ops::require_rank_at_least(layer.input(0), 2, "input");
  return ops::widened_float(layer.input(0));
}

Expr likelihood_loss(Layer& layer, Expr log_probabilities) {
  const Dim& classes = log_probabilities.dim(1);
  Shape shape = log_probabilities.shape();
  shape.erase(shape.begin() + 1);
  Expr targets = ops::with_shape(layer.input(1), shape, "targets");
  std::optional<Expr> ignored;
  if (layer.has("ignore_index")) {
    ignored = ops::equal(targets.cast(DType::Int64), Dim(layer.integer("ignore_index")));
    targets = ops::where(*ignored, 0.0, targets);
  }
  ops::require_below(targets, classes, "a target is {}, but there are {} classes");

  Expr losses = -ops::squeeze(ops::gather_elements(log_probabilities, ops::unsqueeze(targets, {1}), 1), {1});
  Expr weights = ops::filled(losses, 1, shape);
  if (layer.has_input(2)) {
    weights =
        ops::gather(ops::widened_float(ops::with_shape(layer.input(2), {classes}, "weights")), targets, 0);
    losses = losses * weights;
  }
  const auto counted = [&](Expr x) { return ignored ? ops::where(*ignored, 0.0, x) : x; };
  const auto total = [&](Expr x) {
    return ops::reshape(ops::sum(counted(x), ops::axis_range(0, x.rank())), {});
  };

  const auto reduction = layer.choice<Reduction>(
      "reduction", {{"mean", Reduction::Mean}, {"sum", Reduction::Sum}, {"none", Reduction::None}});
  losses = reduction == Reduction::None ? counted(losses) : total(losses);
  return (reduction == Reduction::Mean ? losses / total(weights) : losses).cast(layer.input(0).dtype());
}

Results negative_log_likelihood(Layer& layer) { return likelihood_loss(layer, scores(layer)); }

Results softmax_cross_entropy(Layer& layer) {
  const Expr log_probabilities = ops::log_softmax(scores(layer), {1});
  return {likelihood_loss(layer, log_probabilities), log_probabilities.cast(layer.input(0).dtype())};
}

constexpr Operator kOperators[] = {
    {"NegativeLogLikelihoodLoss", 12, negative_log_likelihood},
    {"SoftmaxCrossEntropyLoss", 12, softmax_cross_entropy},
};

}  // namespace

Operators loss_operators() { return kOperators; }

}  // namespace castiron::onnx
