// Builds While nodes. The body is first built as if no carried size changed, and again until that guess is
// general enough to hold from one iteration to the next.
#include <algorithm>
#include <utility>

#include "compiler/graph/builder_state.h"
#include "compiler/graph/print.h"

namespace castiron::graph {
namespace {

using Body = std::function<Builder::Iteration(const Dim&, const Values&)>;

void assume_running(Scope& scope, const While& loop) {
  if (!loop.limit) return;
  scope.requirements.assume(*loop.limit - 1);
  scope.requirements.assume(*loop.limit - Dim::symbol(loop.iteration) - 1);
}

// The parameters of `scope` are the carried values.
const Node& append_while(BuilderState& state, While loop, Scope& scope, Values initial, Values outputs,
                         std::vector<TensorType> results) {
  outputs = state.localize(scope, std::move(outputs));
  scope.prune(outputs);
  const Values captured = scope.captured();
  loop.carried = static_cast<int>(initial.size());
  loop.body = scope.seal(captured, outputs);
  initial.insert(initial.end(), captured.begin(), captured.end());
  return state.append_control_flow(std::move(loop), std::move(initial), std::move(results)).node();
}

bool is_same_constant(Value a, Value b) {
  const std::optional<std::vector<Dim>> elements = known_sizes(a);
  return elements && a.type() == b.type() && elements == known_sizes(b);
}

class LoopBuilder {
 public:
  LoopBuilder(Builder& builder, BuilderState& state, While loop, Values initial, const Body& body)
      : builder_(builder),
        state_(state),
        loop_(std::move(loop)),
        initial_(std::move(initial)),
        body_(body),
        changes_(initial_.size(), true) {
    for (const Value& value : initial_) types_.push_back(value.type());
  }

  Values build() {
    for (bool is_first = true;; is_first = false) {
      std::set<std::string> taken = state_.taken_symbols;
      Scope scope(state_.current);
      try {
        build_body(scope);
      } catch (const Error& error) {
        if (!is_first || error.kind() != ErrorKind::InvalidModel) throw;
        return forbid(error, scope);
      }
      if (is_first && never_runs()) return results_of_no_iteration(scope);
      // A body that is built again gives its symbols the same names.
      std::swap(taken, state_.taken_symbols);
      if (generalize_sizes() || find_invariants()) continue;
      state_.taken_symbols = std::move(taken);
      return finish(scope);
    }
  }

 private:
  void build_body(Scope& scope) {
    assume_running(scope, loop_);
    carried_ = initial_;
    for (size_t i = 0; i < initial_.size(); ++i) {
      if (changes_[i]) carried_[i] = state_.parameter(scope, types_[i]);
    }
    state_.build_inside(scope, [&] {
      next_ = body_(Dim::symbol(loop_.iteration), carried_);
      ensure(next_.carried.size() == initial_.size(), "a loop's body gives {} carried values for {}",
             next_.carried.size(), initial_.size());
      if (loop_.conditional) next_.carried[0] = builder_.reshape(next_.carried[0], {});
    });
    for (size_t i = 0; i < initial_.size(); ++i) {
      expect_interchangeable(builder_, initial_[i], next_.carried[i],
                             "the values before and after an iteration");
    }
    for (const Value& piece : next_.pieces)
      ensure(piece && piece.rank() > 0, "a loop's piece has no axis to be joined along");
  }

  // Positive if there is a first iteration.
  Dim starts() const {
    const Dim condition = loop_.conditional ? builder_.read_size(initial_[0]) : 1;
    return min(loop_.limit.value_or(1), condition);
  }

  bool never_runs() const {
    if (loop_.limit && builder_.decide(*loop_.limit) == false) return true;
    return loop_.conditional && known_sizes(initial_[0]) == std::vector<Dim>{0};
  }

  // The first iteration would fail, so there must be none.
  Values forbid(const Error& error, const Scope& failed) {
    const Dim taken = starts();
    if (builder_.decide(taken) == true) throw Error(error);
    Scope scope(state_.current);
    scope.requirements.overlook_failures();
    try {
      build_body(scope);
    } catch (const std::exception&) {
      throw Error(error);
    }
    if (!state_.needs().holds(-taken)) builder_.add_check(failure_check(taken, error, failed));
    return results_of_no_iteration(scope);
  }

  Values results_of_no_iteration(const Scope& scope) {
    Values results = initial_;
    for (const Value& piece : next_.pieces) {
      Shape shape = piece.shape();
      for (Dim& size : shape) size = scope.defines(size) ? 0 : in_first_iteration(size);
      shape[0] = 0;
      results.push_back(builder_.broadcast(builder_.constant(Tensor(piece.dtype(), {})), shape));
    }
    return results;
  }

  // For a size that mentions no symbol of the body's nodes. It is never negative, even if no iteration runs.
  Dim in_first_iteration(const Dim& size) const {
    const Dim first = size.substitute([&](const Atom& atom) -> std::optional<Dim> {
      if (atom.name == loop_.iteration) return 0;
      const auto found = first_sizes_.find(atom.name);
      return found != first_sizes_.end() ? std::optional(found->second) : std::nullopt;
    });
    return state_.needs().holds(first) ? first : max(first, 0);
  }

  // Gives a symbol to each carried size that changes; sizes that start equal and stay so share one.
  bool generalize_sizes() {
    struct Step {
      Dim before;
      Dim after;
      Dim symbol;
    };
    std::vector<Step> steps;
    const std::vector<TensorType> guessed = types_;
    for (size_t i = 0; i < types_.size(); ++i) {
      for (int axis = 0; changes_[i] && axis < initial_[i].rank(); ++axis) {
        Dim& size = types_[i].shape[axis];
        const Dim& first = initial_[i].dim(axis);
        const Dim& after = next_.carried[i].dim(axis);
        if (size == first && size == after) continue;
        auto step =
            std::ranges::find_if(steps, [&](const Step& s) { return s.before == size && s.after == after; });
        if (step == steps.end()) {
          const bool keeps_symbol = size != first && std::ranges::count(steps, size, &Step::before) == 0;
          step = steps.insert(step,
                              {size, after, keeps_symbol ? size : Dim::symbol(state_.fresh_symbol("size"))});
          first_sizes_.emplace(step->symbol.as_atom()->name, first);
        }
        size = step->symbol;
      }
    }
    return types_ != guessed;
  }

  bool find_invariants() {
    bool found = false;
    for (size_t i = 0; i < initial_.size(); ++i) {
      const Value next = next_.carried[i];
      if (!changes_[i] ||
          (next != carried_[i] && next != initial_[i] && !is_same_constant(next, initial_[i])))
        continue;
      if (i == 0 && loop_.conditional) {
        if (known_sizes(initial_[0]) != std::vector<Dim>{1}) continue;
        loop_.conditional = false;
      }
      changes_[i] = false;
      found = true;
    }
    return found;
  }

  // Holds `piece` to one shape, apart from an axis 0 that varies, and gives the type of all of them joined.
  TensorType join(Scope& scope, Value& piece) {
    Shape shape = piece.shape();
    const auto is_own = [&](const std::string& name) {
      return name == loop_.iteration || first_sizes_.contains(name);
    };
    const bool is_known =
        !loop_.conditional && !scope.defines(shape[0]) && std::ranges::none_of(shape[0].names(), is_own);
    for (size_t axis = is_known ? 0 : 1; axis < shape.size(); ++axis) {
      if (scope.defines(shape[axis])) {
        throw builder_.error(
            ErrorKind::Unsupported,
            text("it collects values of shape {}, whose sizes are found only inside each iteration",
                 shape_text(piece.shape())),
            "collect them in a sequence, or reshape them to sizes that are known before the loop");
      }
      shape[axis] = in_first_iteration(shape[axis]);
    }
    const Message message("it collects values of one shape, but gets {} after {}", piece.shape(), shape);
    scope.requirements.set_layer(builder_.layer());
    state_.build_inside(scope, [&] { piece = state_.coerce(piece, shape, message); });

    if (is_known) {
      shape[0] *= *loop_.limit;
    } else {
      const auto [total, is_new] = totals_.try_emplace(shape[0]);
      if (is_new) total->second = Dim::symbol(state_.fresh_symbol("size"));
      shape[0] = total->second;
    }
    return {piece.dtype(), std::move(shape)};
  }

  Values finish(Scope& scope) {
    state_.needs().expect(loop_.conditional || loop_.limit,
                          "the loop never ends: it has no limit, and its condition stays true");
    Values outputs = only_kept(next_.carried, changes_);
    std::vector<TensorType> types = only_kept(types_, changes_);
    for (Value piece : next_.pieces) {
      types.push_back(join(scope, piece));
      outputs.push_back(piece);
    }
    if (outputs.empty()) return initial_;
    const Node& node = append_while(state_, loop_, scope, only_kept(initial_, changes_), std::move(outputs),
                                    std::move(types));
    std::vector<bool> is_result = changes_;
    is_result.insert(is_result.end(), next_.pieces.size(), true);
    return with_results(initial_, is_result, node);
  }

  Builder& builder_;
  BuilderState& state_;
  While loop_;
  Values initial_;
  const Body& body_;

  std::vector<bool> changes_;
  std::vector<TensorType> types_;           // of the carried values, as guessed so far
  std::map<std::string, Dim> first_sizes_;  // what each carried symbol starts as
  std::map<Dim, Dim, Dim::Less> totals_;    // the symbol for the sum of each size over all iterations

  // Of the body as it was last built.
  Values carried_;
  Builder::Iteration next_;
};

}  // namespace

Values Builder::loop(std::optional<Dim> limit, bool conditional, Values initial, const Body& body) {
  if (conditional) {
    ensure(!initial.empty(), "a conditional loop carries no condition");
    state_->needs().expect(initial[0].dtype() == DType::Bool, "a loop's condition must be a bool, not {}",
                           type_text(initial[0].type()));
    initial[0] = reshape(initial[0], {});
  }
  if (limit) limit = state_->clamped_size(*limit);
  // That is how exporters write a loop that only its condition ends.
  if (conditional && limit == Dim(kLargestReadSize)) limit.reset();
  While loop = {
      .iteration = state_->fresh_symbol("iteration"), .limit = std::move(limit), .conditional = conditional};
  return LoopBuilder(*this, *state_, std::move(loop), std::move(initial), body).build();
}

Values copy_loop(BuilderState& state, const Node& node, const Values& operands, const std::vector<bool>& kept,
                 const Builder::InnerCopier& copy_inner) {
  const auto& loop = std::get<While>(node.op);
  Scope scope(state.current);
  assume_running(scope, loop);
  Values inputs = operands;
  Values initial;
  for (int i = 0; i < loop.carried; ++i) {
    inputs[i] = kept[i] ? state.parameter(scope, node.results[i]) : Value();
    if (kept[i]) initial.push_back(operands[i]);
  }
  Values outputs;
  state.build_inside(scope, [&] { outputs = only_kept(copy_inner(*loop.body, inputs), kept); });
  return with_results({}, kept,
                      append_while(state, loop, scope, std::move(initial), std::move(outputs),
                                   only_kept(node.results, kept)));
}

}  // namespace castiron::graph
