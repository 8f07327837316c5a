// The CPU features beyond the baseline that a variant may require, and how each is detected.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace castiron::format {

// The words in which a CPU or its operating system reports features.
enum class FeatureWord : uint8_t {
  Leaf1Ecx,
  Leaf7Ebx,
  Leaf7Ecx,
  Leaf7Edx,
  Leaf7Subleaf1Eax,
  ExtendedLeaf1Ecx,
  Hwcap,
  Hwcap2,
};

struct CpuFeature {
  std::string_view name;  // as LLVM spells it
  FeatureWord word;
  int bit;
  uint64_t saved_state = 0;  // the bits of XCR0 by which the operating system enables its registers
};

// `architecture` is "x86_64" or "aarch64"; any other has no features.
std::span<const CpuFeature> cpu_feature_table(std::string_view architecture);
std::span<const std::string_view> known_cpu_features(std::string_view architecture);

}  // namespace castiron::format
