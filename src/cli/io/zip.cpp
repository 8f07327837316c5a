#include "cli/io/zip.h"

#define ZLIB_CONST
#include <zlib.h>

#include <algorithm>
#include <initializer_list>
#include <memory>
#include <new>
#include <utility>

#include "support/error.h"

namespace castiron::cli {
namespace {

constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kEnd64Locator = "PK\6\7";

constexpr uint64_t kLocatorBytes = 20;
constexpr uint64_t kZip64Field = 1;
// A 32-bit field with this value has its real one in the 64-bit extension.
constexpr uint64_t kInZip64 = 0xffffffff;
constexpr uint64_t kStored = 0;
constexpr uint64_t kDeflated = 8;
constexpr uint64_t kEncryptedFlag = 1;
constexpr uint64_t kUtf8Flag = 0x800;
constexpr uint64_t kDeflateBestRatio = 1032;

uint64_t checksum(std::string_view bytes) {
  return crc32_z(0, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
}

// The result is shorter than `size` if the stream is damaged.
std::string inflated(std::string_view packed, uint64_t size) {
  if (size / kDeflateBestRatio > packed.size()) return {};
  std::string result(size, '\0');
  z_stream stream{};
  if (inflateInit2(&stream, -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> cleanup(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<const Bytef*>(packed.data());
  stream.next_out = reinterpret_cast<Bytef*>(result.data());
  // zlib counts in 32 bits.
  const auto step = [](uint64_t left) { return static_cast<uInt>(std::min<uint64_t>(left, 1U << 30U)); };
  for (int status = Z_OK; status == Z_OK; status = inflate(&stream, Z_NO_FLUSH)) {
    stream.avail_in = step(packed.size() - stream.total_in);
    stream.avail_out = step(size - stream.total_out);
  }
  result.resize(stream.total_out);
  return result;
}

// Replaces those of `values` that did not fit in 32 bits.
void read_zip64_field(const ByteReader& extra, std::initializer_list<uint64_t*> values) {
  for (uint64_t at = 0; at + 4 <= extra.bytes().size(); at += 4 + extra.number(at + 2, 2)) {
    if (extra.number(at, 2) != kZip64Field) continue;
    uint64_t next = at + 4;
    for (uint64_t* value : values) {
      if (*value == kInZip64) *value = extra.number(std::exchange(next, next + 8), 8);
    }
  }
}

// Reads the entry that the directory describes at `at`, and moves `at` to the next.
ZipEntry read_entry(const ByteReader& file, uint64_t& at) {
  if (file.slice(at, 4) != kDirectoryEntry)
    file.fail("is damaged: its ZIP directory is not where it should be");
  const std::string_view name = file.slice(at + 46, file.number(at + 28, 2));
  const std::string_view extra = file.slice(at + 46 + name.size(), file.number(at + 30, 2));
  const uint64_t method = file.number(at + 10, 2);
  if ((file.number(at + 8, 2) & kEncryptedFlag) != 0 || (method != kStored && method != kDeflated)) {
    file.fail(text("holds {} encrypted, or compressed by a method other than deflate", in_quotes(name)),
              "save it with numpy.savez or numpy.savez_compressed");
  }
  uint64_t size = file.number(at + 24, 4);
  uint64_t packed_size = file.number(at + 20, 4);
  uint64_t header = file.number(at + 42, 4);
  read_zip64_field({extra, file.description()}, {&size, &packed_size, &header});

  const uint64_t start = header + 30 + file.number(header + 26, 2) + file.number(header + 28, 2);
  const std::string_view packed = file.slice(start, packed_size);
  ZipEntry entry{std::string(name), method == kStored ? std::string(packed) : inflated(packed, size)};
  if (entry.contents.size() != size || checksum(entry.contents) != file.number(at + 16, 4)) {
    file.fail(text("is damaged: {} does not match its checksum", in_quotes(name)));
  }
  at += 46 + name.size() + extra.size() + file.number(at + 32, 2);
  return entry;
}

struct Field {
  uint64_t value;
  int bytes;
};

void append(std::string& archive, std::initializer_list<Field> fields) {
  for (const Field& field : fields) append_little_endian(archive, field.value, field.bytes);
}

constexpr Field kVersion{45, 2};  // the first with 64-bit sizes, which every entry here uses

// What an entry's local header and its line in the directory have in common.
std::string entry_fields(const ZipEntry& entry) {
  constexpr Field kFirstDayOf1980{0x00210000, 4};
  std::string fields;
  append(fields, {kVersion, {is_utf8(entry.name) ? kUtf8Flag : 0, 2}, {kStored, 2}, kFirstDayOf1980});
  append(fields, {{checksum(entry.contents), 4}, {kInZip64, 4}, {kInZip64, 4}, {entry.name.size(), 2}});
  return fields;
}

}  // namespace

bool is_zip(std::string_view bytes) { return bytes.starts_with(kLocalHeader) || bytes.starts_with(kEnd); }

std::vector<ZipEntry> read_zip(const ByteReader& file) {
  const size_t end = file.bytes().rfind(kEnd);
  if (end == std::string_view::npos) file.fail("is cut short: its ZIP directory is missing");
  uint64_t count = file.number(end + 10, 2);
  uint64_t at = file.number(end + 16, 4);
  if (end >= kLocatorBytes && file.slice(end - kLocatorBytes, 4) == kEnd64Locator) {
    const uint64_t end64 = file.number(end - kLocatorBytes + 8, 8);
    count = file.number(end64 + 32, 8);
    at = file.number(end64 + 48, 8);
  }
  std::vector<ZipEntry> entries;
  while (entries.size() < count) entries.push_back(read_entry(file, at));
  return entries;
}

std::string write_zip(std::span<const ZipEntry> entries) {
  std::string archive;
  std::string directory;
  for (const ZipEntry& entry : entries) {
    if (entry.name.size() > 0xffff) {
      throw Error(ErrorKind::Unsupported, text("the name that starts {} is too long for a ZIP file",
                                               in_quotes(entry.name.substr(0, 40))));
    }
    const std::string fields = entry_fields(entry);
    const Field size{entry.contents.size(), 8};

    directory += kDirectoryEntry;
    append(directory, {kVersion});
    directory += fields;
    append(directory, {{28, 2}, {0, 6}, {0, 4}, {kInZip64, 4}});
    directory += entry.name;
    append(directory, {{kZip64Field, 2}, {24, 2}, size, size, {archive.size(), 8}});

    archive.append(kLocalHeader).append(fields);
    append(archive, {{20, 2}});
    archive += entry.name;
    append(archive, {{kZip64Field, 2}, {16, 2}, size, size});
    archive += entry.contents;
  }
  const uint64_t start = archive.size();
  const uint64_t count = entries.size();
  archive.append(directory).append(kEnd64);
  append(archive,
         {{44, 8}, kVersion, kVersion, {0, 8}, {count, 8}, {count, 8}, {directory.size(), 8}, {start, 8}});
  archive += kEnd64Locator;
  append(archive, {{0, 4}, {start + directory.size(), 8}, {1, 4}});
  archive += kEnd;
  const Field short_count{std::min<uint64_t>(count, 0xffff), 2};
  append(archive, {{0, 4}, short_count, short_count, {std::min<uint64_t>(directory.size(), kInZip64), 4}});
  append(archive, {{std::min(start, kInZip64), 4}, {0, 2}});
  return archive;
}

}  // namespace castiron::cli
