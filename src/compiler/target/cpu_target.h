// One CPU to generate code for. Schedules and cost models read this, never the machine that compiles.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace castiron {

enum class Architecture : uint8_t { X86_64, AArch64 };

struct CpuTarget {
  std::string name;           // "x86-64-v3", "icelake-server"
  std::string target_string;  // builds this variant alone
  Architecture architecture = Architecture::X86_64;
  // The CPU that LLVM orders instructions for. It enables nothing.
  std::string tune_cpu;
  // All that the code may use beyond the baseline; the runtime can test each (format/cpu_features.h).
  std::vector<std::string> features;
  int priority = 0;

  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  int64_t l1_bytes = int64_t{32} << 10;
  int64_t l2_bytes = int64_t{256} << 10;
};

}  // namespace castiron
