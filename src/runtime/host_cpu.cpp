#include "runtime/host_cpu.h"

#include <algorithm>
#include <array>

#include "format/cpu_features.h"

#ifdef __x86_64__
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace castiron::runtime {
namespace {

using enum format::FeatureWord;

class Report {
 public:
  Report();

  bool has(const format::CpuFeature& feature) const {
    return (words_[static_cast<size_t>(feature.word)] >> feature.bit & 1U) != 0 &&
           (saved_state_ & feature.saved_state) == feature.saved_state;
  }

 private:
  uint64_t& word(format::FeatureWord which) { return words_[static_cast<size_t>(which)]; }

  std::array<uint64_t, static_cast<size_t>(Hwcap2) + 1> words_ = {};
  uint64_t saved_state_ = 0;
};

#ifdef __x86_64__

struct Leaf {
  // All zeros for a leaf that the CPU lacks.
  explicit Leaf(unsigned leaf, unsigned subleaf = 0) {
    __get_cpuid_count(leaf, subleaf, &eax, &ebx, &ecx, &edx);
  }
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
};

Report::Report() {
  const Leaf leaf7(7);
  word(Leaf1Ecx) = Leaf(1).ecx;
  word(Leaf7Ebx) = leaf7.ebx;
  word(Leaf7Ecx) = leaf7.ecx;
  word(Leaf7Edx) = leaf7.edx;
  if (leaf7.eax >= 1) word(Leaf7Subleaf1Eax) = Leaf(7, 1).eax;
  word(ExtendedLeaf1Ecx) = Leaf(0x80000001).ecx;
  if ((word(Leaf1Ecx) & bit_OSXSAVE) == 0) return;
  uint32_t low = 0;
  uint32_t high = 0;
  asm volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  saved_state_ = uint64_t{high} << 32U | low;
}

#else

Report::Report() {
  word(Hwcap) = ::getauxval(AT_HWCAP);
  word(Hwcap2) = ::getauxval(AT_HWCAP2);
}

#endif

}  // namespace

bool host_has_feature(std::string_view name) {
  static const Report report;
  const auto table = format::cpu_feature_table(kHostArchitecture);
  const auto feature = std::ranges::find(table, name, &format::CpuFeature::name);
  return feature != table.end() && report.has(*feature);
}

}  // namespace castiron::runtime
