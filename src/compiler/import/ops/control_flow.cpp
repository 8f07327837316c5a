#include "compiler/import/ops/control_flow.h"

#include <algorithm>
#include <exception>
#include <utility>

#include "compiler/import/ops/run_time.h"
#include "compiler/import/ops/views.h"

namespace castiron::ops {
namespace {

using Values = graph::Builder::Values;
using Symbols = std::set<std::string>;

constexpr int64_t kMostUnrolled = 64;

class Parts {
 public:
  Parts(graph::Builder& builder, Values values) : builder_(builder), values_(std::move(values)) {}

  graph::Builder& builder() const { return builder_; }
  Expr next() { return {builder_, values_.at(taken_++)}; }
  Sequence next_sequence(const Pattern& pattern) {
    const Expr elements = next();
    return {elements, next(), pattern};
  }

 private:
  graph::Builder& builder_;
  Values values_;
  size_t taken_ = 0;
};

void append_packed(const Sequence& sequence, Values& values) {
  values.insert(values.end(), {sequence.elements(), sequence.shapes()});
}

// Which tensors stand for an Object on the way into or out of an inner graph.
struct Form {
  enum class Kind : uint8_t { Nothing, Tensor, List, Packed };

  Kind kind = Kind::Nothing;
  bool is_optional = false;
  DType dtype = DType::Float32;
  std::vector<int> ranks;  // of a Tensor or a List
  Pattern pattern = {.has_tensors = false};

  bool operator==(const Form&) const = default;

  static Form of(const Object& object, const Symbols& outer) {
    Form form = {.is_optional = object.is_optional()};
    if (const Expr* tensor = object.tensor()) {
      form.kind = Kind::Tensor;
      form.dtype = tensor->dtype();
      form.ranks = {tensor->rank()};
    } else if (const Sequence* sequence = object.sequence()) {
      form.kind = sequence->list() != nullptr ? Kind::List : Kind::Packed;
      form.dtype = sequence->dtype();
      form.pattern = sequence->pattern().restricted(outer);
      if (form.kind == Kind::List) {
        for (const Expr& member : *sequence->list()) form.ranks.push_back(member.rank());
      }
    }
    return form;
  }

  Form without_list() const {
    return kind == Kind::List ? Form{Kind::Packed, is_optional, dtype, {}, pattern} : *this;
  }

  // One that fits the Objects of both. The builder explains element types that disagree.
  Form joined(const Form& other, const graph::Builder& builder) const {
    Form both = kind == Kind::Nothing ? other : *this;
    both.is_optional = is_optional || other.is_optional;
    if (kind == Kind::Nothing || other.kind == Kind::Nothing) return both;
    if ((kind == Kind::Tensor) != (other.kind == Kind::Tensor))
      throw builder.error(ErrorKind::Unsupported, "a value cannot be both a tensor and a sequence");
    if (kind == Kind::Tensor && ranks != other.ranks) {
      throw RanksDiffer(
          builder.error(ErrorKind::Unsupported,
                        text("it gives tensors of {} and of {} axes, but a rank cannot depend on the run",
                             ranks[0], other.ranks[0]),
                        "give the model's inputs fixed shapes, or export it so that both have one rank"));
    }
    both.pattern = pattern.joined(other.pattern);
    return kind == other.kind && ranks == other.ranks ? both : both.without_list();
  }

  void take_apart(const Object& object, graph::Builder& builder, Values& values) const {
    if (is_optional) values.push_back(object.presence(builder));
    const Sequence empty(builder, dtype);
    const Sequence& sequence = object.sequence() != nullptr ? *object.sequence() : empty;
    if (kind == Kind::Packed) {
      append_packed(sequence, values);
    } else if (object.tensor() != nullptr) {
      values.push_back(*object.tensor());
    } else if (object.sequence() != nullptr) {
      values.insert(values.end(), sequence.list()->begin(), sequence.list()->end());
    } else {
      for (const int rank : ranks)
        values.push_back(builder.constant(Tensor(dtype, std::vector<int64_t>(rank))));
    }
  }

  Object put_together(Parts& parts) const {
    if (!is_optional) return content(parts);
    const Expr presence = parts.next();
    return content(parts).present_if(presence);
  }

  Object content(Parts& parts) const {
    if (kind == Kind::Nothing) return Object::nothing(parts.builder());
    if (kind == Kind::Tensor) return parts.next();
    if (kind == Kind::Packed) return parts.next_sequence(pattern);
    std::vector<Expr> list;
    while (list.size() < ranks.size()) list.push_back(parts.next());
    return Sequence(parts.builder(), dtype, std::move(list));
  }
};

// The Forms of several Objects, which grow to fit whatever takes their places.
class Forms {
 public:
  // Thrown through the builder when what has been built so far took narrower Forms for granted.
  struct Outgrown : std::exception {};

  Forms(graph::Builder& builder, bool keeps_lists)
      : builder_(builder), outer_(builder.symbols()), keeps_lists_(keeps_lists) {}

  const Symbols& outer_symbols() const { return outer_; }

  // Whether any had to change.
  bool widen(const Objects& objects) {
    if (!forms_) forms_.emplace(objects.size());
    if (objects.size() != forms_->size()) {
      throw builder_.error(ErrorKind::InvalidModel, text("it gives {} values in one place and {} in another",
                                                         forms_->size(), objects.size()));
    }
    const std::vector<Form> before = *forms_;
    for (size_t i = 0; i < objects.size(); ++i) {
      const Form both = before[i].joined(Form::of(objects[i], outer_), builder_);
      (*forms_)[i] = keeps_lists_ ? both : both.without_list();
    }
    return forms_ != before;
  }

  void take_apart(const Objects& objects, Values& values) const {
    for (size_t i = 0; i < objects.size(); ++i) (*forms_)[i].take_apart(objects[i], builder_, values);
  }

  Objects put_together(Parts& parts) const {
    Objects objects;
    for (const Form& form : *forms_) objects.push_back(form.put_together(parts));
    return objects;
  }

 private:
  graph::Builder& builder_;
  Symbols outer_;
  bool keeps_lists_;
  std::optional<std::vector<Form>> forms_;
};

// Turns what iterations append and stack into a loop's pieces, and those back into results.
class Pieces {
 public:
  Values take_apart(const Iteration& iteration, const Symbols& outer) {
    Values pieces;
    appended_.clear();
    stacked_.clear();
    for (const Sequence& sequence : iteration.appended) {
      append_packed(sequence, pieces);
      appended_.push_back(sequence.pattern().restricted(outer));
    }
    for (const Expr& tensor : iteration.stacked) {
      const Sequence single(tensor.builder(), tensor.dtype(), {tensor});
      const Pattern pattern = single.pattern().restricted(outer);
      // Sizes that are found only inside the loop leave it as those of a sequence.
      if (pattern == single.pattern()) {
        pieces.push_back(single.stacked());
        stacked_.emplace_back();
      } else {
        append_packed(single, pieces);
        stacked_.emplace_back(pattern);
      }
    }
    return pieces;
  }

  void put_together(Parts& parts, Iteration& results) const {
    for (const Pattern& pattern : appended_) results.appended.push_back(parts.next_sequence(pattern));
    for (const std::optional<Pattern>& pattern : stacked_)
      results.stacked.push_back(pattern ? parts.next_sequence(*pattern).stacked() : parts.next());
  }

 private:
  std::vector<Pattern> appended_;
  std::vector<std::optional<Pattern>> stacked_;
};

Iteration build_loop(graph::Builder& builder, const Loop& loop, Forms& forms) {
  const auto take_apart = [&](const Iteration& state) {
    Values values;
    if (loop.condition) values.push_back(state.goes_on.value());
    forms.take_apart(state.carried, values);
    return values;
  };
  const auto put_together = [&](Parts& parts) {
    Iteration state;
    if (loop.condition) state.goes_on = parts.next();
    state.carried = forms.put_together(parts);
    return state;
  };
  Pieces pieces;
  const auto body = [&](const Dim& index, const Values& carried) {
    Parts given(builder, carried);
    const Iteration next = loop.body(index, put_together(given).carried);
    if (forms.widen(next.carried)) throw Forms::Outgrown();
    return graph::Builder::Iteration{take_apart(next), pieces.take_apart(next, forms.outer_symbols())};
  };
  Parts parts(builder, builder.loop(loop.limit, loop.condition.has_value(),
                                    take_apart({loop.condition, loop.initial}), body));
  Iteration results = put_together(parts);
  pieces.put_together(parts, results);
  return results;
}

}  // namespace

Objects branch(graph::Builder& builder, const Dim& condition, const std::function<Objects()>& then,
               const std::function<Objects()>& otherwise) {
  if (const std::optional<bool> known = builder.decide(condition)) return *known ? then() : otherwise();
  Forms forms(builder, true);
  while (true) {
    bool is_second = false;
    const auto arm = [&](const std::function<Objects()>& build) {
      const Objects objects = build();
      const bool has_grown = forms.widen(objects);
      if (std::exchange(is_second, true) && has_grown) throw Forms::Outgrown();
      Values values;
      forms.take_apart(objects, values);
      return values;
    };
    try {
      Parts parts(builder,
                  builder.branch(condition, [&] { return arm(then); }, [&] { return arm(otherwise); }));
      return forms.put_together(parts);
    } catch (const Forms::Outgrown&) {
      continue;
    }
  }
}

Iteration repeat(graph::Builder& builder, const Loop& loop) {
  Forms forms(builder, false);
  forms.widen(loop.initial);
  while (true) {
    try {
      return build_loop(builder, loop, forms);
    } catch (const Forms::Outgrown&) {
      continue;
    }
  }
}

Iteration repeat_unrolling(graph::Builder& builder, const Loop& loop) {
  const int64_t count = loop.limit ? loop.limit->constant().value_or(0) : 0;
  if (count < 1 || count > kMostUnrolled) return repeat(builder, loop);
  Iteration total = {.goes_on = loop.condition, .carried = loop.initial};
  std::vector<Sequence> stacks;
  for (int64_t index = 0; index < count; ++index) {
    if (loop.condition && known_size(total.goes_on.value()) != Dim(1)) return repeat(builder, loop);
    Iteration next = loop.body(index, total.carried);
    for (size_t i = 0; i < total.appended.size(); ++i)
      next.appended[i] = total.appended[i].followed_by(next.appended[i]);
    for (size_t i = 0; i < next.stacked.size(); ++i) {
      if (index == 0) stacks.emplace_back(builder, next.stacked[i].dtype());
      stacks[i] = stacks[i].inserted(next.stacked[i], {});
    }
    total = std::move(next);
  }
  std::ranges::transform(stacks, total.stacked.begin(), &Sequence::stacked);
  return total;
}

}  // namespace castiron::ops
