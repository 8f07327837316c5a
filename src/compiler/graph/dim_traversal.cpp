// Walks over the atoms of a Dim. Atoms are shared, so each walk remembers those that it has seen.
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "compiler/graph/dim_internal.h"
#include "support/error.h"

namespace castiron {
namespace {

using Kind = Atom::Kind;
using AtomVisitor = std::function<bool(const AtomPtr&)>;

void visit_unseen(const Dim& a, const AtomVisitor& visit, std::unordered_set<const Atom*>& seen) {
  for (const Term& term : a.terms()) {
    for (const AtomPtr& atom : term.factors) {
      if (atom->depth > 1 && !seen.insert(atom.get()).second) continue;
      if (!visit(atom)) continue;
      visit_unseen(atom->left, visit, seen);
      visit_unseen(atom->right, visit, seen);
    }
  }
}

class Substitution {
 public:
  explicit Substitution(const std::function<std::optional<Dim>(const Atom&)>& replacement)
      : replacement_(replacement) {}

  // Nothing if no part of `a` changes.
  std::optional<Dim> apply(const Dim& a) {
    return dims::replace_atoms(a, [this](const AtomPtr& atom) {
      auto known = done_.find(atom.get());
      if (known == done_.end()) known = done_.emplace(atom.get(), apply(*atom)).first;
      return known->second;
    });
  }

 private:
  std::optional<Dim> apply(const Atom& atom) {
    if (dims::is_variable(atom)) {
      if (auto value = replacement_(atom)) return value;
    }
    const auto left = apply(atom.left);
    const auto right = apply(atom.right);
    if (!left && !right) return std::nullopt;
    if (atom.kind == Kind::Index) return Dim::index(atom.name, left.value_or(atom.left));
    return dims::apply(atom.kind, left.value_or(atom.left), right.value_or(atom.right));
  }

  const std::function<std::optional<Dim>(const Atom&)>& replacement_;
  std::unordered_map<const Atom*, std::optional<Dim>> done_;
};

}  // namespace

namespace dims {

Dim apply(Atom::Kind kind, const Dim& left, const Dim& right) {
  switch (kind) {
    case Kind::FloorDiv: return floor_div(left, right);
    case Kind::Mod: return mod(left, right);
    case Kind::Min: return min(left, right);
    case Kind::Max: return max(left, right);
    default: throw InternalError("a symbol or an index has no operands");
  }
}

std::vector<AtomPtr> top_atoms(const Dim& a) {
  std::vector<AtomPtr> atoms;
  for (const Term& term : a.terms()) atoms.insert(atoms.end(), term.factors.begin(), term.factors.end());
  std::ranges::sort(atoms, atom_less);
  atoms.erase(std::unique(atoms.begin(), atoms.end(), same_atom), atoms.end());
  return atoms;
}

void visit_atoms(const Dim& a, const AtomVisitor& visit) {
  std::unordered_set<const Atom*> seen;
  visit_unseen(a, visit, seen);
}

std::optional<Dim> replace_atoms(const Dim& a,
                                 const std::function<std::optional<Dim>(const AtomPtr&)>& replacement) {
  Polynomial sum;
  sum.add(a.offset());
  bool changed = false;
  for (const Term& term : a.terms()) {
    Term kept{term.coefficient, {}};
    Dim replaced = 1;
    for (const AtomPtr& factor : term.factors) {
      if (const auto value = replacement(factor)) {
        replaced *= *value;
        changed = true;
      } else {
        kept.factors.push_back(factor);
      }
    }
    if (replaced == 1) {
      sum.add(std::move(kept));
    } else {
      sum.add(Polynomial::of(std::move(kept)) * replaced);
    }
  }
  return changed ? std::optional(sum.finish()) : std::nullopt;
}

}  // namespace dims

bool Dim::depends_on(const std::string& name) const {
  bool found = false;
  dims::visit_atoms(*this, [&](const AtomPtr& atom) {
    if (!dims::is_variable(*atom)) return !found;
    found = found || atom->name == name;
    return false;
  });
  return found;
}

std::vector<std::string> Dim::names() const {
  std::set<std::string> found;
  dims::visit_atoms(*this, [&](const AtomPtr& atom) {
    if (dims::is_variable(*atom)) found.insert(atom->name);
    return !dims::is_variable(*atom);
  });
  return {found.begin(), found.end()};
}

Dim Dim::substitute(const std::function<std::optional<Dim>(const Atom&)>& replacement) const {
  return is_constant() ? *this : Substitution(replacement).apply(*this).value_or(*this);
}

int64_t Dim::evaluate(const std::map<std::string, int64_t>& values) const {
  const auto value_of = [&](const Atom& atom) {
    const auto found = values.find(atom.name);
    ensure(found != values.end(), "no value is given for '{}'", atom.name);
    return std::optional<Dim>(found->second);
  };
  return substitute(value_of).value();
}

}  // namespace castiron
