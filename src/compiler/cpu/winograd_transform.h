// Winograd's minimal filtering F(m, r): m outputs of an r-tap filter from m + r - 1 products.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "compiler/kernel/builder.h"

namespace castiron::cpu {

using kernel::Val;

// One axis. Its points are 0, infinity and pairs of opposites, whose even and odd parts are computed once.
class WinogradAxis {
 public:
  // `points` is 4 or 6, or 1 for a single tap, which is left as it is.
  WinogradAxis(int64_t taps, int points);

  int taps() const { return taps_; }
  int points() const { return points_; }
  int outputs() const { return points_ - taps_ + 1; }

  std::vector<Val> transform_input(const std::vector<Val>& inputs) const;
  // The filter's value at each point, or at one. Each is still to be multiplied by its filter_scale.
  std::vector<Val> transform_filter(const std::vector<Val>& filter) const;
  Val filter_point(const std::vector<Val>& filter, int point) const;
  double filter_scale(int point) const;
  std::vector<Val> transform_output(const std::vector<Val>& products) const;

 private:
  // The product of x - p*p over the pairs other than `skipped`, by rising powers of x.
  std::vector<double> vanishing(size_t skipped) const;

  int taps_;
  int points_;
  std::vector<double> pairs_;
};

using AxisTransform = std::vector<Val> (WinogradAxis::*)(const std::vector<Val>&) const;

// Applies one of the three transforms along every axis of a row-major block whose sizes are `sizes`.
std::vector<Val> transform_block(std::span<const WinogradAxis> axes, AxisTransform transform,
                                 int (WinogradAxis::*size)() const, std::vector<Val> block);

}  // namespace castiron::cpu
