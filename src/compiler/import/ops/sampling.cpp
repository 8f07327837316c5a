// Each spatial axis gets an axis of taps: the pixels that a point reads. A result is a reduction over those,
// into which the gather of the pixels fuses. Channels come last, so that one position serves them all.
#include "compiler/import/ops/sampling.h"

#include <functional>
#include <span>

#include "compiler/import/ops/indexing.h"
#include "compiler/import/ops/maths.h"
#include "compiler/import/ops/products.h"
#include "compiler/import/ops/reductions.h"
#include "compiler/import/ops/windows.h"

namespace castiron::ops {
namespace {

using graph::Builder;
using graph::ReduceOp;

struct Taps {
  Expr positions;
  std::optional<Expr> weights;
  std::optional<Expr> counted;  // the others give zero, whatever their pixel holds
};

Expr clamped(Expr x, const Dim& low, const Dim& high) { return minimum(maximum(x, low), high); }

// 0, 1, ... along `axis` of a tensor like `x`, and of its type.
Expr counting(Expr x, int axis, const Dim& count) {
  return aligned(positions(x.builder(), count), axis, x.rank()).cast(x.dtype());
}

Expr with_unit_axes(Expr x, int count) { return aligned(x, 0, x.rank() + count); }

// Keys's kernel with a = -0.75, at distances up to 2.
Expr cubic_weight(Expr distance) {
  constexpr double kA = -0.75;
  const Expr near = (distance * (kA + 2) - (kA + 3)) * distance * distance + 1.0;
  const Expr far = ((distance * kA - 5 * kA) * distance + 8 * kA) * distance - 4 * kA;
  return where(less_equal(distance, 1.0), near, far);
}

// The taps lie along `axis`, where the coordinate has size 1. They may be outside the image.
Taps taps_around(Expr coordinate, int axis, Interpolation interpolation) {
  if (interpolation == Interpolation::Nearest) return {round(coordinate).cast(DType::Int64), {}, {}};
  const bool is_cubic = interpolation == Interpolation::Cubic;
  const Expr base = floor(coordinate);
  const Expr fraction = coordinate - base;
  const Expr step = is_cubic ? counting(coordinate, axis, 4) - 1.0 : counting(coordinate, axis, 2);
  const Expr weights =
      is_cubic ? cubic_weight(abs(fraction - step)) : where(equal(step, 0.0), 1.0 - fraction, fraction);
  return {(base + step).cast(DType::Int64), weights, {}};
}

Taps taps_inside(Expr coordinate, int axis, const Dim& size, const GridSampling& sampling) {
  if (sampling.outside == Outside::Reflection) {
    Taps taps = taps_around(coordinate, axis, sampling.interpolation);
    const Dim period = sampling.align_corners ? max(2 * size - 2, 1) : 2 * size;
    const Expr phase = floor_mod(taps.positions, taps.positions.scalar(period));
    taps.positions = minimum(phase, period - (sampling.align_corners ? 0 : 1) - phase);
    return taps;
  }
  // Further out nothing changes, and an infinity would have no fraction.
  Taps taps = taps_around(clamped(coordinate, -3, size + 2), axis, sampling.interpolation);
  const Expr wanted = taps.positions;
  taps.positions = clamped(wanted, 0, size - 1);
  if (sampling.outside == Outside::Zeros) taps.counted = equal(taps.positions, wanted);
  return taps;
}

// Each tap's weighted pixel from image `sample` of the batch, with the channels as a new last axis.
Expr weighted_pixels(Expr image, Expr sample, const std::vector<Taps>& axes) {
  Expr row = sample;
  std::optional<Expr> weights;
  std::optional<Expr> counted;
  for (int i = 0; i < std::ssize(axes); ++i) {
    const Taps& taps = axes[i];
    image.builder().require(image.dim(2 + i) - 1, "it samples axis {}, which is empty", {2 + i});
    row = row * image.dim(2 + i) + taps.positions;
    if (taps.weights) weights = weights ? *weights * *taps.weights : *taps.weights;
    if (taps.counted) counted = counted ? *counted & *taps.counted : *taps.counted;
  }
  Expr pixels = gather(flatten(move_axis(image, 1, -1), image.rank() - 1), row, 0);
  if (weights) pixels = pixels * with_unit_axes(weights->cast(pixels.dtype()), 1);
  return counted ? where(with_unit_axes(*counted, 1), pixels, 0.0) : pixels;
}

// Over the last `count` axes before the channels, which it drops.
Expr over_taps(ReduceOp op, Expr pixels, int count) {
  const Axes axes = axis_range(pixels.rank() - 1 - count, pixels.rank() - 1);
  return squeeze(reduce(op, pixels, axes), axes);
}

// [points..., channels] for one tensor of coordinates for each spatial axis, in pixels.
Expr interpolated(Expr image, Expr sample, const std::vector<Expr>& coordinates,
                  const GridSampling& sampling) {
  const int rank = static_cast<int>(coordinates.size());
  std::vector<Taps> axes;
  for (int i = 0; i < rank; ++i) {
    axes.push_back(taps_inside(with_unit_axes(coordinates[i], rank), coordinates[i].rank() + i,
                               image.dim(2 + i), sampling));
  }
  const Expr pixels = weighted_pixels(image, with_unit_axes(sample, rank), axes);
  if (sampling.interpolation != Interpolation::Nearest) return over_taps(ReduceOp::Sum, pixels, rank);
  return squeeze(pixels, axis_range(pixels.rank() - 1 - rank, pixels.rank() - 1));
}

// The axes of a region's taps are: regions, rows and columns of bins, then whatever each bin reads.
constexpr int kBinAxes = 3;

// Where regions start and end along spatial axis `axis`, as tensors of `rank`.
std::pair<Expr, Expr> region_ends(const Regions& regions, int axis, int rank) {
  const auto corner = [&](int column) { return aligned(element_at(regions.corners, 1, column), 0, rank); };
  return {corner(1 - axis), corner(3 - axis)};
}

int64_t bins(const Regions& regions, int axis) { return axis == 0 ? regions.height : regions.width; }

// Checks the regions, and gives them to `pool` one at a time if their sizes decide how much it reads.
Expr pool_regions(Expr image, Regions regions, bool singly, const std::function<Expr(const Regions&)>& pool) {
  require_rank(image, 4, "input");
  if (regions.height < 1 || regions.width < 1) {
    throw image.invalid(text("it cannot pool to {} by {} bins", regions.height, regions.width));
  }
  require_rank(regions.images, 1, "batch indices");
  const Dim count = regions.images.dim(0);
  regions.corners = with_shape(regions.corners, {count, 4}, "regions");
  require_below(regions.images, image.dim(0), "a region's batch index is {}, but the batch has {} images");
  regions.images = regions.images.cast(DType::Int64);
  if (!singly) return move_axis(pool(regions), -1, 1);
  if (count == Dim(0)) return filled(image, 0, {0, image.dim(1), regions.height, regions.width});

  const auto pool_one = [&](const Dim& region, const Builder::Values& /*carried*/) {
    const Regions one = {narrow(regions.corners, 0, region, 1), narrow(regions.images, 0, region, 1),
                         regions.height, regions.width};
    return Builder::Iteration{{}, {move_axis(pool(one), -1, 1)}};
  };
  return image.with(image.builder().loop(count, false, {}, pool_one)[0]);
}

}  // namespace

Expr grid_sample(Expr image, Expr grid, const GridSampling& sampling) {
  require_rank_at_least(image, 3, "input");
  require_rank(grid, image.rank(), "grid");
  const int rank = image.rank() - 2;
  Shape shape = grid.shape();
  shape.front() = image.dim(0);
  shape.back() = rank;
  grid = widened_float(with_shape(grid, shape, "grid"));

  std::vector<Expr> coordinates;
  for (int i = 0; i < rank; ++i) {
    const Expr shifted = element_at(grid, rank + 1, rank - 1 - i) + 1.0;
    const Dim& size = image.dim(2 + i);
    coordinates.push_back(sampling.align_corners ? shifted * 0.5 * (size - 1) : (shifted * size - 1.0) * 0.5);
  }
  const Expr sample = aligned(positions(image.builder(), image.dim(0)), 0, rank + 1);
  const Expr pixels = sampling.interpolation == Interpolation::Nearest ? image : as_float(image);
  return move_axis(interpolated(pixels, sample, coordinates, sampling), -1, 1).cast(image.dtype());
}

Expr affine_grid(Expr matrices, const Shape& sizes, bool align_corners) {
  const int rank = static_cast<int>(sizes.size());
  const auto column = [&](int position) {
    return unsqueeze(element_at(matrices, 2, position), axis_range(1, rank + 1));
  };
  Expr grid = column(rank);
  for (int i = 0; i < rank; ++i) {
    const Dim& size = sizes[i];
    const Expr doubled = counting(grid, 1 + i, size) * 2.0 - (size - 1);
    const Expr coordinate = doubled / (align_corners ? max(size - 1, 1) : size);
    grid = grid + column(rank - 1 - i) * coordinate;
  }
  return grid;
}

Expr deformable_conv(Expr image, Expr weights, const graph::Window& window, int64_t groups,
                     const Deformation& deformation) {
  Builder& builder = image.builder();
  const int rank = static_cast<int>(window.size());
  const Dim& batch = image.dim(0);
  const Dim& features = weights.dim(0);
  const Dim channels = weights.dim(1) * groups;
  const int64_t fields = deformation.groups;
  builder.require_equal(image.dim(1), channels, "its input has {} channels, but its weights take {}",
                        {image.dim(1), channels});
  const Dim group_features = in_groups(unsqueeze(positions(builder, features), {0}), groups).dim(2);
  in_groups(image, fields);

  const std::span<const Dim> kernel = std::span(weights.shape()).subspan(2);
  const Dim taps = product(kernel);
  Shape sizes;
  for (int i = 0; i < rank; ++i) {
    const graph::WindowAxis& axis = window[i];
    const Dim slack = image.dim(2 + i) + axis.before + axis.after - window_span(axis);
    builder.require(slack, "its window is {} wider than axis {} with its padding", {-slack, 2 + i});
    sizes.push_back(floor_div(slack, axis.stride) + 1);
  }
  const Dim points = product(sizes);
  // As [batch, points, taps, fields, parts].
  const auto for_each_tap = [&](Expr given, int parts, std::string_view role) {
    Shape shape = {batch, taps * fields * parts};
    shape.insert(shape.end(), sizes.begin(), sizes.end());
    return transpose(reshape(with_shape(given, shape, role), {batch, fields, taps, parts, points}),
                     {0, 4, 2, 1, 3});
  };

  const Expr offsets = for_each_tap(deformation.offsets, rank, "offsets");
  std::vector<Expr> coordinates;
  for (int i = 0; i < rank; ++i) {
    const Expr point = reshape(image.with(builder.iota(sizes, i)), {points, 1, 1});
    const Expr tap = reshape(image.with(builder.iota({kernel.begin(), kernel.end()}, i)), {taps, 1});
    const Expr corner = point * Dim(window[i].stride) - window[i].before;
    const Expr plain = (corner + tap * Dim(window[i].dilation)).cast(offsets.dtype());
    coordinates.push_back(plain + element_at(offsets, 4, i));
  }
  // Each field of offsets moves an image of its own.
  Shape separate = image.shape();
  separate[0] = batch * fields;
  separate[1] = floor_div(channels, fields);
  const Expr sample = reshape(positions(builder, separate[0]), {batch, 1, 1, fields});
  Expr patches = interpolated(reshape(image, separate), sample, coordinates, {});
  if (deformation.mask) patches = patches * for_each_tap(*deformation.mask, 1, "mask");

  const Dim depth = taps * weights.dim(1);
  patches = move_axis(reshape(patches, {batch * points, taps, groups, weights.dim(1)}), 2, 0);
  const Expr matrices =
      transpose(reshape(weights, {groups, group_features, weights.dim(1), taps}), {0, 3, 2, 1});
  const Expr sums = matmul(reshape(patches, {groups, batch * points, depth}),
                           reshape(matrices, {groups, depth, group_features}));
  sizes.insert(sizes.begin(), {batch, features});
  return reshape(transpose(reshape(sums, {groups, batch, points, group_features}), {1, 0, 3, 2}), sizes);
}

Expr roi_align(Expr image, const Regions& regions, const RegionSampling& sampling) {
  if (sampling.samples < 0) throw image.invalid(text("its sampling_ratio cannot be {}", sampling.samples));
  // A bin has two axes of samples, and a sample two of taps.
  constexpr int kRank = kBinAxes + 4;
  return pool_regions(image, regions, sampling.samples == 0, [&](const Regions& part) {
    std::vector<Taps> axes;
    Dim total = 1;
    for (int i = 0; i < 2; ++i) {
      auto [start, end] = region_ends(part, i, kRank);
      if (sampling.half_pixel) {
        start = start - 0.5;
        end = end - 0.5;
      }
      const Expr bin = (sampling.half_pixel ? end - start : maximum(end - start, 1.0)) / Dim(bins(part, i));
      const Dim samples = sampling.samples > 0 ? Dim(sampling.samples)
                                               : image.builder().read_size(ceil(bin).cast(DType::Int64));
      total *= samples;
      const Expr bin_start = start + counting(start, 1 + i, bins(part, i)) * bin;
      const Expr coordinate = bin_start + (counting(start, kBinAxes + i, samples) + 0.5) * bin / samples;
      // The edge reaches one pixel out.
      const Dim& size = image.dim(2 + i);
      Taps taps = taps_around(clamped(coordinate, 0, size - 1), kBinAxes + 2 + i, Interpolation::Linear);
      taps.positions = clamped(taps.positions, 0, size - 1);
      taps.counted = equal(clamped(coordinate, -1, size), coordinate);
      axes.push_back(taps);
    }
    const Expr pixels = weighted_pixels(image, aligned(part.images, 0, kRank), axes);
    if (!sampling.maximum) return over_taps(ReduceOp::Sum, pixels, 4) / max(total, 1);
    const Expr peak = over_taps(ReduceOp::Max, pixels, 4);
    return where(greater(part.images.scalar(total), 0.0), peak, 0.0);
  });
}

Expr roi_max_pool(Expr image, const Regions& regions) {
  constexpr int kRank = kBinAxes + 2;
  const auto round_half_away = [](Expr x) {
    const Expr size = abs(x);
    const Expr whole = floor(size);
    const Expr rounded = where(less(size - whole, 0.5), whole, whole + 1.0);
    return sign(x) * rounded;
  };
  return pool_regions(image, regions, true, [&](const Regions& part) {
    std::vector<Taps> axes;
    for (int i = 0; i < 2; ++i) {
      const auto [first, last] = region_ends(part, i, kRank);
      const Expr start = round_half_away(first);
      const Expr bin = maximum(round_half_away(last) - start + 1.0, 1.0) / Dim(bins(part, i));
      const Expr number = counting(start, 1 + i, bins(part, i));
      const auto edge = [&](Expr offset) {
        return clamped((start + offset).cast(DType::Int64), 0, image.dim(2 + i));
      };
      const Expr low = edge(floor(number * bin));
      const Expr high = edge(ceil((number + 1.0) * bin));
      // A bin narrower than the widest reads its last pixel again.
      const Dim widest = max(image.builder().read_size(reduce(ReduceOp::Max, high - low, {1 + i})), 1);
      const Expr wanted = low + counting(low, kBinAxes + i, widest);
      axes.push_back({maximum(minimum(wanted, high - 1.0), 0.0), {}, less(low, high)});
    }
    return over_taps(ReduceOp::Max, weighted_pixels(image, aligned(part.images, 0, kRank), axes), 2);
  });
}

}  // namespace castiron::ops
