// Merges quotients and remainders. Every rewrite is an identity, and is kept only if it lowers the cost.
#include <unordered_map>

#include "compiler/graph/dim_internal.h"

namespace castiron {
namespace {

using Kind = Atom::Kind;

// What it takes to compute the atoms, then to sum the terms.
std::pair<int64_t, size_t> cost(const Dim& a) {
  int64_t weight = 0;
  for (const AtomPtr& atom : dims::top_atoms(a)) weight += atom->weight;
  return {weight, a.terms().size()};
}

std::optional<Dim> if_cheaper(Dim candidate, const Dim& original) {
  return cost(candidate) < cost(original) ? std::optional(std::move(candidate)) : std::nullopt;
}

// x % d = x - d*(x // d)
std::optional<Dim> expand_remainder(const Dim& a, const AtomPtr& remainder) {
  const auto [scale, rest] = dims::split_atom(a, remainder);
  const Dim& x = remainder->left;
  return if_cheaper(scale * (x - remainder->right * floor_div(x, remainder->right)) + rest, a);
}

// d*(x // d) = x - x % d
std::optional<Dim> expand_quotient(const Dim& a, const AtomPtr& quotient) {
  const auto [multiple, rest] = dims::split_atom(a, quotient);
  const auto scale = dims::exact_quotient(multiple, quotient->right);
  if (!scale) return std::nullopt;
  return if_cheaper(*scale * (quotient->left - mod(quotient->left, quotient->right)) + rest, a);
}

// d*(y % n) + x % d = (d*y + x % d) % (d*n), which is shorter where y holds x // d.
std::optional<Dim> merge_remainders(const Dim& a, const AtomPtr& low, const AtomPtr& high) {
  const auto [scale, without_low] = dims::split_atom(a, low);
  const auto [high_scale, rest] = dims::split_atom(without_low, high);
  if (high_scale != scale * low->right) return std::nullopt;
  const auto whole = expand_remainder(low->right * high->left + Polynomial::of(low), low);
  if (!whole) return std::nullopt;
  const Dim period = low->right * high->right;
  const Dim merged = provably_nonnegative(high->right) ? mod(*whole, period)
                                                       : *whole - period * floor_div(high->left, high->right);
  return if_cheaper(scale * merged + rest, a);
}

std::optional<Dim> merge_once(const Dim& a) {
  std::vector<AtomPtr> remainders;
  std::vector<AtomPtr> quotients;
  for (const AtomPtr& atom : dims::top_atoms(a)) {
    if (atom->kind == Kind::Mod) remainders.push_back(atom);
    if (atom->kind == Kind::FloorDiv) quotients.push_back(atom);
  }
  for (const AtomPtr& remainder : remainders) {
    if (auto merged = expand_remainder(a, remainder)) return merged;
  }
  for (const AtomPtr& low : remainders) {
    for (const AtomPtr& high : remainders) {
      if (low == high) continue;
      if (auto merged = merge_remainders(a, low, high)) return merged;
    }
  }
  for (const AtomPtr& quotient : quotients) {
    if (auto merged = expand_quotient(a, quotient)) return merged;
  }
  return std::nullopt;
}

Dim merge_terms(Dim a) {
  while (auto merged = merge_once(a)) a = std::move(*merged);
  return a;
}

class Recombiner {
 public:
  Dim apply(const Dim& a) {
    // The outer terms go first, while a quotient and its remainder still have matching operands.
    const Dim outer = merge_terms(a);
    const auto inner = dims::replace_atoms(outer, [this](const AtomPtr& atom) { return apply(atom); });
    return inner ? merge_terms(*inner) : outer;
  }

 private:
  std::optional<Dim> apply(const AtomPtr& atom) {
    if (dims::is_variable(*atom)) return std::nullopt;
    if (const auto known = done_.find(atom); known != done_.end()) return known->second;
    const Dim left = apply(atom->left);
    const Dim right = apply(atom->right);
    std::optional<Dim> result;
    if (left != atom->left || right != atom->right) result = dims::apply(atom->kind, left, right);
    return done_[atom] = result;
  }

  std::unordered_map<AtomPtr, std::optional<Dim>> done_;
};

}  // namespace

Dim recombine(const Dim& a) { return a.is_constant() ? a : Recombiner().apply(a); }

}  // namespace castiron
