// The arithmetic behind what the commands report.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "support/tensor.h"

namespace castiron::cli {

// Interpolates between neighbours, as NumPy does. There is at least one sample.
double quantile(std::vector<double> samples, double fraction);

struct Difference {
  // The L2 norm of the difference over that of the expected values. It is infinite if a NaN or an infinity
  // is not in the same place in both.
  double relative_error = 0;
  int64_t unequal = 0;
  // The flat index of the element that differs most.
  int64_t worst = 0;
  // How many expected values are NaN or infinite, and so say little.
  int64_t not_finite = 0;
};

// The tensors have the same type and shape.
Difference difference(const Tensor& actual, const Tensor& expected);

struct RankedClass {
  int64_t index;
  double score;
  double probability;
};

// The best `count` classes; ties go to the lower index. Scores that are not yet probabilities get a softmax.
std::vector<RankedClass> best_classes(std::span<const double> scores, int64_t count);

}  // namespace castiron::cli
