// Arrays whose element type is chosen at run time.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <vector>

#include "support/dtype.h"

namespace castiron::test {

// Holds every value of every element type exactly.
using Number = long double;

inline constexpr std::array kElements{DType::Bool,   DType::Int8,    DType::UInt8,  DType::Int16,
                                      DType::UInt16, DType::Int32,   DType::UInt32, DType::Int64,
                                      DType::UInt64, DType::Float32, DType::Float64};

// An integer in two's complement.
inline uint64_t bits_of(Number value) {
  return value < 0 ? static_cast<uint64_t>(static_cast<int64_t>(value)) : static_cast<uint64_t>(value);
}

struct Column {
  DType element;
  std::vector<std::byte> bytes;

  size_t size() const { return bytes.size() / dtype_bytes(element); }

  // Integers wrap and floats round.
  void push(Number value) {
    const auto append = [&](auto stored) {
      const auto* first = reinterpret_cast<const std::byte*>(&stored);
      bytes.insert(bytes.end(), first, first + std::min<size_t>(sizeof(stored), dtype_bytes(element)));
    };
    switch (element) {
      case DType::Float32: return append(static_cast<float>(value));
      case DType::Float64: return append(static_cast<double>(value));
      case DType::Bool: return append(value != 0);
      default: return append(bits_of(value));
    }
  }

  Number operator[](size_t index) const {
    const int64_t width = dtype_bytes(element);
    const auto read = [&](auto value) {
      std::memcpy(&value, &bytes.at(index * width), std::min<size_t>(sizeof(value), width));
      return value;
    };
    if (is_float(element)) return element == DType::Float32 ? Number{read(0.0F)} : Number{read(0.0)};
    const uint64_t bits = read(uint64_t{0});
    const int64_t spare = 64 - 8 * width;
    if (is_signed_integer(element)) return static_cast<Number>(static_cast<int64_t>(bits << spare) >> spare);
    return static_cast<Number>(bits);
  }
};

// `value` as the element type holds it.
inline Number held_as(DType element, Number value) {
  Column column{element};
  column.push(value);
  return column[0];
}

}  // namespace castiron::test
