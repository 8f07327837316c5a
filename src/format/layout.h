// The bytes of an engine file: header, metadata, data section, and a checksum for each chunk of those two.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>

namespace castiron::format {

static_assert(std::endian::native == std::endian::little);

// The high bit and the line ending catch transfers that treat the file as text.
inline constexpr std::array<char, 8> kMagic = {'\x89', 'I', 'R', 'O', 'N', '\r', '\n', '\x1a'};
inline constexpr uint64_t kChunkBytes = uint64_t{1} << 16;
inline constexpr uint64_t kDataAlignment = 4096;

// Every format version keeps this size, and `magic`, `version` and `header_checksum` where they are.
struct Header {
  std::array<char, 8> magic;
  uint64_t version;
  uint64_t file_bytes;
  uint64_t metadata_bytes;
  uint64_t data_offset;
  uint64_t checksums_offset;
  uint64_t checksums_checksum;
  uint64_t header_checksum;
};
static_assert(sizeof(Header) == 64);

uint64_t checksum(std::span<const std::byte> bytes);
uint64_t header_checksum(const Header& header);

// Chunks cover all that lies between the header and the checksums.
inline uint64_t chunk_start(uint64_t chunk) { return sizeof(Header) + chunk * kChunkBytes; }
inline uint64_t chunk_count(uint64_t end) { return (end - sizeof(Header) + kChunkBytes - 1) / kChunkBytes; }

}  // namespace castiron::format
