// Builds If nodes.
#include <algorithm>
#include <utility>

#include "compiler/graph/builder_state.h"
#include "compiler/graph/print.h"

namespace castiron::graph {
namespace {

// A size that is positive just where `condition` is, without the clamps that made it 0 or 1.
Dim unclamped(const Dim& condition) {
  const Atom* atom = condition.as_atom();
  if (atom == nullptr || (atom->kind != Atom::Kind::Min && atom->kind != Atom::Kind::Max)) return condition;
  const auto is_idle = [&](const Dim& bound) {
    return bound.is_constant() && (bound.value() > 0) == (atom->kind == Atom::Kind::Min);
  };
  if (is_idle(atom->left)) return unclamped(atom->right);
  return is_idle(atom->right) ? unclamped(atom->left) : condition;
}

struct Arm {
  // It is taken where `taken` is positive.
  Arm(BuilderState& state, Dim taken_where) : scope(state.current), taken(std::move(taken_where)) {
    scope.requirements.assume(taken - 1);
  }

  void attempt(BuilderState& state, const std::function<Values()>& build) {
    try {
      state.build_inside(scope, [&] { outputs = build(); });
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::InvalidModel) throw;
      failure = error;
    }
  }

  Scope scope;
  Dim taken;
  Values outputs;
  std::optional<Error> failure;
};

const Node& append_if(BuilderState& state, const Dim& condition, Arm& then, Arm& otherwise,
                      std::vector<TensorType> results) {
  Values operands;
  for (Arm* arm : {&then, &otherwise}) {
    arm->outputs = state.localize(arm->scope, arm->outputs);
    arm->scope.prune(arm->outputs);
    for (const Value& outer : arm->scope.captured()) {
      if (std::ranges::find(operands, outer) == operands.end()) operands.push_back(outer);
    }
  }
  const auto seal = [&](Arm& arm) {
    for (const Value& outer : operands) state.capture(arm.scope, outer);
    return arm.scope.seal(operands, arm.outputs);
  };
  If op = {condition, seal(then), seal(otherwise)};
  return state.append_control_flow(std::move(op), operands, std::move(results)).node();
}

// The value outside the branches that both give, if there is one.
Value common_value(BuilderState& state, Value a, Value b) {
  if (a == b) return a;
  const std::optional<std::vector<Dim>> elements = known_sizes(a);
  // No symbol that a branch defines can be in both.
  if (!elements || a.type() != b.type() || elements != known_sizes(b)) return {};
  return state.integers(*elements, a.type());
}

std::vector<TensorType> result_types(BuilderState& state, const Values& then, const Values& otherwise) {
  std::vector<std::pair<std::pair<Dim, Dim>, Dim>> symbols;
  const auto either = [&](const Dim& a, const Dim& b) {
    // A size that only the branches' own checks keep from being negative means nothing outside them.
    if (a == b && state.needs().holds(a)) return a;
    const auto found =
        std::ranges::find(symbols, std::pair(a, b), [](const auto& entry) { return entry.first; });
    if (found != symbols.end()) return found->second;
    return symbols.emplace_back(std::pair(a, b), Dim::symbol(state.fresh_symbol("size"))).second;
  };
  std::vector<TensorType> types;
  for (size_t i = 0; i < then.size(); ++i) {
    TensorType& type = types.emplace_back(then[i].type());
    for (int axis = 0; axis < then[i].rank(); ++axis)
      type.shape[axis] = either(then[i].dim(axis), otherwise[i].dim(axis));
  }
  return types;
}

}  // namespace

Check failure_check(const Dim& taken, const Error& error, const Scope& scope) {
  const std::string& layer = scope.requirements.layer();
  const std::string prefix = in_layer(layer, "");
  if (!error.message().starts_with(prefix)) return {.condition = -taken, .pieces = {error.message()}};
  return {.condition = -taken, .layer = layer, .pieces = {error.message().substr(prefix.size())}};
}

void expect_interchangeable(const Builder& builder, Value a, Value b, std::string_view subject) {
  ensure(a && b, "one of {} is empty", subject);
  if (a.dtype() == b.dtype() && a.rank() == b.rank()) return;
  const std::string message = text("{} are {} and {}", subject, type_text(a.type()), type_text(b.type()));
  if (a.dtype() != b.dtype())
    throw builder.error(ErrorKind::InvalidModel, message + ", but must have one element type");
  throw builder.error(ErrorKind::Unsupported, message + ", but a rank cannot depend on the run",
                      "give the model's inputs fixed shapes, or export it so that both have one rank");
}

std::optional<bool> Builder::decide(const Dim& condition) const {
  for (const Dim& form : {condition, unclamped(state_->with_known_symbols(condition))}) {
    if (state_->needs().holds(form - 1)) return true;
    if (state_->needs().holds(-form)) return false;
  }
  return std::nullopt;
}

Values Builder::branch(const Dim& condition, const std::function<Values()>& then,
                       const std::function<Values()>& otherwise) {
  if (const std::optional<bool> known = decide(condition)) {
    const std::string own_layer = layer();
    Values results = *known ? then() : otherwise();
    set_layer(own_layer);
    return results;
  }

  BuilderState& state = *state_;
  Arm first(state, unclamped(condition));
  Arm second(state, 1 - first.taken);
  first.attempt(state, then);
  second.attempt(state, otherwise);
  if (first.failure && second.failure) throw Error(*first.failure);
  if (first.failure || second.failure) {
    const Arm& failed = first.failure ? first : second;
    add_check(failure_check(failed.taken, *failed.failure, failed.scope));
    Arm& other = first.failure ? second : first;
    return other.scope.dissolve(other.outputs);
  }

  const size_t count = first.outputs.size();
  state.needs().expect(count == second.outputs.size(), "its branches give {} and {} values", count,
                       second.outputs.size());
  Values results(count);
  std::vector<bool> differs(count);
  for (size_t i = 0; i < count; ++i) {
    expect_interchangeable(*this, first.outputs[i], second.outputs[i], "the values that its branches give");
    results[i] = common_value(state, first.outputs[i], second.outputs[i]);
    differs[i] = !results[i];
  }
  for (Arm* arm : {&first, &second}) {
    arm->outputs = only_kept(arm->outputs, differs);
    // Every node has a result, even one that is there only for the checks inside it.
    if (arm->outputs.empty()) arm->outputs = {scalar(DType::Bool, 0)};
  }
  const Node& node =
      append_if(state, first.taken, first, second, result_types(state, first.outputs, second.outputs));
  return with_results(std::move(results), differs, node);
}

Values copy_branch(BuilderState& state, const Node& node, const Values& operands,
                   const std::vector<bool>& kept, const Builder::InnerCopier& copy_inner) {
  const auto& branch = std::get<If>(node.op);
  Arm then(state, branch.condition);
  Arm otherwise(state, 1 - branch.condition);
  state.build_inside(then.scope, [&] { then.outputs = only_kept(copy_inner(*branch.then, operands), kept); });
  state.build_inside(otherwise.scope,
                     [&] { otherwise.outputs = only_kept(copy_inner(*branch.otherwise, operands), kept); });
  return with_results({}, kept,
                      append_if(state, branch.condition, then, otherwise, only_kept(node.results, kept)));
}

}  // namespace castiron::graph
