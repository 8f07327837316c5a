// Reading images [batch, channels, spatial...] at coordinates that are themselves data.
#pragma once

#include <optional>

#include "compiler/import/ops/resize.h"

namespace castiron::ops {

// What lies beyond an image's edge.
enum class Outside : uint8_t { Zeros, Border, Reflection };

struct GridSampling {
  Interpolation interpolation = Interpolation::Linear;
  Outside outside = Outside::Zeros;
  bool align_corners = false;  // -1 and 1 are the centres of the outermost pixels, and not their edges
};

// The grid is [batch, points..., spatial axes]: coordinates from -1 to 1, the last axis's first.
Expr grid_sample(Expr image, Expr grid, const GridSampling& sampling);

// The grid that matrices [batch, axes, axes + 1] make of the pixels of an image with these spatial sizes.
Expr affine_grid(Expr matrices, const Shape& sizes, bool align_corners);

struct Deformation {
  Expr offsets;  // [batch, groups * taps * spatial axes, result...]
  std::optional<Expr> mask;
  int64_t groups = 1;
};
Expr deformable_conv(Expr image, Expr weights, const graph::Window& window, int64_t groups,
                     const Deformation& deformation);

// Parts of two-dimensional images, each pooled to `height` by `width` bins.
struct Regions {
  Expr corners;  // [count, 4]: left, top, right and bottom, in pixels
  Expr images;   // [count]: positions in the batch
  int64_t height;
  int64_t width;
};

struct RegionSampling {
  int64_t samples = 0;  // along each side of a bin; 0 for one in each pixel
  bool half_pixel = true;
  bool maximum = false;  // of the weighted pixels, and not the samples' average
};
Expr roi_align(Expr image, const Regions& regions, const RegionSampling& sampling);
Expr roi_max_pool(Expr image, const Regions& regions);

}  // namespace castiron::ops
