// min and max. A nest of either is kept as a sorted chain of operands, none of which provably beats another.
#include "compiler/graph/dim_internal.h"

namespace castiron {
namespace {

using Kind = Atom::Kind;

bool beats(Kind kind, const Dim& a, const Dim& b) {
  return kind == Kind::Min ? provably_at_most(a, b) : provably_at_most(b, a);
}

// Looks through a constant that is added: min(x, y) + 1 has the operands x + 1 and y + 1.
void collect_operands(Kind kind, const Dim& a, std::vector<Dim>& operands) {
  const auto can_shift = [&](const Dim& operand) {
    int64_t sum = 0;
    return !__builtin_add_overflow(operand.offset(), a.offset(), &sum);
  };
  const Atom* atom = Polynomial::with_offset(a, 0).as_atom();
  if (atom != nullptr && atom->kind == kind && can_shift(atom->left) && can_shift(atom->right)) {
    collect_operands(kind, atom->left + a.offset(), operands);
    collect_operands(kind, atom->right + a.offset(), operands);
  } else {
    operands.push_back(a);
  }
}

Dim extremum(Kind kind, const Dim& a, const Dim& b) {
  if (structural_order(a, b) > 0) return extremum(kind, b, a);
  if (beats(kind, a, b)) return a;
  if (beats(kind, b, a)) return b;

  std::vector<Dim> operands;
  collect_operands(kind, a, operands);
  collect_operands(kind, b, operands);
  std::ranges::sort(operands, Dim::Less());

  std::vector<Dim> kept;
  for (const Dim& operand : operands) {
    if (operands.size() > 2) {
      if (std::ranges::any_of(kept, [&](const Dim& other) { return beats(kind, other, operand); })) continue;
      std::erase_if(kept, [&](const Dim& other) { return beats(kind, operand, other); });
    }
    kept.push_back(operand);
  }

  Dim chain = kept.back();
  for (size_t i = kept.size() - 1; i-- > 0;) chain = dims::make_atom(kind, chain, kept[i]);
  return chain;
}

}  // namespace

Dim min(const Dim& a, const Dim& b) { return extremum(Kind::Min, a, b); }
Dim max(const Dim& a, const Dim& b) { return extremum(Kind::Max, a, b); }

}  // namespace castiron
