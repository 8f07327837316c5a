// Engines written by hand, whose kernels are functions of the test program.
#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <string>
#include <vector>

#include "castiron/runtime.hpp"
#include "format/container.h"
#include "format/kernel_abi.h"

namespace castiron::handmade {

using Call = format::KernelCall;
using Register = uint32_t;

template <typename T = float>
T* buffer(const Call* call, int slot) {
  return static_cast<T*>(call->buffers[slot]);
}

inline std::span<const std::byte> bytes_of(std::string_view file) { return std::as_bytes(std::span(file)); }

class ProgramWriter {
 public:
  ProgramWriter(format::ProgramT& program, std::vector<format::KernelFunction>& kernels);

  Register constant(int64_t value);
  Register axis(uint32_t input, uint32_t axis);
  Register compute(format::Arithmetic operation, Register left, Register right);
  Register times(Register left, int64_t right) {
    return compute(format::Arithmetic::Mul, left, constant(right));
  }
  void check(format::CheckT check);
  uint32_t buffer(format::Space space, uint32_t index, Register size, int64_t offset = 0);
  format::LaunchT& launch(format::KernelFunction kernel, std::vector<uint32_t> buffers, Register tasks);
  void output(std::vector<Register> axes, bool late = false);
  void arena(Register bytes) { program_.arena_bytes = bytes; }

  // For the body.
  Register variable() { return program_.registers++; }
  uint32_t position() const { return program_.body.size(); }
  template <typename Operation>
  Operation& then(Operation operation) {
    return append(program_.body, std::move(operation));
  }
  // The int64 at the start of an input.
  Register read_input(uint32_t input);
  // `left` times `factor`, computed by the body.
  Register scaled(Register left, int64_t factor);
  uint32_t block(Register size) { return buffer(format::Space::Pool, program_.pool_blocks++, size); }

 private:
  template <typename Operation>
  static Operation& append(std::vector<std::unique_ptr<format::InstructionT>>& list, Operation operation) {
    format::OperationUnion& stored = list.emplace_back(std::make_unique<format::InstructionT>())->operation;
    stored.Set(std::move(operation));
    return *static_cast<Operation*>(stored.value);
  }

  format::ProgramT& program_;
  std::vector<format::KernelFunction>& kernels_;
};

// Starts with one variant, "baseline", that runs anywhere and does nothing.
class Handmade {
 public:
  Handmade();

  // An axis is a number, or the name of a free one.
  format::TensorSpecT& input(const std::string& name, const std::vector<std::string>& shape,
                             DType dtype = DType::Float32);
  format::TensorSpecT& output(const std::string& name, const std::vector<std::string>& shape,
                              DType dtype = DType::Float32);
  uint32_t weight(const std::vector<float>& values);

  format::EngineT& metadata() { return engine_; }
  format::VariantT& variant() { return *engine_.variants.front(); }
  // A copy of the first variant as it is now.
  format::VariantT& add_variant(const std::string& name, int priority, std::vector<std::string> features);
  ProgramWriter load() { return {*variant().load, kernels_}; }
  ProgramWriter run() { return {*variant().run, kernels_}; }

  // The contents of the engine's file.
  std::string file() const;
  runtime::Engine engine() const { return runtime::Engine::copy_memory(bytes_of(file())); }
  runtime::Runner runner(int64_t threads = 1) const { return engine().runner({.threads = threads}); }

 private:
  format::EngineT engine_;
  std::vector<format::KernelFunction> kernels_;
  std::vector<std::vector<float>> weights_;
};

// y[batch, 3] = x[batch, 3] * [2, 4, 6] + [10, 20, 30], in two launches with an arena between them.
// The load program packs the factors by doubling them, and copies the offsets.
Handmade affine();
// How often affine()'s load program has run.
int affine_loads();
std::vector<float> run_affine(runtime::Runner& runner, const std::vector<float>& x);

// y = [0, 1, ..., n - 1] for an int64 scalar n, made by a loop that appends to a block. Layer "range" refuses
// a negative n.
Handmade counting();

// what() of the runtime::Error that `action` throws, whose status must be `status`.
std::string failure(castiron_status status, const std::function<void()>& action);

}  // namespace castiron::handmade
