#include "compiler/cpu/product.h"

#include <algorithm>
#include <cmath>

#include "compiler/cpu/product_form.h"
#include "compiler/cpu/row_tiles.h"
#include "compiler/cpu/tile.h"
#include "compiler/kernel/evaluate.h"
#include "support/error.h"

namespace castiron::cpu {
namespace {

using fusion::Group;
using fusion::Index;

// The most steps along a window's last axis and the channels that are written out without a loop.
constexpr int64_t kMaxUnrolledSteps = 33;

struct Config {
  TileShape tile;
  int64_t block_depth = 1;  // a block of weights is read by all the tiles of a task before the next one
  int64_t task_tiles = 1;
  int64_t task_panels = 1;
};

std::string describe(const Group& group, const Config& config) {
  return text("{} tile={}x{} depth={} task={}x{}",
              group.anchor.as<graph::Conv>() != nullptr ? "direct" : "matmul", config.tile.rows,
              config.tile.vectors, config.block_depth, config.task_tiles, config.task_panels);
}

class ProductKernel {
 public:
  ProductKernel(Context& context, const Group& group, const ProductForm& form, const Config& config)
      : context_(context),
        group_(group),
        form_(form),
        config_(config),
        vector_(context.vector_of(form.right.dtype)),
        element_bytes_(dtype_bytes(vector_.element)),
        rows_(product(form.rows)),
        tiles_(rows_, config.tile.rows),
        packed_(pack(context, form.right, config.tile.vectors, config.block_depth)),
        writer_(group.output.buffer),
        builder_(writer_.builder()) {}

  kernel::Step write() {
    const Dim batches = product(form_.right.batch);
    const Dim row_parts = ceil_div(tiles_.count(), config_.task_tiles);
    const Dim panel_parts = ceil_div(packed_.panels, config_.task_panels);
    const Index task = task_index(writer_, {batches, row_parts, panel_parts});
    batch_ = delinearize(task[0], form_.right.batch);
    my_tiles_ = share(writer_, task[1], row_parts, tiles_.count());
    const Share panels = share(writer_, task[2], panel_parts, packed_.panels);

    if (form_.has_padding()) {
      ensure(form_.left.strides.back() == 1, "a padded convolution's channels are not contiguous");
      zeros_ = filled_scratch(writer_, kernel::zero(builder_, {vector_.element}), vector_.lanes,
                              config_.block_depth);
    }
    partial_sums_ = writer_.scratch(tile_bytes() * (packed_.blocks == 1 ? 1 : config_.task_tiles));

    const Val first_panel =
        writer_.address(writer_.memory(packed_.buffer), task[0] * packed_.panels * packed_.panel_bytes());
    const Val wraps = writer_.is_less(task[1] + 1, row_parts) & ~writer_.is_less(panels.end, packed_.panels);
    const Val after_task = next_weights(
        writer_,
        select(wraps, first_panel, writer_.address(first_panel, panels.end * packed_.panel_bytes())));
    writer_.each(panels.begin, panels.end, [&](const Dim& number) {
      const Dim panel = writer_.let(number, packed_.panels);
      writer_.each(packed_.blocks, [&](const Dim& block) {
        const Val weights =
            writer_.address(first_panel, panel * packed_.panel_bytes() + block * packed_.block_bytes);
        const Val has_more =
            writer_.is_less(panel + 1, panels.end) | writer_.is_less(block + 1, packed_.blocks);
        write_block(panel, block, weights,
                    select(has_more, writer_.address(weights, packed_.block_bytes), after_task));
      });
    });

    kernel::Step step = writer_.finish(describe(group_, config_));
    step.weights = packed_.buffer;
    return step;
  }

 private:
  int64_t tile_bytes() const { return tiles_.tallest() * packed_.step_bytes; }

  void write_block(const Dim& panel, const Dim& block, Val weights, Val next_block) {
    const double likely_tiles =
        context_.smallest()(floor_div(tiles_.count(), ceil_div(tiles_.count(), config_.task_tiles)));
    const Prefetcher prefetcher = Prefetcher::for_weights(writer_, next_block, packed_.step_bytes,
                                                          my_tiles_.end - my_tiles_.begin, likely_tiles);

    tiles_.each(writer_, my_tiles_, [&](const Dim& number, const Dim& first_row, int height) {
      Tile tile(writer_, vector_, {height, config_.tile.vectors});
      const Val partial =
          writer_.address(partial_sums_, packed_.blocks == 1 ? 0 : (number - my_tiles_.begin) * tile_bytes());
      builder_.when(writer_.is_less(0, block), [&] { tile.load(partial); });
      std::vector<Index> rows;
      for (int row = 0; row < height; ++row) rows.push_back(row_index(first_row + row));
      write_sums(tile, rows, block, weights, prefetcher);
      builder_.when(
          writer_.is_less(block + 1, packed_.blocks), [&] { tile.store(partial); },
          [&] { write_results(tile, first_row, rows, panel, partial); });
    });
  }

  Index row_index(const Dim& row) { return delinearize(writer_.bounded(row, rows_), form_.rows); }

  // Where each row's operands for one tap begin.
  std::vector<Val> left_pointers(const std::vector<Index>& rows, const Index& tap, const Dim& depth) {
    std::vector<Val> pointers;
    for (const Index& row : rows) {
      Index index = batch_;
      index.insert(index.end(), row.begin(), row.end());
      Val inside = builder_.boolean(true);
      for (size_t axis = 0; axis < tap.size(); ++axis) {
        const graph::WindowAxis& window = form_.window[axis];
        Dim& position = index[index.size() - tap.size() + axis];
        position = position * window.stride + tap[axis] * window.dilation - window.before;
        if (window.before != 0 || window.after != 0)
          inside = inside & writer_.is_within(position, form_.extents[axis]);
      }
      index.push_back(depth);
      const Val pointer =
          writer_.address(writer_.memory(form_.left.buffer), form_.left.position(index) * element_bytes_);
      pointers.push_back(zeros_ ? select(inside, pointer, zeros_) : pointer);
    }
    return pointers;
  }

  void write_sums(Tile& tile, const std::vector<Index>& rows, const Dim& block, Val weights,
                  const Prefetcher& prefetcher) {
    const Shape& taps = form_.right.taps;
    const Dim first = block * config_.block_depth;
    const Dim depth = mod(form_.right.depth, config_.block_depth) == 0 && provably_less(0, form_.right.depth)
                          ? config_.block_depth
                          : min(config_.block_depth, form_.right.depth - first);
    const Dim stride = form_.left.strides.back() * element_bytes_;

    if (taps.empty() || zeros_ || !depth.is_constant() || depth.value() >= 8 ||
        taps.back().value() * depth.value() > kMaxUnrolledSteps) {
      each_index(writer_, taps, [&](const Index& tap) {
        tile.sweep(left_pointers(rows, tap, first), stride,
                   writer_.address(weights, linearize(tap, taps) * packed_.tap_bytes), depth,
                   {&prefetcher, 1});
      });
      return;
    }
    // A few channels make too short a loop, so a whole row of the window is written out.
    const Dim tap_stride =
        form_.left.strides[form_.left.strides.size() - 2] * form_.window.back().dilation * element_bytes_;
    each_index(writer_, Shape(taps.begin(), taps.end() - 1), [&](Index tap) {
      tap.emplace_back(0);
      const std::vector<Val> left = left_pointers(rows, tap, first);
      const Val right = writer_.address(weights, linearize(tap, taps) * packed_.tap_bytes);
      for (int64_t along = 0; along < taps.back().value(); ++along) {
        for (int64_t k = 0; k < depth.value(); ++k) {
          tile.step(left, writer_.emit(along * tap_stride + k * stride),
                    writer_.address(right, along * packed_.tap_bytes + k * packed_.step_bytes));
        }
      }
    });
  }

  void write_results(const Tile& tile, const Dim& first_row, const std::vector<Index>& rows, const Dim& panel,
                     Val spill) {
    const int vectors = config_.tile.vectors;
    const auto each_column_vector =
        [&](const std::function<void(int, const Dim&, kernel::Evaluator&)>& body) {
          for (int vector = 0; vector < vectors; ++vector) {
            one_vector(writer_, (panel * vectors + vector) * vector_.lanes, vector_.lanes,
                       form_.right.columns, [&](const Dim& column, Val tail) {
                         kernel::Evaluator evaluator(writer_, group_, tail);
                         body(vector, column, evaluator);
                       });
          }
        };
    if (has_short_epilogue(context_, group_, form_.right.columns)) {
      each_column_vector([&](int vector, const Dim& column, kernel::Evaluator& evaluator) {
        for (int row = 0; row < std::ssize(rows); ++row) {
          evaluator.store_result(form_.result_index(batch_, rows[row], column), tile.at(row, vector));
        }
      });
      return;
    }
    tile.store(spill);
    writer_.each(std::ssize(rows), [&](const Dim& row) {
      const Index index = row_index(first_row + row);
      each_column_vector([&](int vector, const Dim& column, kernel::Evaluator& evaluator) {
        const Val sum = builder_.load(
            vector_,
            writer_.address(spill, row * packed_.step_bytes + vector * packed_.step_bytes / vectors));
        evaluator.store_result(form_.result_index(batch_, index, column), sum);
      });
    });
  }

  Context& context_;
  const Group& group_;
  const ProductForm& form_;
  Config config_;
  kernel::Type vector_;
  int64_t element_bytes_;
  Dim rows_;
  RowTiles tiles_;
  Packed packed_;
  Writer writer_;
  kernel::Builder& builder_;

  Index batch_;
  Share my_tiles_;
  Val zeros_;
  Val partial_sums_;
};

// Whether one register and constant offsets reach all the rows of a tile.
bool has_even_rows(const ProductForm& form) {
  if (form.has_padding()) return false;
  Index index(form.right.batch.size());
  const Dim row = Dim::index("row", product(form.rows));
  for (Dim& position : delinearize(row, form.rows)) index.push_back(std::move(position));
  for (size_t axis = 0; axis < form.window.size(); ++axis)
    index[index.size() - form.window.size() + axis] *= form.window[axis].stride;
  index.emplace_back(0);
  const Dim position = recombine(form.left.position(index) - form.left.offset);
  return position == 0 || (position.terms().size() == 1 && position == row * position.terms()[0].coefficient);
}

Config blocked(const Context& context, const ProductForm& form, TileShape tile) {
  constexpr double kTaskSteps = 2048;  // of a tile: long enough to hide the cost of handing a task out
  constexpr double kFewestTasks = 16;
  const Estimate& size = context.smallest();
  const CpuTarget& target = context.target();
  const auto l2_bytes = static_cast<double>(target.l2_bytes);
  const double step_bytes = tile.vectors * target.vector_bytes;
  const double taps = size(product(form.right.taps));
  const double depth = size(form.right.depth);
  const double panels =
      size(ceil_div(form.right.columns, int64_t{tile.vectors} * context.vector_of(form.right.dtype).lanes));

  Config config{.tile = tile};
  const double deepest = std::max(std::floor(l2_bytes / 8 / step_bytes / taps / 16), 1.0) * 16;
  const double blocks = std::ceil(depth / deepest);
  config.block_depth = static_cast<int64_t>(!form.right.depth.is_constant() ? deepest
                                            : blocks == 1 ? depth
                                                          : std::ceil(depth / blocks / 16) * 16);

  // Weights that stay in the cache cost nothing to read again. Others are read once for as many rows as stay
  // in it.
  const double weight_bytes = taps * depth * panels * step_bytes;
  const double row_bytes =
      depth * static_cast<double>(dtype_bytes(form.right.dtype)) * std::min(taps, 4.0) + step_bytes;
  const double fewest_tiles = std::ceil(48.0 / tile.rows);
  const double all_tiles = std::ceil(size(product(form.rows)) / tile.rows);
  const double for_balance = std::ceil(all_tiles * panels * size(product(form.right.batch)) / kFewestTasks);
  double tiles = weight_bytes <= l2_bytes / 4 ? 0 : std::floor(l2_bytes / 2 / row_bytes / tile.rows);
  tiles =
      std::max({std::min(tiles, for_balance), fewest_tiles, std::ceil(kTaskSteps / (taps * depth * panels))});
  // A few rows more are not worth a second pass over the weights.
  if (all_tiles < tiles * 1.5) tiles = std::max(tiles, all_tiles);
  config.task_tiles = static_cast<int64_t>(tiles);
  config.task_panels =
      static_cast<int64_t>(std::ceil(kTaskSteps / (taps * depth * std::min(tiles, all_tiles))));
  return config;
}

double cycles(const Context& context, const ProductForm& form, const Config& config, const Estimate& size) {
  const TileShape tile = config.tile;
  const double rows = size(product(form.rows));
  const double taps = size(product(form.right.taps));
  const double steps = taps * size(form.right.depth);
  const double panels =
      size(product(form.right.batch)) *
      size(ceil_div(form.right.columns, int64_t{tile.vectors} * context.vector_of(form.right.dtype).lanes));
  const double per_row = 2.0 * tile.vectors + taps * (form.has_padding() ? 3 : 0.5);
  const double arithmetic = panels * (steps * step_cycles(context.target(), tile, rows) + rows * per_row);
  return overlapped(arithmetic, streaming_cycles(context.target(), panels * steps * tile.vectors *
                                                                       context.target().vector_bytes));
}

}  // namespace

Dim product_flops(graph::Value product) {
  const Shape& right = product.operand(1).shape();
  const Dim depth = product.as<graph::MatMul>() != nullptr ? right[right.size() - 2]
                                                           : castiron::product(std::span(right).subspan(1));
  return 2 * castiron::product(product.shape()) * depth;
}

std::vector<Candidate> product_candidates(Context& context, const Group& group) {
  const auto form = std::make_shared<const ProductForm>(product_form(group));
  // Each uneven row takes a general register of its own.
  const int max_rows = has_even_rows(*form) ? 12 : 8;
  std::vector<Candidate> candidates;
  for (const TileShape tile : tile_shapes(context.target(), context.vector_of(form->right.dtype).lanes,
                                          form->right.columns, max_rows)) {
    const Config config = blocked(context, *form, tile);
    candidates.push_back(
        {describe(group, config),
         [&context, form, config](const Estimate& size) { return cycles(context, *form, config, size); },
         [&context, &group, form, config] {
           context.add(ProductKernel(context, group, *form, config).write(), product_flops(group.anchor));
         }});
  }
  return candidates;
}

}  // namespace castiron::cpu
