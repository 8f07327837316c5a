#include "compiler/cpu/row_tiles.h"

namespace castiron::cpu {

RowTiles::RowTiles(const Dim& rows, int max_height) {
  Dim covered = 0;
  const auto add_run = [&](int64_t height, const Dim& count) {
    if (count == 0) return;
    runs_.push_back({static_cast<int>(height), count_, covered, count});
    count_ += count;
    covered += count * height;
  };
  if (const std::optional<int64_t> fixed = rows.constant()) {
    // Two heights that differ by one: 49 rows are four tiles of 6 and five of 5.
    const int64_t tiles = (*fixed + max_height - 1) / max_height;
    add_run(*fixed / tiles + 1, *fixed % tiles);
    add_run(*fixed / tiles, tiles - *fixed % tiles);
    return;
  }
  Dim left = rows;
  for (int height = max_height; left != 0; height = std::max(height / 3, 1)) {
    add_run(height, floor_div(left, height));
    left = mod(left, height);
  }
}

Dim RowTiles::first_row(const Dim& tile) const {
  Dim rows = 0;
  for (const Run& run : runs_) rows += min(max(tile - run.first_tile, 0), run.count) * run.height;
  return rows;
}

double RowTiles::total(const Estimate& size, const std::function<double(int)>& cost) const {
  double sum = 0;
  // An estimate is never below 1, but a run may be empty.
  for (const Run& run : runs_) sum += (size(run.count + 1) - 1) * cost(run.height);
  return sum;
}

void RowTiles::each(Writer& writer, const Share& tiles,
                    const std::function<void(const Dim&, const Dim&, int)>& body) const {
  for (const Run& run : runs_) {
    const Val begin = writer.emit(max(tiles.begin - run.first_tile, 0));
    const Val end = writer.emit(min(tiles.end - run.first_tile, run.count));
    writer.builder().loop(begin, end, 1, [&](Val counter) {
      const Dim number = writer.bind(counter, run.count);
      body(run.first_tile + number, run.first_row + number * run.height, run.height);
    });
  }
}

}  // namespace castiron::cpu
