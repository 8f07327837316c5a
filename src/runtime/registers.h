// The instructions of a program that compute and check sizes.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "format/engine_generated.h"

namespace castiron::runtime {

using Shape = std::vector<int64_t>;

class Registers {
 public:
  // `input_shapes` must outlive the registers.
  Registers(const format::Program& program, std::span<const Shape> input_shapes);

  int64_t operator[](uint32_t index) const { return values_[index]; }

  // Executes any instruction but a launch. Inputs that fail a check, or whose sizes overflow, are an Error.
  void execute(const format::Instruction& instruction);

 private:
  void enforce(const format::Check& check) const;

  std::vector<int64_t> values_;
  std::span<const Shape> input_shapes_;
};

// The size of a dense tensor; an Error if it overflows.
int64_t tensor_bytes(std::span<const int64_t> shape, int64_t element_bytes);

// "layer 'conv1': " and the message, or the message alone if there is no layer.
std::string in_layer(const flatbuffers::String* layer, std::string_view message);

}  // namespace castiron::runtime
