// A matrix product in register tiles, written as a schedule would write it.
#pragma once

#include <vector>

#include "compiler/kernel/builder.h"

namespace castiron::test {

inline constexpr int kTileUnroll = 4;

enum class Addressing : uint8_t {
  ConstantStride,   // the rows of A lie `depth` elements apart
  RunTimeStride,    // scalar 1 gives that distance, and the depth
  RunningPointers,  // as ConstantStride, with pointers in variables in place of indices
  SlidingWindow,    // each row starts one element after the last, as in a convolution
};

struct Tile {
  int rows;
  int vectors;
  int lanes;
  Addressing addressing = Addressing::ConstantStride;
  int64_t depth = 256;

  int64_t columns() const { return int64_t{vectors} * lanes; }
};

// C = relu(A * B + bias) for as many rows as scalar 0 says. The buffers are A, B, bias and C.
inline void write_tiles(kernel::Builder& b, const Tile& tile) {
  using kernel::Access;
  using kernel::Val;
  const kernel::Type scalar{DType::Float32};
  const kernel::Type vector = scalar.with_lanes(tile.lanes);
  const Val depth = tile.addressing == Addressing::RunTimeStride ? b.scalar(1) : b.index(tile.depth);
  const Val stride = tile.addressing == Addressing::SlidingWindow ? b.index(1) : depth;
  const Val columns = b.index(tile.columns());
  const auto at = [&](Val pointer, Val element) { return b.advance(pointer, element * b.index(4)); };

  b.loop(b.index(0), b.scalar(0), tile.rows, [&](Val first_row) {
    std::vector<kernel::Var> sums;
    for (int i = 0; i < tile.rows * tile.vectors; ++i) {
      sums.push_back(
          b.variable(b.load(vector, at(b.buffer(2, Access::Read), b.index(i % tile.vectors * tile.lanes)))));
    }
    const auto step = [&](Val left, Val right) {
      std::vector<Val> weights;
      for (int v = 0; v < tile.vectors; ++v)
        weights.push_back(b.load(vector, at(right, b.index(v * tile.lanes))));
      b.prefetch(b.advance(right, 2048), kernel::CacheLevel::L2);
      for (int row = 0; row < tile.rows; ++row) {
        const Val x = b.load(scalar, at(left, b.index(row) * stride));
        for (int v = 0; v < tile.vectors; ++v) {
          const kernel::Var& sum = sums[row * tile.vectors + v];
          sum.set(multiply_add(x, weights[v], sum.get()));
        }
      }
    };

    const kernel::Var left = b.variable(at(b.buffer(0, Access::Read), first_row * stride));
    const kernel::Var right = b.variable(b.buffer(1, Access::Read));
    b.loop(b.index(0), depth, kTileUnroll, [&](Val k) {
      const bool running = tile.addressing == Addressing::RunningPointers;
      for (int u = 0; u < kTileUnroll; ++u) {
        const Val position = running ? b.index(u) : k + b.index(u);
        step(at(left.get(), position), at(right.get(), position * columns));
      }
      if (!running) return;
      left.set(at(left.get(), b.index(kTileUnroll)));
      right.set(at(right.get(), b.index(kTileUnroll) * columns));
    });

    const Val zero = b.real(vector, 0);
    for (int i = 0; i < tile.rows * tile.vectors; ++i) {
      const Val sum = sums[i].get();
      b.store(at(b.buffer(3, Access::ReadWrite), first_row * columns + b.index(int64_t{i} * tile.lanes)),
              select(less(sum, zero), zero, sum));
    }
  });
}

}  // namespace castiron::test
