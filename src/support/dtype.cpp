#include "support/dtype.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "support/error.h"

namespace castiron {
namespace {

enum class Family : uint8_t { Bool, Signed, Unsigned, Float };

struct Traits {
  DType type;
  std::string_view name;
  Family family;
  int bytes;
  int fraction_bits = 0;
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
bool is_float(DType type) { return traits(type).family == Family::Float; }
bool is_signed_integer(DType type) { return traits(type).family == Family::Signed; }
bool is_unsigned_integer(DType type) { return traits(type).family == Family::Unsigned; }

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
