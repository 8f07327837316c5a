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
  Float8E4M3FN = 17,
  Float8E4M3FNUZ = 18,
  Float8E5M2 = 19,
  Float8E5M2FNUZ = 20,
  UInt4 = 21,
  Int4 = 22,
  Float4E2M1FN = 23,
  Float8E8M0FNU = 24,
  UInt2 = 25,
  Int2 = 26,
};

std::optional<DType> dtype_from_number(int64_t number);
std::optional<DType> dtype_from_name(std::string_view name);

// The name in NumPy or ml_dtypes: "float32", "bool", "float8_e5m2".
std::string_view dtype_name(DType type);
int64_t dtype_bytes(DType type);
// How many of an element's bits hold its value: 4 for int4.
int dtype_bits(DType type);

bool is_float(DType type);
bool is_signed_integer(DType type);
bool is_unsigned_integer(DType type);
inline bool is_integer(DType type) { return is_signed_integer(type) || is_unsigned_integer(type); }
// The 8-bit floats and all narrower types, which are neither floats nor integers here: kernels only move
// their bits. An element takes one byte, with its value in the low bits and zeros above.
bool is_opaque(DType type);

double decode_opaque(uint8_t bits, DType type);
// The nearest finite value, ties to even; a NaN or an infinity stays one if the type has it.
uint8_t encode_opaque(double value, DType type);

// The bits of Float16 and BFloat16 values. Narrowing rounds once, to the nearest even.
double decode_small_float(uint16_t bits, DType type);
uint16_t encode_small_float(double value, DType type);

}  // namespace castiron
