#include "runtime/plan.h"

#include <algorithm>
#include <utility>

#include "format/validate.h"

namespace castiron::runtime {
namespace {

int64_t element_bytes(const format::TensorSpec* spec) {
  return dtype_bytes(static_cast<DType>(spec->dtype()));
}

class Planner {
 public:
  Planner(const format::EngineReader& reader, const format::Variant& variant, const format::Program& program,
          std::span<const Shape> input_shapes)
      : reader_(reader),
        variant_(variant),
        program_(program),
        input_shapes_(input_shapes),
        registers_(program, input_shapes) {}

  Plan make() && {
    if (program_.registers() == 0) return {};
    for (const format::Instruction* instruction : *program_.setup()) registers_.execute(*instruction);
    plan_.arena_bytes = size(program_.arena_bytes());
    if (&program_ == variant_.run()) plan_outputs();
    for (const format::Instruction* instruction : *program_.body()) {
      if (const format::Launch* launch = instruction->operation_as_Launch()) {
        plan_launch(*launch);
      } else {
        registers_.execute(*instruction);
      }
    }
    return std::move(plan_);
  }

 private:
  int64_t size(uint32_t index) const {
    const int64_t value = registers_[index];
    if (value < 0) throw reader_.damaged(text("its program computes a size of {}", value));
    return value;
  }

  void plan_outputs() {
    for (uint32_t i = 0; i < program_.outputs()->size(); ++i) {
      Shape shape;
      for (const uint32_t axis : *program_.outputs()->Get(i)->axes()) shape.push_back(size(axis));
      const int64_t bytes = tensor_bytes(shape, element_bytes(reader_.metadata().outputs()->Get(i)));
      plan_.outputs.push_back({std::move(shape), bytes});
    }
  }

  void plan_launch(const format::Launch& launch) {
    PlannedLaunch planned = {
        .source = &launch, .tasks = size(launch.tasks()), .flops = registers_[launch.flops()]};
    if (planned.tasks == 0) return;
    for (const uint32_t buffer : *launch.buffers()) planned.buffers.push_back(place(buffer));
    for (const uint32_t scalar : *launch.scalars()) planned.scalars.push_back(registers_[scalar]);
    if (launch.prefetch() >= 0) planned.prefetch = place(launch.prefetch());
    plan_.scratch_bytes = std::max(plan_.scratch_bytes, size(launch.scratch_bytes()));
    plan_.launches.push_back(std::move(planned));
  }

  Place place(uint32_t index) const {
    const format::Buffer& buffer = *program_.buffers()->Get(index);
    const Place result = {buffer.space(), buffer.index(), size(buffer.offset()), size(buffer.size())};
    const uint64_t limit = space_bytes(buffer);
    if (result.size == 0 || format::fits_within(result.offset, result.size, limit)) return result;
    throw reader_.damaged(text("its program puts {} bytes at offset {} of {} memory, which has {}",
                               result.size, result.offset, format::EnumNameSpace(buffer.space()), limit));
  }

  uint64_t space_bytes(const format::Buffer& buffer) const {
    const format::Engine& engine = reader_.metadata();
    const uint32_t index = buffer.index();
    using enum format::Space;
    switch (buffer.space()) {
      case Input: return tensor_bytes(input_shapes_[index], element_bytes(engine.inputs()->Get(index)));
      case Output: return plan_.outputs[index].bytes;
      case Arena: return plan_.arena_bytes;
      case Weight: return engine.weights()->Get(index)->data()->size();
      case Packed: return variant_.packed_bytes();
      case Pool: break;
    }
    return 0;
  }

  const format::EngineReader& reader_;
  const format::Variant& variant_;
  const format::Program& program_;
  std::span<const Shape> input_shapes_;
  Registers registers_;
  Plan plan_;
};

}  // namespace

Plan make_plan(const format::EngineReader& reader, const format::Variant& variant,
               const format::Program& program, std::span<const Shape> input_shapes) {
  return Planner(reader, variant, program, input_shapes).make();
}

}  // namespace castiron::runtime
