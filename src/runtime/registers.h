// The instructions of a program that compute and check sizes.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/engine_generated.h"

namespace castiron::runtime {

using Shape = std::vector<int64_t>;

// A result that overflows, and all that follow from it, are an Error only when they are used: they may belong
// to code that is never reached.
class Registers {
 public:
  explicit Registers(const format::Program& program);

  // Runs the program's setup. `input_shapes` must last until the next call.
  void set_up(std::span<const Shape> input_shapes);
  std::span<const Shape> input_shapes() const { return input_shapes_; }

  int64_t operator[](uint32_t index) const {
    if (!values_[index]) [[unlikely]] {
      throw_overflow();
    }
    return *values_[index];
  }
  // Empty if it overflowed.
  std::optional<int64_t> peek(uint32_t index) const { return values_[index]; }
  // Whether the body writes it.
  bool varies(uint32_t index) const { return varying_[index]; }

  void set(uint32_t index, int64_t value) { values_[index] = value; }
  void bind(const format::BindAxis& bind) { set(bind.result(), input_shapes_[bind.input()][bind.axis()]); }
  void compute(const format::Compute& compute);
  // For a check in the body.
  void enforce(const format::Check& check) const;

  [[noreturn]] static void throw_overflow();

 private:
  [[noreturn]] void refuse(const format::Check& check, std::string hint) const;
  std::string shapes_text() const;

  const format::Program& program_;
  std::vector<std::optional<int64_t>> values_;
  std::vector<bool> varying_;
  std::span<const Shape> input_shapes_;
};

// The size of a dense tensor; empty if it overflows.
std::optional<int64_t> try_tensor_bytes(std::span<const int64_t> shape, int64_t element_bytes);
// The same, but overflow is an Error.
int64_t tensor_bytes(std::span<const int64_t> shape, int64_t element_bytes);

// "layer 'conv1': " and the message, or the message alone if there is no layer.
std::string in_layer(const flatbuffers::String* layer, std::string_view message);

}  // namespace castiron::runtime
