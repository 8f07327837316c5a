// Protocol Buffers fields, read in place. Unlike protozero alone, it checks each field's wire type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <protozero/pbf_reader.hpp>
#include <span>
#include <string_view>
#include <vector>

namespace castiron::onnx {

// Bytes that are not a message of the expected schema. Whoever knows the file makes an Error of it.
struct WireError {
  const std::byte* position;  // of the field
  bool ends_early;
};

class Fields {
 public:
  explicit Fields(std::span<const std::byte> message);

  // Moves to the next field, skipping the current one if it was not read.
  bool next();
  uint32_t number() const { return number_; }

  int64_t integer();
  float real();
  std::span<const std::byte> bytes();
  std::string_view string();
  Fields message() { return Fields(bytes()); }

  // Repeated numbers come packed or one to a field.
  void append_integers(std::vector<int64_t>& values);
  // The little-endian bytes of one or more numbers of `width` 4 or 8.
  std::span<const std::byte> fixed_width_numbers(size_t width);

  WireError malformed() const { return {field_start_, false}; }

 private:
  const std::byte* position() const;
  template <typename Read>
  auto take(protozero::pbf_wire_type expected, Read read);

  protozero::pbf_reader reader_;
  const std::byte* field_start_;
  uint32_t number_ = 0;
  bool unread_ = false;
};

}  // namespace castiron::onnx
