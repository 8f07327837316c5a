#include "compiler/driver/dump.h"

#include <cctype>

#include "support/error.h"
#include "support/file.h"

namespace castiron::driver {
namespace {

// Layer names may hold anything, slashes included.
std::string file_name(std::string_view name) {
  constexpr size_t kLongest = 80;
  std::string result;
  for (const char letter : name.substr(0, kLongest)) {
    const bool is_plain =
        (static_cast<unsigned char>(letter) < 128 && std::isalnum(letter) != 0) || letter == '-';
    if (is_plain) {
      result += letter;
    } else if (!result.empty() && result.back() != '_') {
      result += '_';
    }
  }
  return result;
}

}  // namespace

Dump::Dump(std::filesystem::path directory) : directory_(std::move(directory)) {
  if (directory_.empty()) return;
  std::error_code failure;
  std::filesystem::create_directories(directory_, failure);
  if (failure) {
    throw Error(ErrorKind::Io,
                text("cannot make the folder {}: {}", in_quotes(directory_.string()), failure.message()));
  }
}

Dump Dump::folder(std::string_view name) const {
  return Dump(*this ? directory_ / file_name(name) : directory_);
}

void Dump::write(std::string_view name, std::string_view extension, std::string_view contents) {
  if (!*this) return;
  write_file_atomically(directory_ / text("{:03}-{}.{}", written_++, file_name(name), extension),
                        std::as_bytes(std::span(contents)));
}

}  // namespace castiron::driver
