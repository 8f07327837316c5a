#include "compiler/import/onnx/element_types.h"

#include <algorithm>
#include <array>

#include "support/error.h"

namespace castiron::onnx {
namespace {

struct OtherType {
  int64_t number;
  std::string_view name;
  int64_t bits;
};

constexpr std::array<OtherType, 6> kOtherTypes = {{
    {0, "undefined", 0},
    {8, "string", 0},
    {14, "complex64", 64},
    {15, "complex128", 128},
    {27, "float6_e2m3fn", 6},
    {28, "float6_e3m2fn", 6},
}};

const OtherType* other_type(int64_t number) {
  const auto found = std::ranges::find(kOtherTypes, number, &OtherType::number);
  return found != kOtherTypes.end() ? &*found : nullptr;
}

}  // namespace

std::string element_type_name(int64_t number) {
  if (const std::optional<DType> dtype = dtype_from_number(number)) return std::string(dtype_name(*dtype));
  const OtherType* other = other_type(number);
  return other != nullptr ? std::string(other->name) : text("number {}", number);
}

int64_t element_bits(int64_t number) {
  if (const std::optional<DType> dtype = dtype_from_number(number)) return dtype_bits(*dtype);
  const OtherType* other = other_type(number);
  return other != nullptr ? other->bits : 0;
}

DType supported_dtype(int64_t number, std::string_view subject) {
  if (const std::optional<DType> dtype = dtype_from_number(number)) return *dtype;
  if (number == 0) throw Error(ErrorKind::InvalidModel, text("{} has no element type", subject));
  throw Error(
      ErrorKind::Unsupported,
      text("{} has element type {}, which is not supported", subject, element_type_name(number)),
      "castiron computes with bool, integers of 2 to 64 bits, and floats of 4, 8, 16, 32 and 64 bits");
}

}  // namespace castiron::onnx
