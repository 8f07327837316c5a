// Constant bounds on a Dim, by interval arithmetic.
#include <limits>

#include "compiler/graph/dim_internal.h"

namespace castiron {
namespace {

using Wide = __int128_t;

constexpr Wide kLargest = std::numeric_limits<int64_t>::max();
constexpr Wide kProductLimit = Wide{1} << 62;
// Far outside 64 bits, yet any number of terms this large can be summed.
constexpr Wide kTermLimit = Wide{1} << 96;

struct WideRange {
  Wide low;
  Wide high;
};

WideRange multiply(WideRange a, DimRange b, Wide limit) {
  const auto [low, high] = std::minmax({a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high});
  return {std::clamp(low, -limit, limit), std::clamp(high, -limit, limit)};
}

// The value of a Dim is an int64_t, or evaluating it fails.
DimRange narrow(WideRange range) {
  const auto clamped = [](Wide x) { return static_cast<int64_t>(std::clamp(x, -kLargest - 1, kLargest)); };
  return {clamped(range.low), clamped(range.high)};
}

DimRange quotient_range(DimRange a, DimRange divisor) {
  if (divisor.low < 0) {
    const Wide magnitude = std::max(-Wide{a.low}, Wide{a.high});
    return narrow({-magnitude, magnitude});
  }
  // A zero divisor gives 0, which is as far as ever larger divisors can go on that side.
  const int64_t smallest = std::max<int64_t>(divisor.low, 1);
  const int64_t largest = divisor.low == 0 ? 0 : divisor.high;
  const auto [low, high] =
      std::minmax({dims::floor_quotient(a.low, smallest), dims::floor_quotient(a.low, largest),
                   dims::floor_quotient(a.high, smallest), dims::floor_quotient(a.high, largest)});
  return {low, high};
}

DimRange remainder_range(DimRange a, DimRange divisor) {
  DimRange range{divisor.low < 0 ? divisor.low + 1 : 0, divisor.high > 0 ? divisor.high - 1 : 0};
  if (a.low >= 0) range.high = std::min(range.high, a.high);
  return range;
}

}  // namespace

DimRange value_range(const Dim& a) {
  WideRange sum{a.offset(), a.offset()};
  for (const Term& term : a.terms()) {
    WideRange range{term.factors.front()->range.low, term.factors.front()->range.high};
    for (size_t i = 1; i < term.factors.size(); ++i)
      range = multiply(range, term.factors[i]->range, kProductLimit);
    range = multiply(range, {term.coefficient, term.coefficient}, kTermLimit);
    sum = {sum.low + range.low, sum.high + range.high};
  }
  return narrow(sum);
}

DimRange dims::atom_range(const Atom& atom) {
  const DimRange left = value_range(atom.left);
  const DimRange right = value_range(atom.right);
  switch (atom.kind) {
    case Atom::Kind::Symbol: break;
    case Atom::Kind::Index: return {0, left.high - 1};
    case Atom::Kind::FloorDiv: return quotient_range(left, right);
    case Atom::Kind::Mod: return remainder_range(left, right);
    case Atom::Kind::Min: return {std::min(left.low, right.low), std::min(left.high, right.high)};
    case Atom::Kind::Max: return {std::max(left.low, right.low), std::max(left.high, right.high)};
  }
  return {0, kSizeLimit - 1};
}

}  // namespace castiron
