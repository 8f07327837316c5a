#include "format/cpu_features.h"

#include <algorithm>
#include <array>

namespace castiron::format {
namespace {

using enum FeatureWord;

constexpr uint64_t kYmmState = 0x06;
constexpr uint64_t kZmmState = 0xe6;

constexpr auto kX86Features = std::to_array<CpuFeature>({
    {"sse3", Leaf1Ecx, 0},
    {"ssse3", Leaf1Ecx, 9},
    {"sse4.1", Leaf1Ecx, 19},
    {"sse4.2", Leaf1Ecx, 20},
    {"crc32", Leaf1Ecx, 20},
    {"popcnt", Leaf1Ecx, 23},
    {"cx16", Leaf1Ecx, 13},
    {"sahf", ExtendedLeaf1Ecx, 0},
    {"movbe", Leaf1Ecx, 22},
    {"xsave", Leaf1Ecx, 26},
    {"lzcnt", ExtendedLeaf1Ecx, 5},
    {"prfchw", ExtendedLeaf1Ecx, 8},
    {"bmi", Leaf7Ebx, 3},
    {"bmi2", Leaf7Ebx, 8},
    {"gfni", Leaf7Ecx, 8},
    {"avx", Leaf1Ecx, 28, kYmmState},
    {"f16c", Leaf1Ecx, 29, kYmmState},
    {"fma", Leaf1Ecx, 12, kYmmState},
    {"avx2", Leaf7Ebx, 5, kYmmState},
    {"avxvnni", Leaf7Subleaf1Eax, 4, kYmmState},
    {"avx512f", Leaf7Ebx, 16, kZmmState},
    {"avx512cd", Leaf7Ebx, 28, kZmmState},
    {"avx512bw", Leaf7Ebx, 30, kZmmState},
    {"avx512dq", Leaf7Ebx, 17, kZmmState},
    {"avx512vl", Leaf7Ebx, 31, kZmmState},
    {"avx512ifma", Leaf7Ebx, 21, kZmmState},
    {"avx512vbmi", Leaf7Ecx, 1, kZmmState},
    {"avx512vbmi2", Leaf7Ecx, 6, kZmmState},
    {"avx512vnni", Leaf7Ecx, 11, kZmmState},
    {"avx512bitalg", Leaf7Ecx, 12, kZmmState},
    {"avx512vpopcntdq", Leaf7Ecx, 14, kZmmState},
    {"avx512bf16", Leaf7Subleaf1Eax, 5, kZmmState},
    {"avx512fp16", Leaf7Edx, 23, kZmmState},
});

constexpr auto kArmFeatures = std::to_array<CpuFeature>({
    {"crc", Hwcap, 7},
    {"lse", Hwcap, 8},
    {"fullfp16", Hwcap, 10},
    {"rdm", Hwcap, 12},
    {"dotprod", Hwcap, 20},
    {"fp16fml", Hwcap, 23},
    {"i8mm", Hwcap2, 13},
    {"bf16", Hwcap2, 14},
});

template <size_t kCount>
constexpr std::array<std::string_view, kCount> names_of(const std::array<CpuFeature, kCount>& features) {
  std::array<std::string_view, kCount> names;
  std::ranges::transform(features, names.begin(), &CpuFeature::name);
  return names;
}

constexpr auto kX86Names = names_of(kX86Features);
constexpr auto kArmNames = names_of(kArmFeatures);

}  // namespace

std::span<const CpuFeature> cpu_feature_table(std::string_view architecture) {
  if (architecture == "x86_64") return kX86Features;
  if (architecture == "aarch64") return kArmFeatures;
  return {};
}

std::span<const std::string_view> known_cpu_features(std::string_view architecture) {
  if (architecture == "x86_64") return kX86Names;
  if (architecture == "aarch64") return kArmNames;
  return {};
}

}  // namespace castiron::format
