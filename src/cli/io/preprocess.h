// Turns photos into the tensor that a vision model takes. The defaults are torchvision's for ImageNet.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/io/image.h"
#include "cli/io/resize.h"
#include "support/tensor.h"

namespace castiron::cli {

enum class ImageLayout : uint8_t { ChannelsFirst, ChannelsLast };

struct ResizeRule {
  ImageSize size;
  // If set, the result is the smallest of the photo's proportions that covers `size`.
  bool keeps_proportions = true;
};

struct Preprocessing {
  std::optional<ResizeRule> resize;
  std::optional<ImageSize> crop;
  Interpolation interpolation = Interpolation::Bilinear;
  std::optional<double> pixel_max;
  // One value for all channels, or one for each, in the model's order.
  std::vector<double> mean;
  std::vector<double> deviation;
  bool bgr = false;
  std::optional<ImageLayout> layout;
};

// The input of a model that receives photos.
struct PhotoInput {
  std::string description;  // "input 'x' (float32 [batch, 3, 224, 224])"
  DType dtype;
  std::vector<int64_t> shape;  // -1 for a free axis
};

// The photos as one batch.
Tensor preprocess(std::span<const Image> photos, const PhotoInput& input, const Preprocessing& steps);

}  // namespace castiron::cli
