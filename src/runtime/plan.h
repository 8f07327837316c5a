// A program with all its sizes worked out for one set of input shapes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "format/container.h"
#include "runtime/registers.h"

namespace castiron::runtime {

// Bytes that are known to lie inside their space.
struct Place {
  format::Space space;
  uint32_t index;
  int64_t offset;
  int64_t size;
};

struct PlannedLaunch {
  const format::Launch* source;
  int64_t tasks;
  int64_t flops;
  std::vector<Place> buffers;
  std::vector<int64_t> scalars;
  std::optional<Place> prefetch;
};

struct PlannedOutput {
  Shape shape;
  int64_t bytes;
};

struct Plan {
  std::vector<PlannedLaunch> launches;  // without those that have no tasks
  std::vector<PlannedOutput> outputs;
  int64_t arena_bytes = 0;
  int64_t scratch_bytes = 0;  // for each worker
};

// `program` is one of `variant`'s. The shapes fit the engine's inputs; a load program takes none.
Plan make_plan(const format::EngineReader& reader, const format::Variant& variant,
               const format::Program& program, std::span<const Shape> input_shapes);

}  // namespace castiron::runtime
