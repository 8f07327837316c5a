#include "compiler/cpu/winograd_transform.h"

#include <algorithm>
#include <cmath>

namespace castiron::cpu {
namespace {

struct Term {
  double factor;
  Val value;
};

Val weighted_sum(std::vector<Term> terms) {
  // Starting from a factor of 1 saves a multiplication.
  if (const auto unit = std::ranges::find(terms, 1.0, &Term::factor); unit != terms.end())
    std::swap(terms.front(), *unit);
  Val sum;
  for (const auto& [factor, value] : terms) {
    // Opposite factors share one constant.
    const Val constant = value.builder().real(value.type(), sum ? std::abs(factor) : factor);
    if (!sum) {
      sum = factor == 1 ? value : value * constant;
    } else if (std::abs(factor) == 1) {
      sum = factor == 1 ? sum + value : sum - value;
    } else {
      sum = multiply_add(factor > 0 ? value : -value, constant, sum);
    }
  }
  return sum;
}

// Every second value from `first` on, weighted by `factors`.
Val alternate_sum(const std::vector<Val>& values, size_t first, const std::vector<double>& factors) {
  std::vector<Term> terms;
  for (size_t i = 0; first + 2 * i < values.size() && i < factors.size(); ++i) {
    terms.push_back({factors[i], values[first + 2 * i]});
  }
  return weighted_sum(terms);
}

void append_pair(std::vector<Val>& results, Val even, double point, Val odd) {
  results.push_back(weighted_sum({{1, even}, {point, odd}}));
  results.push_back(weighted_sum({{1, even}, {-point, odd}}));
}

double evaluate(const std::vector<double>& polynomial, double x) {
  double sum = 0;
  for (size_t power = polynomial.size(); power-- > 0;) sum = sum * x + polynomial[power];
  return sum;
}

}  // namespace

WinogradAxis::WinogradAxis(int64_t taps, int points) : taps_(static_cast<int>(taps)), points_(points) {
  if (points == 4) pairs_ = {1};
  // Nearly reciprocal points round less than 1 and 2 do, and float32 holds the powers of these exactly.
  if (points == 6) pairs_ = {0.625, 1.5};
}

std::vector<double> WinogradAxis::vanishing(size_t skipped) const {
  std::vector<double> polynomial = {1};
  for (size_t pair = 0; pair < pairs_.size(); ++pair) {
    if (pair == skipped) continue;
    polynomial.insert(polynomial.begin(), 0);
    for (size_t power = 0; power + 1 < polynomial.size(); ++power) {
      polynomial[power] -= pairs_[pair] * pairs_[pair] * polynomial[power + 1];
    }
  }
  return polynomial;
}

std::vector<Val> WinogradAxis::transform_input(const std::vector<Val>& inputs) const {
  if (points_ == 1) return inputs;
  const std::vector<double> all = vanishing(pairs_.size());
  std::vector<Val> results = {alternate_sum(inputs, 0, all)};
  for (size_t pair = 0; pair < pairs_.size(); ++pair) {
    const std::vector<double> others = vanishing(pair);
    const Val even = alternate_sum(inputs, 2, others);
    append_pair(results, even, pairs_[pair], alternate_sum(inputs, 1, others));
  }
  results.push_back(alternate_sum(inputs, 1, all));
  return results;
}

std::vector<Val> WinogradAxis::transform_filter(const std::vector<Val>& filter) const {
  std::vector<Val> results(points_);
  for (int point = 0; point < points_; ++point) results[point] = filter_point(filter, point);
  return results;
}

Val WinogradAxis::filter_point(const std::vector<Val>& filter, int point) const {
  if (point == 0) return filter.front();
  if (point == points_ - 1) return filter.back();
  const double magnitude = pairs_[(point - 1) / 2];
  const std::vector<double> powers = {1, magnitude * magnitude, std::pow(magnitude, 4)};
  const Val even = alternate_sum(filter, 0, powers);
  return weighted_sum(
      {{1, even}, {point % 2 == 1 ? magnitude : -magnitude, alternate_sum(filter, 1, powers)}});
}

double WinogradAxis::filter_scale(int point) const {
  if (point == points_ - 1) return 1;
  if (point == 0) return 1 / vanishing(pairs_.size()).front();
  const size_t pair = (point - 1) / 2;
  const double square = pairs_[pair] * pairs_[pair];
  return 1 / (2 * square * evaluate(vanishing(pair), square));
}

std::vector<Val> WinogradAxis::transform_output(const std::vector<Val>& products) const {
  if (points_ == 1) return products;
  std::vector<std::vector<Term>> terms(outputs());
  terms.front().push_back({1, products.front()});
  terms.back().push_back({1, products.back()});
  for (size_t pair = 0; pair < pairs_.size(); ++pair) {
    const Val even = products[2 * pair + 1] + products[2 * pair + 2];
    const Val odd = products[2 * pair + 1] - products[2 * pair + 2];
    double factor = 1;
    for (size_t output = 0; output < terms.size(); ++output, factor *= pairs_[pair]) {
      terms[output].push_back({factor, output % 2 == 0 ? even : odd});
    }
  }
  std::vector<Val> results;
  for (const std::vector<Term>& output : terms) results.push_back(weighted_sum(output));
  return results;
}

std::vector<Val> transform_block(std::span<const WinogradAxis> axes, AxisTransform transform,
                                 int (WinogradAxis::*size)() const, std::vector<Val> block) {
  // Each round transforms the innermost axis and makes it the outermost.
  for (size_t axis = axes.size(); axis-- > 0;) {
    const auto length = static_cast<ptrdiff_t>((axes[axis].*size)());
    const size_t lines = block.size() / length;
    std::vector<Val> next;
    for (size_t line = 0; line < lines; ++line) {
      const auto first = block.begin() + static_cast<ptrdiff_t>(line) * length;
      const std::vector<Val> results = (axes[axis].*transform)({first, first + length});
      next.resize(results.size() * lines);
      for (size_t i = 0; i < results.size(); ++i) next[i * lines + line] = results[i];
    }
    block = std::move(next);
  }
  return block;
}

}  // namespace castiron::cpu
