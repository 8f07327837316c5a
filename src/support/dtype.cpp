#include "support/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace castiron {
namespace {

enum class Family : uint8_t { Bool, Signed, Unsigned, Float, OpaqueSigned, OpaqueUnsigned, OpaqueFloat };

struct Traits {
  DType type;
  std::string_view name;
  Family family;
  int bytes;
  int fraction_bits = 0;
  int bits = 8 * bytes;
  int exponent_bias = 0;  // of an opaque float
};

constexpr std::array kTraits = {
    Traits{DType::Float32, "float32", Family::Float, 4, 23},
    Traits{DType::Int64, "int64", Family::Signed, 8},
    Traits{DType::Bool, "bool", Family::Bool, 1},
    Traits{DType::Int32, "int32", Family::Signed, 4},
    Traits{DType::Float16, "float16", Family::Float, 2, 10},
    Traits{DType::BFloat16, "bfloat16", Family::Float, 2, 7},
    Traits{DType::Float64, "float64", Family::Float, 8, 52},
    Traits{DType::Int8, "int8", Family::Signed, 1},
    Traits{DType::Int16, "int16", Family::Signed, 2},
    Traits{DType::UInt8, "uint8", Family::Unsigned, 1},
    Traits{DType::UInt16, "uint16", Family::Unsigned, 2},
    Traits{DType::UInt32, "uint32", Family::Unsigned, 4},
    Traits{DType::UInt64, "uint64", Family::Unsigned, 8},
    Traits{DType::Float8E4M3FN, "float8_e4m3fn", Family::OpaqueFloat, 1, 3, 8, 7},
    Traits{DType::Float8E4M3FNUZ, "float8_e4m3fnuz", Family::OpaqueFloat, 1, 3, 8, 8},
    Traits{DType::Float8E5M2, "float8_e5m2", Family::OpaqueFloat, 1, 2, 8, 15},
    Traits{DType::Float8E5M2FNUZ, "float8_e5m2fnuz", Family::OpaqueFloat, 1, 2, 8, 16},
    Traits{DType::Float8E8M0FNU, "float8_e8m0fnu", Family::OpaqueFloat, 1, 0, 8, 127},
    Traits{DType::Float4E2M1FN, "float4_e2m1fn", Family::OpaqueFloat, 1, 1, 4, 1},
    Traits{DType::UInt4, "uint4", Family::OpaqueUnsigned, 1, 0, 4},
    Traits{DType::Int4, "int4", Family::OpaqueSigned, 1, 0, 4},
    Traits{DType::UInt2, "uint2", Family::OpaqueUnsigned, 1, 0, 2},
    Traits{DType::Int2, "int2", Family::OpaqueSigned, 1, 0, 2},
};

const Traits& traits(DType type) {
  const auto* found = std::ranges::find(kTraits, type, &Traits::type);
  ensure(found != kTraits.end(), "element type {} is unknown", static_cast<int>(type));
  return *found;
}

struct SmallFloat {
  explicit SmallFloat(DType type)
      : fraction_bits(traits(type).fraction_bits),
        infinity(0x7fff >> fraction_bits << fraction_bits),
        bias(infinity >> (fraction_bits + 1)) {}
  int fraction_bits;
  int infinity;
  int bias;
};

bool is_opaque_nan(int code, DType type) {
  switch (type) {
    case DType::Float8E4M3FN: return (code & 0x7f) == 0x7f;
    case DType::Float8E5M2: return (code & 0x7f) > 0x7c;
    case DType::Float8E4M3FNUZ:
    case DType::Float8E5M2FNUZ: return code == 0x80;
    case DType::Float8E8M0FNU: return code == 0xff;
    default: return false;
  }
}

}  // namespace

std::optional<DType> dtype_from_number(int64_t number) {
  for (const Traits& entry : kTraits) {
    if (static_cast<int64_t>(entry.type) == number) return entry.type;
  }
  return std::nullopt;
}

std::optional<DType> dtype_from_name(std::string_view name) {
  const auto* found = std::ranges::find(kTraits, name, &Traits::name);
  return found == kTraits.end() ? std::nullopt : std::optional(found->type);
}

std::string_view dtype_name(DType type) { return traits(type).name; }
int64_t dtype_bytes(DType type) { return traits(type).bytes; }
int dtype_bits(DType type) { return traits(type).bits; }
bool is_float(DType type) { return traits(type).family == Family::Float; }
bool is_signed_integer(DType type) { return traits(type).family == Family::Signed; }
bool is_unsigned_integer(DType type) { return traits(type).family == Family::Unsigned; }
bool is_opaque(DType type) { return traits(type).family >= Family::OpaqueSigned; }

double decode_opaque(uint8_t bits, DType type) {
  const Traits& format = traits(type);
  const int sign = 1 << (format.bits - 1);
  const int code = bits & (2 * sign - 1);
  if (format.family == Family::OpaqueUnsigned) return code;
  if (format.family == Family::OpaqueSigned) return (code ^ sign) - sign;
  if (is_opaque_nan(code, type)) return std::numeric_limits<double>::quiet_NaN();
  if (type == DType::Float8E8M0FNU) return std::ldexp(1, code - format.exponent_bias);
  // It is the upper half of a Float16, infinities included.
  if (type == DType::Float8E5M2) return decode_small_float(static_cast<uint16_t>(code << 8), DType::Float16);
  const int magnitude = code & (sign - 1);
  const int exponent = std::max(magnitude >> format.fraction_bits, 1);
  const int significand = magnitude - ((exponent - 1) << format.fraction_bits);
  const double value = std::ldexp(significand, exponent - format.exponent_bias - format.fraction_bits);
  return code == magnitude ? value : -value;
}

uint8_t encode_opaque(double value, DType type) {
  // Far enough out to saturate, and near enough for distances to tell the largest values apart.
  const double reach = type == DType::Float8E8M0FNU ? 0x1p128 : 0x1p16;
  const double target = std::isnan(value) ? 0 : std::clamp(value, -reach, reach);
  int nearest = 0;
  double least = std::numeric_limits<double>::infinity();
  for (int code = 0; code < 1 << dtype_bits(type); ++code) {
    const double candidate = decode_opaque(static_cast<uint8_t>(code), type);
    const bool is_same = candidate == value && std::signbit(candidate) == std::signbit(value);
    if (is_same || (std::isnan(candidate) && std::isnan(value))) return static_cast<uint8_t>(code);
    const double distance = std::abs(candidate - target);
    if (distance < least || (distance == least && nearest % 2 != 0)) {
      nearest = code;
      least = distance;
    }
  }
  return static_cast<uint8_t>(nearest);
}

double decode_small_float(uint16_t bits, DType type) {
  const SmallFloat format(type);
  const int magnitude = bits & 0x7fff;
  if (magnitude > format.infinity) return std::numeric_limits<double>::quiet_NaN();
  const int exponent = std::max(magnitude >> format.fraction_bits, 1);
  const int significand = magnitude - ((exponent - 1) << format.fraction_bits);
  const double value = magnitude == format.infinity
                           ? std::numeric_limits<double>::infinity()
                           : std::ldexp(significand, exponent - format.bias - format.fraction_bits);
  return bits == magnitude ? value : -value;
}

uint16_t encode_small_float(double value, DType type) {
  const SmallFloat format(type);
  const int sign = std::signbit(value) ? 0x8000 : 0;
  if (std::isnan(value))
    return static_cast<uint16_t>(sign | format.infinity | 1 << (format.fraction_bits - 1));
  if (value == 0) return static_cast<uint16_t>(sign);
  if (std::isinf(value)) return static_cast<uint16_t>(sign | format.infinity);
  const int exponent = std::max(std::ilogb(value), 1 - format.bias);
  // A significand that rounds up to the next power of two carries into the exponent by itself.
  const auto significand =
      static_cast<int>(std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  const int magnitude = ((exponent + format.bias - 1) << format.fraction_bits) + significand;
  return static_cast<uint16_t>(sign | std::min(magnitude, format.infinity));
}

}  // namespace castiron
