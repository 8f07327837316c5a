#include "compiler/import/onnx/wire.h"

namespace castiron::onnx {
namespace {

using protozero::pbf_wire_type;

template <typename Read>
auto with_position(const std::byte* position, Read read) {
  try {
    return read();
  } catch (const protozero::end_of_buffer_exception&) {
    throw WireError{position, true};
  } catch (const protozero::exception&) {
    throw WireError{position, false};
  }
}

}  // namespace

Fields::Fields(std::span<const std::byte> message)
    : reader_(reinterpret_cast<const char*>(message.data()), message.size()), field_start_(message.data()) {}

const std::byte* Fields::position() const {
  return reinterpret_cast<const std::byte*>(reader_.data().data());
}

template <typename Read>
auto Fields::take(pbf_wire_type expected, Read read) {
  if (reader_.wire_type() != expected) throw malformed();
  unread_ = false;
  return with_position(field_start_, read);
}

bool Fields::next() {
  if (unread_) with_position(field_start_, [&] { reader_.skip(); });
  field_start_ = position();
  unread_ = with_position(field_start_, [&] { return reader_.next(); });
  number_ = reader_.tag();
  return unread_;
}

int64_t Fields::integer() {
  return take(pbf_wire_type::varint, [&] { return reader_.get_int64(); });
}

float Fields::real() {
  return take(pbf_wire_type::fixed32, [&] { return reader_.get_float(); });
}

std::string_view Fields::string() {
  const protozero::data_view view = take(pbf_wire_type::length_delimited, [&] { return reader_.get_view(); });
  return {view.data(), view.size()};
}

std::span<const std::byte> Fields::bytes() { return std::as_bytes(std::span(string())); }

void Fields::append_integers(std::vector<int64_t>& values) {
  if (reader_.wire_type() == pbf_wire_type::varint) {
    values.push_back(integer());
    return;
  }
  take(pbf_wire_type::length_delimited, [&] {
    for (const int64_t value : reader_.get_packed_int64()) values.push_back(value);
  });
}

std::span<const std::byte> Fields::fixed_width_numbers(size_t width) {
  if (reader_.wire_type() == pbf_wire_type::length_delimited) {
    const std::span<const std::byte> packed = bytes();
    if (packed.size() % width != 0) throw malformed();
    return packed;
  }
  const std::byte* start = position();
  take(width == sizeof(float) ? pbf_wire_type::fixed32 : pbf_wire_type::fixed64, [&] { reader_.skip(); });
  return {start, width};
}

}  // namespace castiron::onnx
