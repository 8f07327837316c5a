// Waiting for another thread without sleeping.
#pragma once

#include <chrono>
#include <cstddef>
#include <optional>

#include "runtime/host_cpu.h"

namespace castiron::runtime {

// Two cache lines, since CPUs fetch them in pairs.
inline constexpr size_t kNoSharing = 128;

// Returns whether `ready` came true within `patience`.
bool spin_until(std::chrono::nanoseconds patience, const auto& ready) {
  using Clock = std::chrono::steady_clock;
  constexpr int kSpinsPerClockRead = 64;
  for (std::optional<Clock::time_point> deadline;;) {
    for (int i = 0; i < kSpinsPerClockRead; ++i) {
      if (ready()) return true;
      relax_cpu();
    }
    const Clock::time_point now = Clock::now();
    if (!deadline) deadline = now + patience;
    if (now >= *deadline) return false;
  }
}

}  // namespace castiron::runtime
