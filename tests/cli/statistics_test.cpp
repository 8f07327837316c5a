#include "cli/statistics.h"

#include <gtest/gtest.h>

#include <cmath>
#include <limits>

namespace castiron::cli {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

Difference between(const std::vector<double>& actual, const std::vector<double>& expected) {
  return difference(Tensor::from_doubles(DType::Float64, {std::ssize(actual)}, actual),
                    Tensor::from_doubles(DType::Float64, {std::ssize(expected)}, expected));
}

TEST(Quantile, Interpolates) {
  EXPECT_DOUBLE_EQ(quantile({4, 1, 3, 2}, 0.5), 2.5);
  EXPECT_DOUBLE_EQ(quantile({4, 1, 3, 2}, 0.9), 3.7);
  EXPECT_DOUBLE_EQ(quantile({7}, 0.9), 7);
}

TEST(Difference, IsRelativeAtAnyMagnitude) {
  for (const double unit : {1e-200, 1.0, 1e200}) {
    const Difference found = between({3 * unit, 5 * unit}, {3 * unit, 4 * unit});
    EXPECT_NEAR(found.relative_error, 0.2, 1e-12);
    EXPECT_EQ(found.worst, 1);
  }
}

TEST(Difference, NeedsNanAndInfinityInTheSamePlaces) {
  EXPECT_EQ(between({kNan, kInfinity, 1}, {kNan, kInfinity, 1}).relative_error, 0);
  EXPECT_EQ(between({kNan, kInfinity, 1}, {kNan, kInfinity, 1}).not_finite, 2);
  EXPECT_EQ(between({kNan, 1}, {1, 1}).relative_error, kInfinity);
  EXPECT_EQ(between({1, 1}, {kNan, 1}).relative_error, kInfinity);
  EXPECT_EQ(between({-kInfinity, 1}, {kInfinity, 1}).relative_error, kInfinity);
  EXPECT_DOUBLE_EQ(between({kInfinity, 2}, {kInfinity, 1}).relative_error, 1);
}

TEST(Difference, FromZerosIsZeroOrInfinite) {
  EXPECT_EQ(between({0}, {0}).relative_error, 0);
  EXPECT_EQ(between({1e-9}, {0}).relative_error, kInfinity);
}

TEST(Difference, SeesIntegersThatDoublesCannotTellApart) {
  const auto scalar = [](int64_t value) { return Tensor::from_integers(DType::Int64, {}, {&value, 1}); };
  EXPECT_EQ(difference(scalar(int64_t{1} << 60), scalar((int64_t{1} << 60) + 1)).unequal, 1);
}

TEST(BestClasses, AppliesSoftmaxOnlyToLogits) {
  EXPECT_NEAR(best_classes(std::vector{1000.0, 1000 + std::log(3)}, 1)[0].probability, 0.75, 1e-9);
  EXPECT_EQ(best_classes(std::vector{0.1, 0.9}, 1)[0].probability, 0.9);
}

TEST(BestClasses, RanksTiesByIndexAndNanLast) {
  std::vector<int64_t> order;
  for (const RankedClass& best : best_classes(std::vector{kNan, 2.0, 5.0, 2.0}, 9))
    order.push_back(best.index);
  EXPECT_EQ(order, (std::vector<int64_t>{2, 1, 3, 0}));
}

}  // namespace
}  // namespace castiron::cli
