// floor_div and mod. They share their main rules, so that a quotient and its remainder keep matching forms.
#include <iterator>
#include <numeric>

#include "compiler/graph/dim_internal.h"

namespace castiron {
namespace {

using Kind = Atom::Kind;

constexpr size_t kMostCommonFactors = 8;

// A division restated as a simpler one:
//   a // d = quotient_offset + quotient_sign * (dividend // divisor)
//   a % d = remainder_offset + remainder_scale * (dividend % divisor)
struct Restated {
  Dim dividend = 0;
  Dim divisor = 1;
  Dim quotient_offset = 0;
  int64_t quotient_sign = 1;
  Dim remainder_offset = 0;
  Dim remainder_scale = 1;
};

bool is_moderate(int64_t value) { return value > -dims::kSizeLimit && value < dims::kSizeLimit; }

Term common_factor(const Term& a, const Term& b) {
  const bool moderate = is_moderate(a.coefficient) && is_moderate(b.coefficient);
  Term common{moderate ? std::gcd(a.coefficient, b.coefficient) : 1, {}};
  std::ranges::set_intersection(a.factors, b.factors, std::back_inserter(common.factors), dims::atom_less);
  return common;
}

// The greatest monomial that divides every term.
Term content(const Dim& a) {
  Term common = a.offset() != 0 ? Term{a.offset(), {}} : a.terms().front();
  for (const Term& term : a.terms()) common = common_factor(common, term);
  return common;
}

// Proper factors of the divisor that may divide all of `a` but a small rest.
std::vector<Dim> candidate_factors(const Dim& a, const Dim& divisor) {
  std::vector<Dim> candidates;
  const auto offer = [&](const Dim& factor) {
    const bool is_new =
        factor != 1 && factor != divisor && std::ranges::find(candidates, factor) == candidates.end();
    if (is_new) candidates.push_back(factor);
    return is_new;
  };

  std::vector<Term> monomials{content(divisor)};
  for (const Term& term : a.terms()) {
    for (size_t i = 0; i < monomials.size() && monomials.size() <= kMostCommonFactors; ++i) {
      Term common = common_factor(monomials[i], term);
      if (offer(Polynomial::of(common))) monomials.push_back(std::move(common));
    }
  }
  if (divisor.is_constant()) return candidates;

  offer(dims::split_multiples(divisor, Polynomial::of(monomials.front())).multiple);
  for (const AtomPtr& atom : dims::top_atoms(a)) {
    if (atom->kind == Kind::Index && !atom->left.is_constant()) offer(atom->left);
  }
  return candidates;
}

class Division {
 public:
  Division(Dim dividend, Dim divisor) : a_(std::move(dividend)), divisor_(std::move(divisor)) {}

  Dim quotient() {
    if (const auto simpler = restate()) {
      return simpler->quotient_offset +
             simpler->quotient_sign * floor_div(simpler->dividend, simpler->divisor);
    }
    if (auto merged = merge_quotients()) return std::move(*merged);
    // (x % (d*n)) // d = (x // d) % n
    if (const Atom* atom = a_.as_atom(); atom != nullptr && atom->kind == Kind::Mod) {
      const auto count = dims::exact_quotient(atom->right, divisor_);
      if (count && is_positive(*count)) return mod(floor_div(atom->left, divisor_), *count);
    }
    return dims::make_atom(Kind::FloorDiv, a_, divisor_);
  }

  Dim remainder() {
    if (const auto simpler = restate()) {
      return simpler->remainder_offset + simpler->remainder_scale * mod(simpler->dividend, simpler->divisor);
    }
    // (k * (x % n) + c) % d = (k*x + c) % d where d divides k*n
    for (const AtomPtr& atom : dims::top_atoms(a_)) {
      if (atom->kind != Kind::Mod) continue;
      const auto [scale, rest] = dims::split_atom(a_, atom);
      if (dims::exact_quotient(scale * atom->right, divisor_))
        return mod(scale * atom->left + rest, divisor_);
    }
    return dims::make_atom(Kind::Mod, a_, divisor_);
  }

 private:
  std::optional<Restated> restate() {
    const auto constant = divisor_.constant();
    if (constant && *constant < 0)
      return Restated{.dividend = -a_, .divisor = -divisor_, .remainder_scale = -1};
    if (const auto known = constant_quotient(a_, divisor_)) {
      return Restated{.quotient_offset = *known, .remainder_offset = a_ - *known * divisor_};
    }
    if (auto [multiple, rest] = dims::split_multiples(a_, divisor_); multiple != 0) {
      return Restated{.dividend = rest, .divisor = divisor_, .quotient_offset = multiple};
    }
    // Mirroring makes -(-x // d) and (x + d - 1) // d the same expression.
    if (constant && is_moderate(*constant) &&
        std::ranges::all_of(a_.terms(), [](const Term& term) { return term.coefficient < 0; })) {
      return Restated{.dividend = divisor_ - 1 - a_,
                      .divisor = divisor_,
                      .quotient_sign = -1,
                      .remainder_offset = divisor_ - 1,
                      .remainder_scale = -1};
    }
    return cancel_common_factor();
  }

  // (g*x + r) // (g*n) = x // n for r in [0, g)
  std::optional<Restated> cancel_common_factor() {
    for (const Dim& factor : candidate_factors(a_, divisor_)) {
      const auto count = dims::exact_quotient(divisor_, factor);
      if (!count || *count == divisor_) continue;
      const auto [multiple, rest] = dims::split_multiples(a_, factor);
      const auto carry = constant_quotient(rest, factor);
      if (!carry || (rest != 0 && !is_positive(*count))) continue;
      return Restated{.dividend = multiple + *carry,
                      .divisor = *count,
                      .remainder_offset = rest - *carry * factor,
                      .remainder_scale = factor};
    }
    return std::nullopt;
  }

  // (x // n + c) // d = (x + n*c) // (n*d) for d > 0
  std::optional<Dim> merge_quotients() {
    for (const Term& term : a_.terms()) {
      const Atom& inner = *term.factors.front();
      if (term.coefficient != 1 || term.factors.size() != 1 || inner.kind != Kind::FloorDiv) continue;
      int64_t merged = 0;
      if (__builtin_mul_overflow(inner.right.offset(), divisor_.offset(), &merged) || !is_moderate(merged))
        continue;
      if (!is_positive(divisor_)) break;
      return floor_div(inner.left + inner.right * (a_ - Polynomial::of(term)), inner.right * divisor_);
    }
    return std::nullopt;
  }

  // x // factor, if it is the same everywhere. The factor divides the divisor, so it is not zero.
  std::optional<int64_t> constant_quotient(const Dim& x, const Dim& factor) {
    if (x == 0) return 0;
    if (const auto constant = factor.constant()) {
      const DimRange range = value_range(x);
      const int64_t low = dims::floor_quotient(range.low, *constant);
      return low == dims::floor_quotient(range.high, *constant) ? std::optional(low) : std::nullopt;
    }
    prover().assume_nonzero(factor);
    if (prover().positive(factor - x) && prover().nonnegative(x)) return 0;
    if (prover().positive(-x) && prover().nonnegative(x + factor)) return -1;
    return std::nullopt;
  }

  // For a factor of a divisor, which is not zero.
  bool is_positive(const Dim& factor) { return value_range(factor).low >= 0 || prover().nonnegative(factor); }

  dims::Prover& prover() {
    if (!prover_) {
      prover_.emplace();
      prover_->learn_from(a_);
      prover_->assume_nonzero(divisor_);
    }
    return *prover_;
  }

  Dim a_;
  Dim divisor_;
  std::optional<dims::Prover> prover_;
};

}  // namespace

Dim floor_div(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return dims::floor_quotient(a.offset(), b.offset());
  if (b == 0 || b == 1) return a * b;
  return Division(a, b).quotient();
}

Dim mod(const Dim& a, const Dim& b) {
  if (a.is_constant() && b.is_constant()) return dims::floor_remainder(a.offset(), b.offset());
  if (b == 0 || b == 1) return 0;
  return Division(a, b).remainder();
}

// Unlike a + b - 1, this cannot overflow for a huge divisor.
Dim ceil_div(const Dim& a, const Dim& b) { return a == 0 || b == 0 ? 0 : floor_div(a - 1, b) + 1; }

}  // namespace castiron
