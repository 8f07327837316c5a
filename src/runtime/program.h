// One of a variant's two programs, and what it runs with.
#pragma once

#include "format/container.h"
#include "runtime/pages.h"

namespace castiron::runtime {

// A variant's code and packed weights, in memory.
struct VariantImage {
  const format::Variant* variant = nullptr;
  Pages code;
  Pages packed;
};

struct LoadedProgram {
  const format::EngineReader& reader;
  const VariantImage& image;
  const format::Program& program;
};

}  // namespace castiron::runtime
