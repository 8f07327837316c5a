// What the files that implement Dim share.
#pragma once

#include <algorithm>

#include "compiler/graph/dim.h"

namespace castiron {

using AtomPtr = std::shared_ptr<const Atom>;

// Collects terms in any order and puts them in canonical form: factors sorted, like terms merged, and terms
// in graded lexicographic order, so that the first one leads in a polynomial division.
class Polynomial {
 public:
  // A term with no factors is a constant. Its factors must be sorted.
  void add(Term term);
  void add(const Dim& a);
  Dim finish();

  static Dim of(Term term);
  static Dim of(AtomPtr atom) { return of(Term{1, {std::move(atom)}}); }
  static Dim with_offset(Dim a, int64_t offset);

 private:
  int64_t offset_ = 0;
  std::vector<Term> terms_;
};

namespace dims {

inline constexpr int64_t kSizeLimit = int64_t{1} << 48;

int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);
// With the conventions of floor_div and mod.
int64_t floor_quotient(int64_t a, int64_t b);
int64_t floor_remainder(int64_t a, int64_t b);

std::strong_ordering atom_order(const Atom& a, const Atom& b);
inline bool atom_less(const AtomPtr& a, const AtomPtr& b) { return atom_order(*a, *b) < 0; }
inline bool same_atom(const AtomPtr& a, const AtomPtr& b) { return atom_order(*a, *b) == 0; }

// An atom exactly as given, with no simplification.
Dim make_atom(Atom::Kind kind, Dim left, Dim right, std::string name = {});
// floor_div, mod, min or max.
Dim apply(Atom::Kind kind, const Dim& left, const Dim& right);
inline bool is_variable(const Atom& atom) {
  return atom.kind == Atom::Kind::Symbol || atom.kind == Atom::Kind::Index;
}

// The distinct factors of its terms, sorted.
std::vector<AtomPtr> top_atoms(const Dim& a);
// Calls `visit` on every atom at any depth, once for each copy in memory. It returns whether to look inside.
void visit_atoms(const Dim& a, const std::function<bool(const AtomPtr&)>& visit);
// Replaces the factors for which `replacement` gives a value; gives nothing if there are none.
std::optional<Dim> replace_atoms(const Dim& a,
                                 const std::function<std::optional<Dim>(const AtomPtr&)>& replacement);

// a = divisor * multiple + rest
struct Split {
  Dim multiple;
  Dim rest;
};
// Takes out the terms that the divisor, which is not zero, divides exactly. A constant divisor must be
// positive, and also brings the offset into [0, divisor).
Split split_multiples(const Dim& a, const Dim& divisor);
std::optional<Dim> exact_quotient(const Dim& a, const Dim& divisor);
inline Split split_atom(const Dim& a, const AtomPtr& atom) {
  return split_multiples(a, Polynomial::of(atom));
}

DimRange atom_range(const Atom& atom);

// Proves inequalities, with bounded effort, from what is known about the values in them.
class Prover {
 public:
  // Learns that the extents of the indices in `a` are positive and that its divisors are not zero.
  void learn_from(const Dim& a);
  void assume_nonzero(const Dim& divisor);

  bool nonnegative(const Dim& a);
  bool positive(const Dim& a) { return nonnegative(a - 1); }

 private:
  void assume_positive(const Dim& a);
  void assume_at_least(const AtomPtr& atom, int64_t bound);
  int64_t lowest(const AtomPtr& atom) const;

  bool prove(const Dim& a);
  bool prove_at_bound(const AtomPtr& atom, const Split& split, bool upper);
  bool prove_scaled(const Atom& quotient, const Split& split, bool upper);
  std::optional<Dim> largest_quotient(const Atom& quotient);
  Dim at_largest_indices(Dim a);

  std::vector<std::pair<AtomPtr, int64_t>> lower_bounds_;
  std::vector<Dim> positive_;
  int steps_left_ = 0;
};

}  // namespace dims
}  // namespace castiron
