// Which of an engine's variants runs on this machine.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "format/engine_generated.h"

namespace castiron::runtime {

struct RankedVariant {
  const format::Variant* variant;
  std::optional<std::string> obstacle;  // why it cannot run here
};

// Best first.
std::vector<RankedVariant> rank_variants(const format::Engine& engine);

// The position in `ranked` of the variant called `name`, or of the best usable one if `name` is empty.
// The Error for one that cannot run says why, and gives the command that rebuilds the engine.
size_t choose_variant(const format::Engine& engine, const std::vector<RankedVariant>& ranked,
                      std::string_view name);

}  // namespace castiron::runtime
