#include "compiler/plan/variant.h"

#include "compiler/plan/arena.h"
#include "compiler/plan/registers.h"
#include "format/kernel_abi.h"
#include "support/align.h"

namespace castiron::plan {
namespace {

using format::Space;
using fusion::BufferId;
using fusion::Storage;
using kernel::Step;

// One of the two programs, while it is being written.
struct Draft {
  explicit Draft(format::ProgramT& target) : program(target), registers(target) {}

  format::ProgramT& program;
  Registers registers;
  std::map<BufferId, Register> arena_offsets;
  std::map<BufferId, uint32_t> buffer_indices;
};

class Planner {
 public:
  Planner(const kernel::Schedule& schedule, const kernel::Estimate& size, WeightTable& weights)
      : schedule_(schedule), size_(size), weights_(weights), result_{std::make_unique<format::VariantT>()} {}

  PlannedVariant plan(const graph::Graph& graph) {
    format::VariantT& variant = *result_.variant;
    variant.load = std::make_unique<format::ProgramT>();
    variant.run = std::make_unique<format::ProgramT>();
    place_packed();

    Draft run(*variant.run);
    write_signature(run, graph);
    write_steps(run, schedule_.run);
    Draft load(*variant.load);
    write_steps(load, schedule_.load);
    return std::move(result_);
  }

 private:
  const fusion::Buffer& buffer(BufferId id) const { return schedule_.buffers[id]; }

  // What runs read, in the order in which they read it.
  void place_packed() {
    format::VariantT& variant = *result_.variant;
    std::map<uint32_t, uint64_t> copied;
    for (const Step& step : schedule_.run) {
      for (const BufferId id : step.buffers) {
        const Storage storage = buffer(id).storage;
        if ((storage != Storage::Constant && storage != Storage::Derived) || packed_offsets_.contains(id))
          continue;
        if (storage == Storage::Constant) {
          const auto [copy, is_new] =
              copied.try_emplace(weights_.index_of(buffer(id).constant), variant.packed_bytes);
          if (!is_new) {
            packed_offsets_[id] = copy->second;
            continue;
          }
          variant.copies.emplace_back(copy->first, copy->second);
        }
        packed_offsets_[id] = variant.packed_bytes;
        variant.packed_bytes += align_up(buffer(id).bytes.value(), format::kBufferAlignment);
      }
    }
  }

  static void write_signature(Draft& draft, const graph::Graph& graph) {
    for (uint32_t input = 0; input < graph.inputs.size(); ++input) {
      const Shape& shape = graph.inputs[input].value.shape();
      for (uint32_t axis = 0; axis < shape.size(); ++axis) {
        if (const Atom* symbol = shape[axis].as_atom()) draft.registers.bind(symbol->name, input, axis);
      }
    }
    // Checks come before all other sizes, which may make no sense unless they hold.
    for (const graph::Check& check : graph.checks) {
      format::CheckT instruction;
      instruction.condition = draft.registers.of(check.condition);
      instruction.layer = check.layer;
      instruction.pieces = check.pieces;
      for (const Dim& value : check.values) instruction.values.push_back(draft.registers.of(value));
      append(draft.program.setup, std::move(instruction));
    }
    for (const graph::GraphOutput& output : graph.outputs) {
      auto& shape = draft.program.outputs.emplace_back(std::make_unique<format::OutputShapeT>());
      for (const Dim& size : output.value.shape()) shape->axes.push_back(draft.registers.of(size));
    }
  }

  void place_arena(Draft& draft, const std::vector<Step>& steps) const {
    const auto in_arena = [&](BufferId id) {
      return buffer(id).storage == Storage::Temporary ||
             (buffer(id).storage == Storage::Derived && !packed_offsets_.contains(id));
    };
    Dim end = 0;
    for (const Slot& slot : plan_arena(steps, schedule_.buffers, in_arena, size_)) {
      Dim longest = 0;
      for (const BufferId id : slot) {
        draft.arena_offsets[id] = draft.registers.of(end);
        longest = max(longest, buffer(id).bytes);
      }
      end += ceil_div(longest, format::kBufferAlignment) * format::kBufferAlignment;
    }
    draft.program.arena_bytes = draft.registers.of(end);
  }

  uint32_t buffer_index(Draft& draft, BufferId id) {
    const auto [index, is_new] =
        draft.buffer_indices.try_emplace(id, static_cast<uint32_t>(draft.program.buffers.size()));
    if (!is_new) return index->second;

    format::BufferT& entry = *draft.program.buffers.emplace_back(std::make_unique<format::BufferT>());
    entry.size = draft.registers.of(buffer(id).bytes);
    entry.offset = draft.registers.of(0);
    if (draft.arena_offsets.contains(id)) {
      entry.space = Space::Arena;
      entry.offset = draft.arena_offsets.at(id);
    } else if (buffer(id).storage == Storage::Constant && &draft.program == result_.variant->load.get()) {
      entry.space = Space::Weight;
      entry.index = weights_.index_of(buffer(id).constant);
    } else if (packed_offsets_.contains(id)) {
      entry.space = Space::Packed;
      entry.offset = draft.registers.of(static_cast<int64_t>(packed_offsets_.at(id)));
    } else {
      entry.space = buffer(id).storage == Storage::Input ? Space::Input : Space::Output;
      entry.index = buffer(id).position;
    }
    return index->second;
  }

  uint32_t kernel_index(const Step& step) {
    const auto [index, is_new] =
        kernel_indices_.try_emplace({step.description, kernel::fingerprint(*step.function)},
                                    static_cast<uint32_t>(result_.functions.size()));
    if (is_new) {
      result_.functions.push_back(step.function);
      result_.variant->kernels.emplace_back(std::make_unique<format::KernelT>())->description =
          step.description;
    }
    return index->second;
  }

  void write_steps(Draft& draft, const std::vector<Step>& steps) {
    place_arena(draft, steps);
    for (size_t position = 0; position < steps.size(); ++position) {
      const Step& step = steps[position];
      format::LaunchT launch;
      launch.kernel = kernel_index(step);
      for (const BufferId id : step.buffers) launch.buffers.push_back(buffer_index(draft, id));
      for (const Dim& scalar : step.scalars) launch.scalars.push_back(draft.registers.of(scalar));
      launch.tasks = draft.registers.of(step.tasks);
      launch.scratch_bytes = draft.registers.of(step.scratch_bytes);
      launch.layers = step.layers;
      launch.flops = draft.registers.of(step.flops);
      launch.faults = step.faults;
      if (const BufferId next = next_weights(steps, position); next >= 0) {
        launch.prefetch = static_cast<int32_t>(buffer_index(draft, next));
      }
      append(draft.program.body, std::move(launch));
    }
  }

  BufferId next_weights(const std::vector<Step>& steps, size_t position) const {
    constexpr size_t kLookahead = 2;
    for (size_t next = position + 1; next < steps.size() && next <= position + kLookahead; ++next) {
      if (packed_offsets_.contains(steps[next].weights)) return steps[next].weights;
    }
    return -1;
  }

  const kernel::Schedule& schedule_;
  const kernel::Estimate& size_;
  WeightTable& weights_;
  PlannedVariant result_;
  std::map<BufferId, uint64_t> packed_offsets_;
  std::map<std::pair<std::string, std::string>, uint32_t> kernel_indices_;
};

}  // namespace

PlannedVariant plan_variant(const graph::Graph& graph, const kernel::Schedule& schedule,
                            const kernel::Estimate& size, WeightTable& weights) {
  return Planner(schedule, size, weights).plan(graph);
}

}  // namespace castiron::plan
