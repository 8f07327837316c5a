#include "cli/io/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

namespace castiron::cli {
namespace {

// The source pixels that make one resized pixel along an axis.
struct Taps {
  int64_t first = 0;
  std::vector<double> weights;
};

double filter(Interpolation interpolation, double distance) {
  const double x = std::abs(distance);
  if (interpolation == Interpolation::Bilinear) return std::max(1 - x, 0.0);
  // The Catmull-Rom spline.
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? ((2.5 - 0.5 * x) * x - 4) * x + 2 : 0;
}

std::vector<Taps> axis_taps(int64_t source, int64_t resized, int64_t crop, Interpolation interpolation) {
  const double step = static_cast<double>(source) / static_cast<double>(resized);
  // In shrinking, the filter widens to cover every source pixel.
  const double stretch = std::max(step, 1.0);
  const double reach = stretch * (interpolation == Interpolation::Bilinear ? 1 : 2);
  // A tie goes to the even margin, as in torchvision.
  const double margin = std::nearbyint(static_cast<double>(resized - crop) / 2);

  std::vector<Taps> all(crop);
  for (int64_t i = 0; i < crop; ++i) {
    Taps& taps = all[i];
    const double centre = (margin + static_cast<double>(i) + 0.5) * step;
    taps.first = std::max<int64_t>(std::llround(centre - reach), 0);
    const int64_t end = std::min<int64_t>(std::llround(centre + reach), source);
    for (int64_t at = taps.first; at < end; ++at) {
      taps.weights.push_back(filter(interpolation, (static_cast<double>(at) + 0.5 - centre) / stretch));
    }
    const double total = std::accumulate(taps.weights.begin(), taps.weights.end(), 0.0);
    for (double& weight : taps.weights) weight /= total;
  }
  return all;
}

// Resamples each row and stores it as a column, so that two passes resize both axes.
Image resample_and_transpose(const Image& image, const std::vector<Taps>& columns) {
  Image result{.size = {std::ssize(columns), image.size.height}, .whole_values = image.whole_values};
  result.values.resize(result.size.height * result.size.width * Image::kChannels);
  for (int64_t y = 0; y < image.size.height; ++y) {
    for (int64_t x = 0; x < std::ssize(columns); ++x) {
      for (int64_t c = 0; c < Image::kChannels; ++c) {
        int64_t from = (y * image.size.width + columns[x].first) * Image::kChannels + c;
        double sum = 0;
        for (const double weight : columns[x].weights) {
          sum += weight * image.values[from];
          from += Image::kChannels;
        }
        result.values[(x * image.size.height + y) * Image::kChannels + c] =
            static_cast<float>(std::clamp(image.whole_values ? std::round(sum) : sum, 0.0, 255.0));
      }
    }
  }
  return result;
}

}  // namespace

Image resize_and_crop(const Image& image, ImageSize resized, ImageSize crop, Interpolation interpolation) {
  const Image sideways =
      resample_and_transpose(image, axis_taps(image.size.width, resized.width, crop.width, interpolation));
  return resample_and_transpose(sideways,
                                axis_taps(image.size.height, resized.height, crop.height, interpolation));
}

}  // namespace castiron::cli
