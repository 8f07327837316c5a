// Loop shapes that several schedules use.
#pragma once

#include <functional>

#include "compiler/cpu/context.h"

namespace castiron::cpu {

// Receives the position of each lane, and the mask of those that exist; the mask is empty if all do.
using VectorBody = std::function<void(const Dim& position, Val tail)>;

// The vector whose first lane is at `start`, if that is below `extent`.
void one_vector(Writer& writer, const Dim& start, int lanes, const Dim& extent, const VectorBody& body);

// The vectors from number `begin` to below `end` of an axis. Only a last, partial one is masked.
void each_vector(Writer& writer, const Dim& begin, const Dim& end, int lanes, const Dim& extent,
                 const VectorBody& body);
void each_vector(Writer& writer, int lanes, const Dim& extent, const VectorBody& body);

// One loop for each axis of `shape`, the first outermost.
void each_index(Writer& writer, const Shape& shape, const std::function<void(const std::vector<Dim>&)>& body);

// The index of a row-major position in `shape`, each part computed once.
std::vector<Dim> let_index(Writer& writer, const Dim& position, const Shape& shape);

// The launch's task number as an index into `shape`.
std::vector<Dim> task_index(Writer& writer, const Shape& shape);

// Part `part` of `total` things cut into `parts` that differ by at most one.
struct Share {
  Dim begin;
  Dim end;
};
Share share(Writer& writer, const Dim& part, const Dim& parts, const Dim& total);

// Scratch that holds at least `count` copies of `element`, for reads that fall outside a tensor.
Val filled_scratch(Writer& writer, Val element, int lanes, const Dim& count);

}  // namespace castiron::cpu
