// Antialiased resizing, with the filters and the pixel centres of Pillow.
#pragma once

#include <cstdint>

#include "cli/io/image.h"

namespace castiron::cli {

enum class Interpolation : uint8_t { Bilinear, Bicubic };

// The middle `crop` of the image as it would be at size `resized`, which is at least as large.
Image resize_and_crop(const Image& image, ImageSize resized, ImageSize crop, Interpolation interpolation);

}  // namespace castiron::cli
