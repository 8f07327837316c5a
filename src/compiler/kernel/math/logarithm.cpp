// With x = m 2^e and m near 1, log(x) = e ln(2) + 2 atanh(s) for s = (m - 1) / (m + 1).
#include <numbers>

#include "compiler/kernel/math/coefficients.h"
#include "compiler/kernel/math/functions.h"

namespace castiron::kernel::math {
namespace {

constexpr double kLowestSignificand = std::numbers::sqrt2 / 2;

Val is_ordinary(Val x) { return less_equal(like(x, format_of(x).smallest_normal), x) & below(x, kInfinity); }

// The logarithm of an x that is not ordinary.
Val special_log(Val x) {
  const Val is_zero = below(abs(x), format_of(x).smallest_normal);
  return select(is_zero, like(x, -kInfinity), select(below(x, 0), like(x, kNaN), x));
}

// log(x) + correction. Since 2s = f - s f for f = m - 1, which is exact, the rounding of s hardly shows.
Val corrected_log(Val x, Val correction) {
  const auto [m, e] = decompose(x, kLowestSignificand);
  const Table ln2 = table_for(x, kLn2PartsSingle, kLn2PartsDouble);
  const Val f = m - 1;
  const Val s = f / (m + 1);
  const Val square = s * s;
  const Val series = multiply_add(square, polynomial(square, table_for(x, kLogSingle, kLogDouble)), -f);
  const Val small = multiply_add(s, series, multiply_add(e, like(x, ln2[1]), correction));
  return select(is_ordinary(x), multiply_add(e, like(x, ln2[0]), f + small), special_log(x));
}

}  // namespace

Val log(Val x) { return corrected_log(x, like(x, 0)); }

Val log1p(Val x) {
  const Val sum = x + 1;
  const Val rounded_away = x - (sum - 1);
  return select(is(x, 0), x, corrected_log(sum, rounded_away / sum));
}

Pair long_scaled_log(Val x, Val y) {
  const auto [m, e] = decompose(x, kLowestSignificand);
  const Pair s = (m - 1) / exact_sum(m, like(x, 1));
  const Pair square = s * s;
  const Pair series = pair_like(x, kTwoThirdsParts) + square.high * polynomial(square.high, kLongLogDouble);
  const Pair whole = exact_sum(e * kLn2PartsDouble[0], e * kLn2PartsDouble[1]);
  const Pair scaled = (whole + s * (square * series + like(x, 2))) * y;
  return {select(is_ordinary(x), scaled.high, special_log(x) * y), scaled.low};
}

}  // namespace castiron::kernel::math
