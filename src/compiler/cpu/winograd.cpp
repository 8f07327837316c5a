#include "compiler/cpu/winograd.h"

#include <algorithm>
#include <cmath>

#include "compiler/cpu/pack.h"
#include "compiler/cpu/product.h"
#include "compiler/cpu/row_tiles.h"
#include "compiler/cpu/tile.h"
#include "compiler/cpu/winograd_patches.h"
#include "support/text.h"

namespace castiron::cpu {
namespace {

using fusion::Group;

// Keeps the points, which are accessed together, from falling into the same cache sets.
constexpr int64_t kPointGap = 64;

struct Config {
  std::vector<WinogradAxis> axes;
  TileShape tile;
  int64_t task_tiles = 1;
  // With too few patches to go round, a launch of its own transforms them and tasks divide the output
  // channels.
  bool split = false;
};

std::string patch_text(const Config& config) {
  std::vector<std::string> sizes;
  for (const WinogradAxis& axis : config.axes) sizes.push_back(std::to_string(axis.outputs()));
  return text("winograd {}", join(sizes, "x"));
}

std::string describe(const Config& config) {
  return text("{} tile={}x{} task={}{}", patch_text(config), config.tile.rows, config.tile.vectors,
              config.task_tiles, config.split ? " split" : "");
}

class WinogradKernels {
 public:
  WinogradKernels(Context& context, const Group& group, const Config& config)
      : context_(context),
        group_(group),
        config_(config),
        vector_(context.vector_of(group.anchor.dtype())),
        patches_(group, config.axes, vector_),
        tiles_(patches_.count(), config.tile.rows),
        channels_(group.anchor.operand(0).dim(1).value()),
        row_bytes_(ceil_div(channels_, vector_.lanes).value() * context.target().vector_bytes) {}

  void emit() {
    const TapTransform transform{patch_text(config_), patches_.points(), [&](std::vector<Val> filter) {
                                   return transform_block(config_.axes, &WinogradAxis::transform_filter,
                                                          &WinogradAxis::taps, std::move(filter));
                                 }};
    packed_ = pack(context_, convolution_weights(group_), config_.tile.vectors, channels_, transform);
    if (config_.split) {
      transformed_ = context_.temporary(patches_.points() * point_bytes(patches_.count()));
      context_.add(write_input_launch());
    }
    context_.add(write_main_launch(), product_flops(group_.anchor));
  }

 private:
  Dim point_bytes(const Dim& rows) const { return rows * row_bytes_ + kPointGap; }

  Val zeros(Writer& writer) const {
    return filled_scratch(writer, writer.builder().real({vector_.element}, 0), vector_.lanes, channels_);
  }

  kernel::Step write_input_launch() const {
    constexpr int64_t kTaskBytes = int64_t{64} << 10;
    Writer writer(transformed_);
    const Dim parts = ceil_div(patches_.count(), ceil_div(kTaskBytes, patches_.points() * row_bytes_));
    const Share mine = share(writer, writer.task(parts), parts, patches_.count());
    const Val outside = zeros(writer);
    writer.each(mine.begin, mine.end, [&](const Dim& patch) {
      const PointMemory target{writer.address(writer.memory(transformed_), patch * row_bytes_),
                               point_bytes(patches_.count())};
      patches_.write_input(writer, patch, target, outside);
    });
    return writer.finish(patch_text(config_) + " input");
  }

  kernel::Step write_main_launch() const {
    Writer writer(group_.output.buffer);
    const Dim row_parts = ceil_div(tiles_.count(), config_.task_tiles);
    const Dim panel_parts = config_.split ? packed_.panels : 1;
    const std::vector<Dim> task = task_index(writer, {row_parts, panel_parts});
    const Share tiles = share(writer, task[0], row_parts, tiles_.count());
    const Share panels = share(writer, task[1], panel_parts, packed_.panels);
    const Share rows{writer.let(tiles_.first_row(tiles.begin), patches_.count()),
                     writer.let(tiles_.first_row(tiles.end), patches_.count() + 1)};
    const int64_t most_rows =
        std::min(config_.task_tiles * tiles_.tallest(), value_range(patches_.count()).high);

    PointMemory inputs;
    if (config_.split) {
      inputs = {writer.address(writer.memory(transformed_), rows.begin * row_bytes_),
                point_bytes(patches_.count())};
    } else {
      inputs = {writer.scratch(patches_.points() * point_bytes(most_rows)), point_bytes(most_rows)};
      const Val outside = zeros(writer);
      writer.each(rows.begin, rows.end, [&](const Dim& patch) {
        const PointMemory target{writer.address(inputs.first, (patch - rows.begin) * row_bytes_),
                                 inputs.point_bytes};
        patches_.write_input(writer, patch, target, outside);
      });
    }

    const int64_t product_bytes = most_rows * packed_.step_bytes + kPointGap;
    const PointMemory products{writer.scratch(patches_.points() * product_bytes), product_bytes};
    const Val spill = has_short_epilogue(context_, group_, group_.anchor.dim(1))
                          ? Val{}
                          : writer.scratch(patches_.outputs() * context_.target().vector_bytes);
    const Val weights = writer.memory(packed_.buffer);
    const Val after_task = next_weights(
        writer, writer.address(weights, mod(panels.end, packed_.panels) * packed_.panel_bytes()));

    writer.each(panels.begin, panels.end, [&](const Dim& number) {
      const Dim panel = writer.let(number, packed_.panels);
      writer.each(patches_.points(), [&](const Dim& point) {
        const Val right = writer.address(weights, panel * packed_.panel_bytes() + point * packed_.tap_bytes);
        const Val has_more =
            writer.is_less(panel + 1, panels.end) | writer.is_less(point + 1, patches_.points());
        write_products(writer, tiles, rows.begin, writer.address(inputs.first, point * inputs.point_bytes),
                       right, select(has_more, writer.address(right, packed_.tap_bytes), after_task),
                       writer.address(products.first, point * products.point_bytes));
      });
      writer.each(rows.begin, rows.end, [&](const Dim& patch) {
        const PointMemory source{writer.address(products.first, (patch - rows.begin) * packed_.step_bytes),
                                 products.point_bytes};
        patches_.write_output(writer, patch, panel * config_.tile.vectors * vector_.lanes,
                              config_.tile.vectors, source, spill);
      });
    });

    kernel::Step step = writer.finish(describe(config_));
    step.weights = packed_.buffer;
    return step;
  }

  // One point's matrix product, for the task's patches and one panel.
  void write_products(Writer& writer, const Share& tiles, const Dim& first_patch, Val left, Val right,
                      Val next, Val target) const {
    const double likely_tiles =
        context_.smallest()(floor_div(tiles_.count(), ceil_div(tiles_.count(), config_.task_tiles)));
    const Prefetcher prefetcher =
        Prefetcher::for_weights(writer, next, packed_.step_bytes, tiles.end - tiles.begin, likely_tiles);
    tiles_.each(writer, tiles, [&](const Dim&, const Dim& first_row, int height) {
      Tile tile(writer, vector_, {height, config_.tile.vectors});
      std::vector<Val> rows;
      for (int row = 0; row < height; ++row)
        rows.push_back(writer.address(left, (first_row - first_patch + row) * row_bytes_));
      tile.sweep(rows, dtype_bytes(vector_.element), right, channels_, {&prefetcher, 1});
      tile.store(writer.address(target, (first_row - first_patch) * packed_.step_bytes));
    });
  }

  Context& context_;
  const Group& group_;
  const Config& config_;
  kernel::Type vector_;
  Patches patches_;
  RowTiles tiles_;
  int64_t channels_;
  int64_t row_bytes_;
  Packed packed_;
  fusion::BufferId transformed_ = -1;
};

// The sizes that the heuristics and the cost model work from.
struct Problem {
  Problem(const Context& context, const Group& group, const Config& config, const Estimate& size) {
    const kernel::Type vector = context.vector_of(group.anchor.dtype());
    const Patches geometry(group, config.axes, vector);
    patches = size(geometry.count());
    points = static_cast<double>(geometry.points());
    channels = size(group.anchor.operand(0).dim(1));
    input_vectors = std::ceil(channels / vector.lanes);
    output_vectors = size(ceil_div(group.anchor.dim(1), int64_t{config.tile.vectors} * vector.lanes)) *
                     config.tile.vectors;
    weight_bytes = points * channels * output_vectors * context.target().vector_bytes;
  }

  double patches;
  double points;
  double channels;
  double input_vectors;
  double output_vectors;
  double weight_bytes;
};

void choose_tasks(const Context& context, const Group& group, Config& config) {
  const Problem problem(context, group, config, context.smallest());
  const auto l2_bytes = static_cast<double>(context.target().l2_bytes);
  const double tile_bytes = problem.points * (problem.input_vectors + config.tile.vectors) *
                            context.target().vector_bytes * config.tile.rows;
  const double all_tiles = std::ceil(problem.patches / config.tile.rows);
  // Every task reads all the weights of its panels, so it takes enough patches to hide their way from memory.
  const double fewest = std::ceil(18.0 / config.tile.rows);
  double tiles = problem.weight_bytes < l2_bytes * 0.6
                     ? std::ceil(12.0 / config.tile.rows)
                     : std::max(fewest, std::floor(l2_bytes * 0.6 / tile_bytes));
  if (all_tiles < tiles * 1.5) tiles = std::max(tiles, all_tiles);
  config.task_tiles = static_cast<int64_t>(tiles);
  config.split = std::ceil(all_tiles / tiles) < 4 && problem.output_vectors > config.tile.vectors;
}

double cycles(const Context& context, const Group& group, const Config& config, const Estimate& size) {
  const Problem problem(context, group, config, size);
  const double panels = problem.output_vectors / config.tile.vectors;
  const double products = panels * problem.points *
                          (problem.channels * step_cycles(context.target(), config.tile, problem.patches) +
                           problem.patches * 2 * config.tile.vectors);
  const double transforms =
      problem.patches * problem.points * (5 * problem.input_vectors + 4 * problem.output_vectors);
  return overlapped(products, streaming_cycles(context.target(), problem.weight_bytes)) + transforms;
}

bool suits(graph::Value conv) {
  const graph::Conv& op = *conv.as<graph::Conv>();
  const auto is_short = [](const graph::WindowAxis& axis) {
    return axis.stride == 1 && axis.size <= 5 && (axis.dilation == 1 || axis.size == 1);
  };
  return conv.dtype() == DType::Float32 && op.groups == 1 && !fusion::is_thin_convolution(conv) &&
         op.window.size() <= 2 && std::ranges::all_of(op.window, is_short) &&
         std::ranges::any_of(op.window, [](const graph::WindowAxis& axis) { return axis.size > 1; });
}

// Every combination of the point counts that each axis allows.
std::vector<std::vector<WinogradAxis>> axis_choices(const graph::Window& window) {
  std::vector<std::vector<WinogradAxis>> choices(1);
  for (const graph::WindowAxis& axis : window) {
    std::vector<std::vector<WinogradAxis>> longer;
    for (const int points : {1, 4, 6}) {
      if (axis.size == 1 ? points != 1 : points <= axis.size) continue;
      for (std::vector<WinogradAxis> choice : choices) {
        choice.emplace_back(axis.size, points);
        longer.push_back(std::move(choice));
      }
    }
    choices = std::move(longer);
  }
  return choices;
}

}  // namespace

std::vector<Candidate> winograd_candidates(Context& context, const Group& group) {
  std::vector<Candidate> candidates;
  if (!suits(group.anchor)) return candidates;
  const int lanes = context.vector_of(group.anchor.dtype()).lanes;
  for (const std::vector<WinogradAxis>& axes : axis_choices(group.anchor.as<graph::Conv>()->window)) {
    for (const TileShape tile : tile_shapes(context.target(), lanes, group.anchor.dim(1), 14)) {
      Config config{.axes = axes, .tile = tile};
      choose_tasks(context, group, config);
      candidates.push_back(
          {describe(config),
           [&context, &group, config](const Estimate& size) { return cycles(context, group, config, size); },
           [&context, &group, config] { WinogradKernels(context, group, config).emit(); }});
    }
  }
  return candidates;
}

}  // namespace castiron::cpu
