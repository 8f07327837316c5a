#include "format/validate.h"

#include <algorithm>
#include <string_view>

#include "support/dtype.h"
#include "support/text.h"

namespace castiron::format {
namespace {

constexpr uint32_t kMaxRegisters = 1U << 26;

struct Flaw {
  std::string description;
};

void require(bool holds, std::string_view otherwise) {
  if (!holds) throw Flaw{std::string(otherwise)};
}

void require_index(std::string_view noun, uint64_t index, uint64_t count) {
  if (index >= count) throw Flaw{text("it refers to {} {}, but has only {}", noun, index, count)};
}

DType known_dtype(uint8_t number) {
  const std::optional<DType> dtype = dtype_from_number(number);
  if (!dtype) throw Flaw{text("element type {} is unknown", number)};
  return *dtype;
}

void check_extent(const Extent& extent, uint64_t data_bytes) {
  require(fits_within(extent.offset(), extent.size(), data_bytes), "an extent leaves the data section");
}

void check_weight(const Weight& weight, uint64_t data_bytes) {
  check_extent(*weight.data(), data_bytes);
  auto bytes = static_cast<uint64_t>(dtype_bytes(known_dtype(weight.dtype())));
  for (const int64_t size : *weight.shape()) {
    require(size >= 0 && !__builtin_mul_overflow(bytes, size, &bytes), "a weight has an impossible shape");
  }
  require(bytes == weight.data()->size(), "a weight's shape does not match its size");
}

void check_spec(const TensorSpec& spec, const Engine& engine) {
  known_dtype(spec.dtype());
  for (const Axis* axis : *spec.shape()) require(axis->size() >= -1, "an axis has a negative size");
  if (spec.default_weight() < 0) return;
  require_index("weight", spec.default_weight(), engine.weights()->size());
  const Weight& weight = *engine.weights()->Get(spec.default_weight());
  const auto& sizes = *weight.shape();
  const auto fits = [](int64_t size, const Axis* axis) { return axis->size() < 0 || axis->size() == size; };
  require(weight.dtype() == spec.dtype() && sizes.size() == spec.shape()->size() &&
              std::equal(sizes.begin(), sizes.end(), spec.shape()->begin(), fits),
          "an input's default does not fit it");
}

class ProgramChecker {
 public:
  ProgramChecker(const Engine& engine, const Variant& variant, const Program& program)
      : engine_(engine), variant_(variant), program_(program), loads_(&program == variant.load()) {}

  void check() const {
    require(program_.registers() <= kMaxRegisters && program_.constants()->size() <= program_.registers(),
            "a program has an impossible number of registers");
    // A load program with nothing to do may have no registers at all.
    if (loads_ && program_.registers() == 0 && program_.buffers()->size() == 0 &&
        program_.setup()->size() == 0 && program_.body()->size() == 0) {
      return;
    }
    check_register(program_.arena_bytes());
    for (const Buffer* buffer : *program_.buffers()) check_buffer(*buffer);
    for (const Instruction* instruction : *program_.setup()) {
      require(instruction->operation_type() != Operation::Launch, "a program's setup launches a kernel");
      check_instruction(*instruction);
    }
    for (const Instruction* instruction : *program_.body()) check_instruction(*instruction);
    if (!loads_) check_outputs();
  }

 private:
  void check_register(uint32_t index) const { require_index("register", index, program_.registers()); }

  void check_registers(const flatbuffers::Vector<uint32_t>& indices) const {
    for (const uint32_t index : indices) check_register(index);
  }

  void check_outputs() const {
    require(program_.outputs()->size() == engine_.outputs()->size(), "a program has the wrong outputs");
    for (uint32_t i = 0; i < program_.outputs()->size(); ++i) {
      const auto& axes = *program_.outputs()->Get(i)->axes();
      require(axes.size() == engine_.outputs()->Get(i)->shape()->size(), "an output has the wrong rank");
      check_registers(axes);
    }
  }

  void check_buffer(const Buffer& buffer) const {
    check_register(buffer.offset());
    check_register(buffer.size());
    switch (buffer.space()) {
      case Space::Input: return require_index("input", buffer.index(), loads_ ? 0 : engine_.inputs()->size());
      case Space::Output:
        return require_index("output", buffer.index(), loads_ ? 0 : engine_.outputs()->size());
      case Space::Weight:
        require(loads_, "a run program reads a plain weight");
        return require_index("weight", buffer.index(), engine_.weights()->size());
      case Space::Pool: return require_index("block", buffer.index(), program_.pool_blocks());
      case Space::Arena:
      case Space::Packed: return;
    }
    throw Flaw{"a buffer is in an unknown memory space"};
  }

  void check_instruction(const Instruction& instruction) const {
    if (const BindAxis* bind = instruction.operation_as_BindAxis()) {
      check_register(bind->result());
      require_index("input", bind->input(), loads_ ? 0 : engine_.inputs()->size());
      require_index("axis", bind->axis(), engine_.inputs()->Get(bind->input())->shape()->size());
    } else if (const Compute* compute = instruction.operation_as_Compute()) {
      for (const uint32_t index : {compute->result(), compute->left(), compute->right()})
        check_register(index);
      require(compute->operation() <= Arithmetic::Max, "an arithmetic operation is unknown");
    } else if (const Check* check = instruction.operation_as_Check()) {
      check_register(check->condition());
      check_registers(*check->values());
    } else if (const Launch* launch = instruction.operation_as_Launch()) {
      check_launch(*launch);
    } else {
      throw Flaw{"an instruction is unknown"};
    }
  }

  void check_launch(const Launch& launch) const {
    require_index("kernel", launch.kernel(), variant_.kernels()->size());
    for (const uint32_t index : *launch.buffers()) require_index("buffer", index, program_.buffers()->size());
    if (launch.prefetch() >= 0) require_index("buffer", launch.prefetch(), program_.buffers()->size());
    check_registers(*launch.scalars());
    for (const uint32_t index : {launch.tasks(), launch.scratch_bytes(), launch.flops()})
      check_register(index);
  }

  const Engine& engine_;
  const Variant& variant_;
  const Program& program_;
  bool loads_;
};

void check_variant(const Variant& variant, const Engine& engine, uint64_t data_bytes) {
  check_extent(*variant.code(), data_bytes);
  for (const Kernel* kernel : *variant.kernels()) {
    require(kernel->entry() < variant.code()->size(), "a kernel starts outside its code");
  }
  for (const WeightCopy* copy : *variant.copies()) {
    require_index("weight", copy->weight(), engine.weights()->size());
    const Extent& data = *engine.weights()->Get(static_cast<uint32_t>(copy->weight()))->data();
    require(fits_within(copy->packed_offset(), data.size(), variant.packed_bytes()),
            "a weight is copied outside packed memory");
  }
  ProgramChecker(engine, variant, *variant.load()).check();
  ProgramChecker(engine, variant, *variant.run()).check();
}

}  // namespace

std::optional<std::string> find_flaw(const Engine& engine, uint64_t data_bytes) {
  try {
    for (const Weight* weight : *engine.weights()) check_weight(*weight, data_bytes);
    for (const TensorSpec* spec : *engine.inputs()) check_spec(*spec, engine);
    for (const TensorSpec* spec : *engine.outputs()) check_spec(*spec, engine);
    require(engine.variants()->size() > 0, "it has no variant");
    for (const Variant* variant : *engine.variants()) check_variant(*variant, engine, data_bytes);
  } catch (const Flaw& flaw) {
    return flaw.description;
  }
  return std::nullopt;
}

}  // namespace castiron::format
