#include "runtime/registers.h"

#include <algorithm>

#include "support/error.h"

namespace castiron::runtime {
namespace {

[[noreturn]] void throw_overflow() {
  throw Error(ErrorKind::InvalidInput,
              "the inputs are too large: a size that follows from them overflows 64 bits",
              "check the inputs' shapes");
}

int64_t multiply(int64_t left, int64_t right) {
  int64_t product = 0;
  if (__builtin_mul_overflow(left, right, &product)) throw_overflow();
  return product;
}

int64_t floor_divide(int64_t left, int64_t right) {
  if (right == 0 || right == -1) return multiply(left, right);
  return left / right - (left % right != 0 && (left < 0) != (right < 0) ? 1 : 0);
}

int64_t floor_modulo(int64_t left, int64_t right) {
  if (right == 0 || right == -1) return 0;
  const int64_t rest = left % right;
  return rest != 0 && (rest < 0) != (right < 0) ? rest + right : rest;
}

int64_t compute(format::Arithmetic operation, int64_t left, int64_t right) {
  using enum format::Arithmetic;
  switch (operation) {
    case Add:
      if (__builtin_add_overflow(left, right, &left)) throw_overflow();
      return left;
    case Mul: return multiply(left, right);
    case FloorDiv: return floor_divide(left, right);
    case Mod: return floor_modulo(left, right);
    case Min: return std::min(left, right);
    case Max: return std::max(left, right);
  }
  throw InternalError("an arithmetic operation is unknown");
}

}  // namespace

Registers::Registers(const format::Program& program, std::span<const Shape> input_shapes)
    : values_(program.registers()), input_shapes_(input_shapes) {
  std::copy(program.constants()->begin(), program.constants()->end(), values_.begin());
}

void Registers::execute(const format::Instruction& instruction) {
  if (const format::Compute* step = instruction.operation_as_Compute()) {
    values_[step->result()] = compute(step->operation(), values_[step->left()], values_[step->right()]);
  } else if (const format::BindAxis* bind = instruction.operation_as_BindAxis()) {
    values_[bind->result()] = input_shapes_[bind->input()][bind->axis()];
  } else if (const format::Check* check = instruction.operation_as_Check()) {
    enforce(*check);
  }
}

void Registers::enforce(const format::Check& check) const {
  if (values_[check.condition()] >= 0) return;
  std::string message;
  for (uint32_t i = 0; i < check.pieces()->size(); ++i) {
    message += printable(check.pieces()->Get(i)->string_view());
    if (i < check.values()->size()) message += std::to_string(values_[check.values()->Get(i)]);
  }
  std::vector<std::string> shapes;
  for (const Shape& shape : input_shapes_) shapes.push_back(list_text(shape));
  throw Error(ErrorKind::InvalidInput, in_layer(check.layer(), message),
              text("the model cannot take {} {}; give it other sizes",
                   shapes.size() == 1 ? "an input of shape" : "inputs of shapes", join(shapes)));
}

int64_t tensor_bytes(std::span<const int64_t> shape, int64_t element_bytes) {
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  int64_t bytes = element_bytes;
  for (const int64_t size : shape) bytes = multiply(bytes, size);
  return bytes;
}

std::string in_layer(const flatbuffers::String* layer, std::string_view message) {
  if (layer == nullptr || layer->size() == 0) return std::string(message);
  return text("layer {}: {}", in_quotes(layer->string_view()), message);
}

}  // namespace castiron::runtime
