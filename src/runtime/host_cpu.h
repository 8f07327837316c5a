// The CPU that this process runs on: its features and its floating-point mode.
#pragma once

#include <cstdint>
#include <string_view>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace castiron::runtime {

// Whether both the CPU and the operating system offer a feature; false for a name that is not known.
bool host_has_feature(std::string_view name);

#ifdef __x86_64__

inline constexpr std::string_view kHostArchitecture = "x86_64";

// MXCSR: flush to zero, denormals are zero, round to nearest, no traps.
inline constexpr uint64_t kKernelFloatMode = 0x9fc0;
inline uint64_t float_mode() { return _mm_getcsr(); }
inline void set_float_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
inline void relax_cpu() { _mm_pause(); }

#elif defined(__aarch64__)

inline constexpr std::string_view kHostArchitecture = "aarch64";

// FPCR: flush to zero, round to nearest, no traps.
inline constexpr uint64_t kKernelFloatMode = uint64_t{1} << 24;
inline uint64_t float_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
inline void set_float_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
// `yield` takes no time on most cores.
inline void relax_cpu() { asm volatile("isb"); }

#else
#error "castiron runs on x86-64 and AArch64"
#endif

// While it lives, this thread computes as kernels expect, whatever mode the host program has chosen.
class KernelFloatMode {
 public:
  KernelFloatMode() : saved_(float_mode()) { set_float_mode(kKernelFloatMode); }
  ~KernelFloatMode() { set_float_mode(saved_); }
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;

 private:
  uint64_t saved_;
};

}  // namespace castiron::runtime
