// Cuts any number of rows into register tiles of a few heights, so that no row is computed in vain.
#pragma once

#include <functional>
#include <vector>

#include "compiler/cpu/loops.h"

namespace castiron::cpu {

class RowTiles {
 public:
  RowTiles(const Dim& rows, int max_height);

  const Dim& count() const { return count_; }
  int tallest() const { return runs_.front().height; }

  // The rows before tile number `tile`, which may be count().
  Dim first_row(const Dim& tile) const;

  // The sum of `cost` over the tiles, given each one's height.
  double total(const Estimate& size, const std::function<double(int height)>& cost) const;

  // Emits `body` once for each height.
  void each(Writer& writer, const Share& tiles,
            const std::function<void(const Dim& tile, const Dim& first_row, int height)>& body) const;

 private:
  struct Run {
    int height;
    Dim first_tile;
    Dim first_row;
    Dim count;
  };

  std::vector<Run> runs_;
  Dim count_;
};

}  // namespace castiron::cpu
