#include "cli/statistics.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

namespace castiron::cli {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// The margin allows for the rounding of 16-bit floats.
bool are_probabilities(std::span<const double> scores) {
  return std::ranges::all_of(scores, [](double score) { return score >= 0; }) &&
         std::abs(std::accumulate(scores.begin(), scores.end(), 0.0) - 1) < 1e-2;
}

std::vector<double> softmax(std::span<const double> scores) {
  const double highest = std::ranges::max(scores);
  std::vector<double> result;
  for (const double score : scores) result.push_back(std::exp(score - highest));
  const double total = std::accumulate(result.begin(), result.end(), 0.0);
  for (double& value : result) value /= total;
  return result;
}

}  // namespace

double quantile(std::vector<double> samples, double fraction) {
  std::ranges::sort(samples);
  const double position = fraction * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(samples[below], samples[std::min(below + 1, samples.size() - 1)],
                   position - std::floor(position));
}

Difference difference(const Tensor& actual, const Tensor& expected) {
  Difference result;
  // hypot neither overflows nor underflows, as a sum of squares would.
  double error_norm = 0;
  double expected_norm = 0;
  double largest = -1;
  const bool as_floats = is_float(expected.dtype()) || is_opaque(expected.dtype());
  for (int64_t i = 0; i < expected.size(); ++i) {
    const double got = actual.as_double(i);
    const double wanted = expected.as_double(i);
    if (std::isfinite(wanted)) {
      expected_norm = std::hypot(expected_norm, wanted);
    } else {
      ++result.not_finite;
    }
    const bool equal = as_floats ? got == wanted || (std::isnan(got) && std::isnan(wanted))
                                 : actual.as_integer(i) == expected.as_integer(i);
    if (equal) continue;
    const double gap = std::isnan(got - wanted) ? kInfinity : std::abs(got - wanted);
    error_norm = std::hypot(error_norm, gap);
    ++result.unequal;
    if (gap > largest) {
      largest = gap;
      result.worst = i;
    }
  }
  if (error_norm > 0) result.relative_error = expected_norm > 0 ? error_norm / expected_norm : kInfinity;
  return result;
}

std::vector<RankedClass> best_classes(std::span<const double> scores, int64_t count) {
  if (scores.empty()) return {};
  const std::vector<double> probabilities =
      are_probabilities(scores) ? std::vector(scores.begin(), scores.end()) : softmax(scores);
  std::vector<RankedClass> classes;
  for (int64_t i = 0; i < std::ssize(scores); ++i) classes.push_back({i, scores[i], probabilities[i]});
  std::ranges::sort(classes, {}, [](const RankedClass& one) {
    return std::pair(std::isnan(one.score) ? kInfinity : -one.score, one.index);
  });
  classes.resize(std::min(count, std::ssize(classes)));
  return classes;
}

}  // namespace castiron::cli
