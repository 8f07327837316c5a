// Proves that a Dim is not negative by replacing its atoms, outermost first, with their worst bounds.
#include "compiler/graph/dim_internal.h"
#include "support/error.h"

namespace castiron {
namespace dims {
namespace {

using Kind = Atom::Kind;

constexpr int kStepsPerProof = 160;

// The deepest atom goes first, since its bounds may mention the others. Among equals, one that must be split
// into cases goes before those that offer a choice of bounds, so that each case can choose for itself.
AtomPtr next_to_eliminate(const Dim& a) {
  AtomPtr best;
  int best_rank = -1;
  for (const Term& term : a.terms()) {
    for (const AtomPtr& factor : term.factors) {
      const bool needs_cases = factor->kind == (term.coefficient > 0 ? Kind::Min : Kind::Max);
      const int rank = 2 * factor->depth + (needs_cases ? 1 : 0);
      if (rank > best_rank) {
        best = factor;
        best_rank = rank;
      }
    }
  }
  return best;
}

}  // namespace

void Prover::learn_from(const Dim& a) {
  visit_atoms(a, [this](const AtomPtr& atom) {
    if (atom->kind == Kind::Index) assume_positive(atom->left);
    if (atom->kind == Kind::FloorDiv || atom->kind == Kind::Mod) assume_nonzero(atom->right);
    return true;
  });
}

void Prover::assume_nonzero(const Dim& divisor) {
  if (value_range(divisor).low >= 0) assume_positive(divisor);
}

void Prover::assume_positive(const Dim& a) {
  if (a.is_constant() || std::ranges::find(positive_, a) != positive_.end()) return;
  positive_.push_back(a);
  const Term& term = a.terms().front();
  if (a.terms().size() > 1 || term.coefficient < 0 || a.offset() < -kSizeLimit || a.offset() > 0) return;
  if (term.factors.size() == 1) {
    assume_at_least(term.factors.front(), -a.offset() / term.coefficient + 1);
    return;
  }
  for (const AtomPtr& factor : term.factors) {
    if (factor->range.low >= 0) assume_at_least(factor, 1);
  }
}

void Prover::assume_at_least(const AtomPtr& atom, int64_t bound) {
  if (bound > lowest(atom)) lower_bounds_.emplace_back(atom, bound);
}

int64_t Prover::lowest(const AtomPtr& atom) const {
  int64_t low = atom->range.low;
  for (const auto& [known, bound] : lower_bounds_) {
    if (bound > low && same_atom(known, atom)) low = bound;
  }
  return low;
}

bool Prover::nonnegative(const Dim& a) {
  steps_left_ = kStepsPerProof;
  return prove(a);
}

bool Prover::prove(const Dim& a) {
  const DimRange range = value_range(a);
  if (range.low >= 0) return true;
  if (range.high < 0 || --steps_left_ < 0) return false;
  for (const Dim& known : positive_) {
    if (a.offset() >= __int128_t{known.offset()} - 1 && Polynomial::with_offset(a, known.offset()) == known)
      return true;
  }

  try {
    const AtomPtr atom = next_to_eliminate(a);
    const Split split = split_atom(a, atom);
    if (prove(split.multiple)) return prove_at_bound(atom, split, false);
    if (prove(-split.multiple)) return prove_at_bound(atom, split, true);
    // Whatever the slope, a line is lowest at one of its ends.
    return prove_at_bound(atom, split, false) && prove_at_bound(atom, split, true);
  } catch (const Error&) {
    return false;  // a bound overflowed, so it proves nothing
  }
}

// Proves split.multiple * x + split.rest >= 0 for some x that bounds the atom on the given side.
bool Prover::prove_at_bound(const AtomPtr& atom, const Split& split, bool upper) {
  const auto holds_at = [&](const Dim& bound) {
    return steps_left_ >= 0 && prove(split.multiple * bound + split.rest);
  };
  const auto holds_at_constant = [&] {
    const int64_t bound = upper ? atom->range.high : lowest(atom);
    return bound > -kSizeLimit / 2 && bound < kSizeLimit / 2 && holds_at(bound);
  };

  switch (atom->kind) {
    case Kind::Symbol: return holds_at_constant();
    case Kind::Index: return holds_at(upper ? atom->left - 1 : 0);
    case Kind::Min:
    case Kind::Max:
      if (upper == (atom->kind == Kind::Min)) return holds_at(atom->left) || holds_at(atom->right);
      return (holds_at(atom->left) && holds_at(atom->right)) || holds_at_constant();
    case Kind::Mod:
      if (!prove(atom->right)) return holds_at_constant();
      if (!upper) return holds_at(std::max<int64_t>(lowest(atom), 0));
      return holds_at(atom->right - 1) || (prove(atom->left) && holds_at(atom->left));
    case Kind::FloorDiv:
      if (!prove(atom->right)) return holds_at_constant();
      if (!upper) {
        return holds_at_constant() || prove_scaled(*atom, split, false) ||
               (lowest(atom) < 0 && prove(atom->left) && holds_at(0));
      }
      if (const auto largest = largest_quotient(*atom); largest && holds_at(*largest)) return true;
      return prove_scaled(*atom, split, true) || holds_at_constant();
  }
  return false;
}

// For q = x // d with d > 0, d*q lies in [x - d + 1, x]; and an integer p is at least 0 if d*p > -d.
bool Prover::prove_scaled(const Atom& quotient, const Split& split, bool upper) {
  const Dim& divisor = quotient.right;
  const Dim bound = upper ? quotient.left : quotient.left - divisor + 1;
  return prove(split.multiple * bound + divisor * (split.rest + 1) - 1);
}

// A whole bound on x // d for d > 0, such as n - 1 for x below n*d, which survives being multiplied by a
// stride.
std::optional<Dim> Prover::largest_quotient(const Atom& quotient) {
  const Dim& divisor = quotient.right;
  const Split split = split_multiples(at_largest_indices(quotient.left), divisor);
  if (prove(-split.rest - 1)) return split.multiple - 1;
  if (prove(divisor - split.rest - 1)) return split.multiple;
  return std::nullopt;
}

// An upper bound of `a`, without the indices and remainders that it rises with.
Dim Prover::at_largest_indices(Dim a) {
  for (const AtomPtr& atom : top_atoms(a)) {
    const bool bounded = atom->kind == Kind::Index || (atom->kind == Kind::Mod && prove(atom->right));
    if (!bounded) continue;
    const Split split = split_atom(a, atom);
    const Dim& limit = atom->kind == Kind::Index ? atom->left : atom->right;
    if (prove(split.multiple)) a = split.multiple * (limit - 1) + split.rest;
  }
  return a;
}

}  // namespace dims

namespace {

// Whether b - a >= gap, for a gap of 0 or 1.
bool provably_apart(const Dim& a, const Dim& b, int gap) {
  const DimRange first = value_range(a);
  const DimRange second = value_range(b);
  if (__int128_t{second.low} - first.high >= gap) return true;
  if (__int128_t{second.high} - first.low < gap) return false;
  try {
    dims::Prover prover;
    prover.learn_from(a);
    prover.learn_from(b);
    return prover.nonnegative(b - a - gap);
  } catch (const Error&) {
    return false;  // the difference overflowed
  }
}

}  // namespace

bool provably_nonnegative(const Dim& a) { return provably_apart(0, a, 0); }
bool provably_at_most(const Dim& a, const Dim& b) { return provably_apart(a, b, 0); }
bool provably_less(const Dim& a, const Dim& b) { return provably_apart(a, b, 1); }

}  // namespace castiron
