#include "format/layout.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace castiron::format {

uint64_t checksum(std::span<const std::byte> bytes) { return XXH3_64bits(bytes.data(), bytes.size()); }

uint64_t header_checksum(const Header& header) {
  return checksum(std::as_bytes(std::span(&header, 1)).first(offsetof(Header, header_checksum)));
}

}  // namespace castiron::format
