// Makes a variant ready to run.
#pragma once

#include <vector>

#include "format/container.h"
#include "runtime/pages.h"
#include "runtime/program.h"
#include "runtime/thread_pool.h"

namespace castiron::runtime {

// All that runners share. It is read-only, and needs nothing more from the engine's file.
struct LoadedVariant {
  VariantImage image;
  std::vector<Pages> input_defaults;  // empty for a part that has none
};

// Maps the code and runs the load program. Only one instruction's plain weights are in memory at a time.
LoadedVariant load_variant(const format::EngineReader& reader, const format::Variant& variant,
                           ThreadPool& pool);

}  // namespace castiron::runtime
