// Rounding of sizes and offsets.
#pragma once

#include <cstdint>

namespace castiron {

// `alignment` is a power of two.
constexpr uint64_t align_up(uint64_t value, uint64_t alignment) {
  return (value + alignment - 1) & ~(alignment - 1);
}

}  // namespace castiron
