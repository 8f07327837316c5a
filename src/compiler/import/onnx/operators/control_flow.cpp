// If, Loop and Scan.
#include "compiler/import/ops/control_flow.h"

#include <algorithm>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/onnx/wiring.h"
#include "compiler/import/ops/run_time.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

using ops::Iteration;
using ops::Object;
using ops::Objects;
using Exprs = std::vector<Expr>;

void require_outputs(Layer& layer, const InnerGraph& inner, size_t least, std::string_view role) {
  const size_t count = inner.graph.outputs.size();
  if (count < least)
    throw layer.invalid(text("its {} gives {} outputs, but must give {}", role, count, least));
}

Expr condition(Layer& layer, const Object& value) {
  const Expr flag = layer.as_tensor(value, "its condition");
  if (flag.dtype() != DType::Bool)
    throw layer.invalid(text("its condition must be a bool, not {}", dtype_name(flag.dtype())));
  layer.builder().require_equal(product(flag.shape()), 1, "its condition must be one bool, but has {}",
                                {product(flag.shape())});
  return ops::reshape(flag, {});
}

Results branch(Layer& layer) {
  const InnerGraph then = layer.inner_graph("then_branch");
  const InnerGraph otherwise = layer.inner_graph("else_branch");
  require_outputs(layer, then, layer.output_count(), "then_branch");
  require_outputs(layer, otherwise, layer.output_count(), "else_branch");
  const Expr flag = condition(layer, layer.object_input(0));
  const Translation& translation = then.scope.translation();
  const Path path = translation.path;
  if (const auto taken = translation.branches_taken.find(path); taken != translation.branches_taken.end())
    return (taken->second ? then : otherwise).run({});

  const Dim is_true = ops::read_size(flag);
  if (const std::optional<bool> known = layer.builder().decide(is_true))
    return (*known ? then : otherwise).run({});
  try {
    return ops::branch(
        layer.builder(), is_true, [&] { return then.run({}); }, [&] { return otherwise.run({}); });
  } catch (const ops::RanksDiffer& cause) {
    throw Fork(cause, path, is_true);
  }
}

// Some exporters declare the iteration and the condition as vectors of one element.
Expr as_declared(Expr scalar, const Graph& body, size_t position) {
  const bool is_vector = position < body.inputs.size() && body.inputs[position].shape &&
                         body.inputs[position].shape->size() == 1;
  return is_vector ? ops::reshape(scalar, {1}) : scalar;
}

bool uses_sequences(const Graph& graph) {
  return std::ranges::any_of(all_nodes(graph), [](const Node* node) {
    return node->op_type.find("Sequence") != std::string_view::npos;
  });
}

// A sequence that the body only appends to is not carried: the body gets an empty one, and what it makes of
// that is collected. So no iteration copies what the earlier ones gave.
class LoopBody {
 public:
  explicit LoopBody(Layer& layer) : layer_(layer), inner_(layer.inner_graph("body")) {
    for (size_t i = 2; i < layer.input_count(); ++i) {
      const Object& value = initial_.emplace_back(layer.object_input(i));
      is_appended_.push_back(value.sequence() != nullptr && !value.is_optional() &&
                             only_appends(inner_.graph, i - 2));
    }
    require_outputs(layer, inner_, 1 + std::max(initial_.size(), layer.output_count()), "body");
  }

  const Graph& graph() const { return inner_.graph; }

  Objects first_carried() const {
    Objects carried;
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (!is_appended_[i]) carried.push_back(initial_[i]);
    }
    return carried;
  }

  Iteration run(const Dim& index, const Objects& carried) const {
    graph::Builder& builder = layer_.builder();
    Objects inputs = {as_declared(ops::size_scalar(builder, index), graph(), 0),
                      as_declared({builder, builder.scalar(DType::Bool, 1)}, graph(), 1)};
    auto next = carried.begin();
    for (size_t i = 0; i < initial_.size(); ++i)
      inputs.push_back(is_appended_[i] ? ops::Sequence(builder, initial_[i].sequence()->dtype()) : *next++);

    const Objects outputs = inner_.run(inputs);
    Iteration iteration = {.goes_on = condition(layer_, outputs[0])};
    for (size_t i = 0; i + 1 < outputs.size(); ++i) {
      const Object& output = outputs[i + 1];
      if (i >= initial_.size()) {
        iteration.stacked.push_back(layer_.as_tensor(output, "a scan output"));
      } else if (is_appended_[i]) {
        iteration.appended.push_back(layer_.as_sequence(output, "a carried value"));
      } else {
        iteration.carried.push_back(output);
      }
    }
    return iteration;
  }

  Objects results(const Iteration& all) const {
    Objects results;
    auto carried = all.carried.begin();
    auto appended = all.appended.begin();
    for (size_t i = 0; i < initial_.size(); ++i)
      results.push_back(is_appended_[i] ? initial_[i].sequence()->followed_by(*appended++) : *carried++);
    results.insert(results.end(), all.stacked.begin(), all.stacked.end());
    return results;
  }

 private:
  Layer& layer_;
  InnerGraph inner_;
  Objects initial_;
  std::vector<bool> is_appended_;
};

Results loop(Layer& layer) {
  graph::Builder& builder = layer.builder();
  const LoopBody body(layer);
  ops::Loop loop = {.initial = body.first_carried(), .body = [&](const Dim& index, const Objects& carried) {
                      return body.run(index, carried);
                    }};
  if (layer.has_input(0)) {
    const Expr count = layer.scalar_input(0, "trip count").cast(DType::Int64);
    loop.limit = ops::read_size(ops::elements_of(count).front());
  }
  // With a trip count alone, the standard has the body's condition ignored.
  if (layer.has_input(1) || !loop.limit)
    loop.condition = layer.has_input(1) ? condition(layer, layer.object_input(1))
                                        : Expr(builder, builder.scalar(DType::Bool, 1));
  return body.results(uses_sequences(body.graph()) ? ops::repeat_unrolling(builder, loop)
                                                   : ops::repeat(builder, loop));
}

// The last states, and then the outputs of all steps. Time is axis 0 of each of `inputs`, and runs forwards.
Exprs run_steps(Layer& layer, const Exprs& states, const Exprs& inputs,
                const std::function<Exprs(const Exprs&)>& step) {
  const Dim length = inputs.front().dim(0);
  for (const Expr& input : inputs) {
    layer.builder().require_equal(input.dim(0), length, "it scans inputs of different lengths, {} and {}",
                                  {length, input.dim(0)});
  }
  const auto body = [&](const Dim& index, const Objects& carried) {
    Exprs given;
    for (const Object& state : carried) given.push_back(*state.tensor());
    for (const Expr& input : inputs) given.push_back(ops::squeeze(ops::narrow(input, 0, index, 1), {0}));
    const Exprs outputs = step(given);
    const auto split = outputs.begin() + std::ssize(states);
    return Iteration{.carried = Objects(outputs.begin(), split), .stacked = Exprs(split, outputs.end())};
  };
  const Iteration all = ops::repeat(
      layer.builder(), {.limit = length, .initial = Objects(states.begin(), states.end()), .body = body});
  Exprs results;
  for (const Object& state : all.carried) results.push_back(*state.tensor());
  results.insert(results.end(), all.stacked.begin(), all.stacked.end());
  return results;
}

class ScanBody {
 public:
  // The states start at input `first`.
  ScanBody(Layer& layer, size_t first) : layer_(layer), inner_(layer.inner_graph("body")) {
    for (size_t i = first; i < layer.input_count(); ++i) operands_.push_back(layer.input(i));
    const int64_t scanned = layer.integer("num_scan_inputs");
    if (scanned < 1 || scanned > std::ssize(operands_))
      throw layer.invalid(text("it cannot scan {} of its {} inputs", scanned, operands_.size()));
    state_count_ = std::ssize(operands_) - scanned;
    require_outputs(layer, inner_, std::max<size_t>(state_count_, layer.output_count()), "body");
  }

  const Exprs& operands() const { return operands_; }
  int64_t state_count() const { return state_count_; }
  int64_t input_count() const { return std::ssize(operands_) - state_count_; }
  int64_t output_count() const { return std::ssize(inner_.graph.outputs) - state_count_; }

  // An attribute with a value, by default 0, for each of `count` inputs or outputs.
  Layer::Integers each(std::string_view name, int64_t count) const {
    Layer::Integers values = layer_.integers_or(name, Layer::Integers(count));
    const auto is_flag = [](int64_t value) { return value == 0 || value == 1; };
    if (std::ssize(values) != count ||
        (name.ends_with("directions") && !std::ranges::all_of(values, is_flag)))
      throw layer_.invalid(text("its {} {} do not fit {} tensors", name, list_text(values), count));
    return values;
  }

  // `operands` are the states, and then the inputs with time as their axis 0.
  Exprs run(const Exprs& operands, const Layer::Integers& backwards) const {
    Exprs inputs(operands.begin() + state_count_, operands.end());
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (backwards[i] != 0) inputs[i] = ops::flip(inputs[i], 0);
    }
    return run_steps(layer_, {operands.begin(), operands.begin() + state_count_}, inputs,
                     [&](const Exprs& given) {
                       Exprs outputs;
                       for (const Object& output : inner_.run({given.begin(), given.end()}))
                         outputs.push_back(layer_.as_tensor(output, "an output of its body"));
                       return outputs;
                     });
  }

 private:
  Layer& layer_;
  InnerGraph inner_;
  Exprs operands_;
  int64_t state_count_ = 0;
};

Results scan(Layer& layer) {
  const ScanBody body(layer, 0);
  const Layer::Integers input_axes = body.each("scan_input_axes", body.input_count());
  const Layer::Integers output_axes = body.each("scan_output_axes", body.output_count());
  const Layer::Integers prepends = body.each("scan_output_directions", body.output_count());
  Exprs operands = body.operands();
  for (size_t i = 0; i < input_axes.size(); ++i) {
    Expr& input = operands[body.state_count() + i];
    input = ops::move_axis(input, input.axis(input_axes[i]), 0);
  }
  Exprs results = body.run(operands, body.each("scan_input_directions", body.input_count()));
  for (size_t i = 0; i < output_axes.size(); ++i) {
    Expr& output = results[body.state_count() + i];
    output = ops::move_axis(prepends[i] != 0 ? ops::flip(output, 0) : output, 0, output.axis(output_axes[i]));
  }
  return results;
}

// In opset 8 every operand has a batch axis, and each row may have a length of its own.
Results scan_rows(Layer& layer) {
  const ScanBody body(layer, 1);
  const Layer::Integers backwards = body.each("directions", body.input_count());
  Exprs batches = body.operands();
  for (int64_t i = 0; i < std::ssize(batches); ++i)
    ops::require_rank_at_least(batches[i], i < body.state_count() ? 1 : 2, "operand");
  const Dim longest = batches.back().dim(1);
  if (layer.has_input(0)) batches.push_back(layer.vector_input(0, "sequence_lens"));

  return run_steps(layer, {}, batches, [&](Exprs row) {
    if (!layer.has_input(0)) return body.run(row, backwards);
    const Dim length = ops::read_count(row.back(), "sequence_lens");
    row.pop_back();
    for (int64_t i = body.state_count(); i < std::ssize(row); ++i) {
      layer.builder().require(row[i].dim(0) - length, "a row has the length {}, but there are only {} steps",
                              {length, row[i].dim(0)});
      row[i] = ops::narrow(row[i], 0, 0, length);
    }
    Exprs results = body.run(row, backwards);
    for (int64_t i = body.state_count(); i < std::ssize(results); ++i)
      results[i] = ops::pad_end_with_zeros(results[i], 0, longest - length);
    return results;
  });
}

constexpr Operator kOperators[] = {
    {"If", 1, branch},
    {"Loop", 1, loop},
    {"Scan", 8, scan_rows},
    {"Scan", 9, scan},
};

}  // namespace

Operators control_flow_operators() { return kOperators; }

}  // namespace castiron::onnx
