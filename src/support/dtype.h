// Element types.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace castiron {

// The numbers are ONNX's. Engine files and the C API use them too, so they never change.
enum class DType : uint8_t {
  Float32 = 1,
  UInt8 = 2,
  Int8 = 3,
  UInt16 = 4,
  Int16 = 5,
  Int32 = 6,
  Int64 = 7,
  Bool = 9,
  Float16 = 10,
  Float64 = 11,
  UInt32 = 12,
  UInt64 = 13,
  BFloat16 = 16,
};

std::optional<DType> dtype_from_number(int64_t number);
std::optional<DType> dtype_from_name(std::string_view name);

// NumPy's name: "float32", "bool".
std::string_view dtype_name(DType type);
int64_t dtype_bytes(DType type);

bool is_float(DType type);
bool is_signed_integer(DType type);
bool is_unsigned_integer(DType type);
inline bool is_integer(DType type) { return is_signed_integer(type) || is_unsigned_integer(type); }

// The bits of Float16 and BFloat16 values. Narrowing rounds once, to the nearest even.
double decode_small_float(uint16_t bits, DType type);
uint16_t encode_small_float(double value, DType type);

}  // namespace castiron
