// ONNX's element types, including those that castiron cannot compute with.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/dtype.h"

namespace castiron::onnx {

// "float32", "float8_e4m3fn", "string"
std::string element_type_name(int64_t number);
// 0 if it has no fixed size.
int64_t element_bits(int64_t number);

// An Error that starts with `subject` if castiron has no such type.
DType supported_dtype(int64_t number, std::string_view subject);

}  // namespace castiron::onnx
