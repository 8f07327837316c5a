// Builds Recurrent nodes.
#include <utility>

#include "compiler/graph/builder_state.h"
#include "compiler/graph/type_rules.h"

namespace castiron::graph {
namespace {

// Gives the operands one batch, one hidden size and one length, if their ranks allow it.
void match_sizes(BuilderState& state, Values& operands, size_t first_sequence) {
  for (const Value& operand : operands) {
    if (operand.rank() != 3) return;
  }
  Dim time = operands.back().dim(0);
  Dim batch = operands[0].dim(1);
  Dim hidden = operands[0].dim(2);
  for (size_t i = 1; i < operands.size(); ++i) {
    hidden = more_specific(hidden, operands[i].dim(2));
    if (i < first_sequence) continue;
    time = more_specific(time, operands[i].dim(0));
    batch = more_specific(batch, operands[i].dim(1));
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    Value& operand = operands[i];
    const bool is_weights = i > 0 && i < first_sequence;
    const Shape shape = {i < first_sequence ? operand.dim(0) : time, is_weights ? hidden : batch, hidden};
    const char* role = i == 0 ? "initial states" : is_weights ? "recurrent weights" : "steps";
    operand = state.coerce(
        operand, shape,
        Message(text("its {} have shape {{}}, but should have {{}}", role), operand.shape(), shape));
  }
}

}  // namespace

Value Builder::recurrent(Value initial, const std::vector<RecurrentPhase>& phases, Values sequences) {
  BuilderState& state = *state_;
  Values operands = {initial};
  Recurrent op;
  for (const RecurrentPhase& phase : phases) {
    operands.push_back(phase.weights);
    op.phases.push_back({.multiplied_state = phase.multiplied_state});
  }
  const size_t first_sequence = operands.size();
  operands.insert(operands.end(), sequences.begin(), sequences.end());
  match_sizes(state, operands, first_sequence);
  const TensorType type = infer_type(op, operands, {DType::Float32}, state.needs());
  const Shape step = {type.shape[2], type.shape[3]};

  for (size_t phase = 0; phase < phases.size(); ++phase) {
    Scope scope(state.current);
    Values products(operands[1 + phase].dim(0).value());
    Values states(type.shape[0].value());
    for (Value& product : products) product = state.parameter(scope, {type.dtype, step});
    for (size_t i = 0; i < sequences.size(); ++i) {
      sequences[i] = state.parameter(scope, {operands[first_sequence + i].dtype(), step});
    }
    for (Value& value : states) value = state.parameter(scope, {type.dtype, step});

    Values outputs;
    state.build_inside(scope, [&] {
      outputs = phases[phase].cell(products, sequences, states);
      for (Value& output : outputs) output = broadcast(output, step);
    });
    outputs = state.localize(scope, outputs);
    scope.prune(outputs);
    ensure(scope.captures.empty(), "a recurrent cell uses a value from outside that is no scalar constant");
    op.phases[phase].cell = scope.seal({}, outputs);
  }
  return state.add(std::move(op), std::move(operands));
}

}  // namespace castiron::graph
