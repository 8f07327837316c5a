// The syntax of target strings.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace castiron {

// What a target string says, before any name in it is looked up. An option that it omits is empty.
struct TargetRequest {
  std::string triple;
  std::string cpu;                           // may be "native"
  std::vector<std::string> feature_changes;  // "+avx2", "-fma"; later ones win
};

TargetRequest parse_target(std::string_view target);

// Throws the InvalidArgument error "target 'TARGET' PROBLEM".
[[noreturn]] void reject_target(std::string_view target, std::string_view problem, std::string hint);

}  // namespace castiron
