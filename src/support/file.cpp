#include "support/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <charconv>
#include <optional>
#include <string>
#include <system_error>
#include <utility>

#include "support/error.h"

namespace castiron {
namespace {

namespace fs = std::filesystem;

constexpr size_t kDrainStep = size_t{1} << 16;
constexpr int kMaxLinks = 40;

Error file_error(std::string_view verb, const fs::path& path, std::string_view cause, std::string hint = {}) {
  return {ErrorKind::Io, text("cannot {} {}: {}", verb, in_quotes(path.native()), cause), std::move(hint)};
}

Error system_error(std::string_view verb, const fs::path& path, int code) {
  if (code == EISDIR) return file_error(verb, path, "it is a folder", "give the path of a file");
  std::string cause = std::generic_category().message(code);
  if (cause[0] >= 'A' && cause[0] <= 'Z') cause[0] = static_cast<char>(cause[0] - 'A' + 'a');
  return file_error(verb, path, cause);
}

// The system would stop reading such a path at the NUL, and use another file.
void refuse_embedded_nul(std::string_view verb, const fs::path& path) {
  if (path.native().find('\0') != std::string::npos)
    throw file_error(verb, path, "the path holds a NUL byte");
}

// Repeats a system call that a signal interrupts.
template <typename Call>
auto uninterrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

// The number N if `path` is this process's /dev/fd/N.
std::optional<int> own_descriptor(const fs::path& path) {
  std::error_code ignored;
  if (!fs::equivalent(path.parent_path(), "/dev/fd", ignored)) return std::nullopt;
  const std::string name = path.filename();
  int number = 0;
  const auto [end, failure] = std::from_chars(name.data(), name.data() + name.size(), number);
  return failure == std::errc() && end == name.data() + name.size() ? std::optional(number) : std::nullopt;
}

// Where the links at the end of `path` lead, whether or not a file is there yet.
fs::path follow_links(const fs::path& path) {
  fs::path current = path;
  for (int i = 0; i < kMaxLinks; ++i) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(current, not_a_link);
    if (not_a_link || own_descriptor(current)) return current;
    current = current.parent_path() / target;
  }
  throw system_error("write", path, ELOOP);
}

}  // namespace

InputFile::InputFile(fs::path path) : path_(std::move(path)) {
  refuse_embedded_nul("read", path_);
  descriptor_ = uninterrupted([&] { return ::open(path_.c_str(), O_RDONLY | O_CLOEXEC); });
  if (descriptor_ < 0) throw system_error("read", path_, errno);
  try {
    measure();
  } catch (...) {
    ::close(descriptor_);
    throw;
  }
}

InputFile::~InputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

void InputFile::measure() {
  struct stat status = {};
  if (::fstat(descriptor_, &status) != 0) throw system_error("read", path_, errno);
  size_ = static_cast<uint64_t>(status.st_size);
  if (S_ISREG(status.st_mode) && size_ > 0) return;

  // Pipes and the files of /proc tell their size only by ending.
  for (size_ = 0;;) {
    drained_.resize(size_ + kDrainStep);
    const ssize_t count = uninterrupted([&] { return ::read(descriptor_, &drained_[size_], kDrainStep); });
    if (count < 0) throw system_error("read", path_, errno);
    if (count == 0) break;
    if (S_ISCHR(status.st_mode)) throw file_error("read", path_, "it is a device, not a file or a pipe");
    size_ += static_cast<uint64_t>(count);
  }
  drained_.resize(size_);
  ::close(std::exchange(descriptor_, -1));
}

bool InputFile::read(uint64_t offset, std::span<std::byte> target) const {
  if (offset > size_ || target.size() > size_ - offset) return false;
  if (descriptor_ < 0) {
    std::ranges::copy(std::span(drained_).subspan(offset, target.size()), target.begin());
    return true;
  }
  while (!target.empty()) {
    const ssize_t count = uninterrupted(
        [&] { return ::pread(descriptor_, target.data(), target.size(), static_cast<off_t>(offset)); });
    if (count < 0) throw system_error("read", path_, errno);
    if (count == 0) return false;
    offset += static_cast<uint64_t>(count);
    target = target.subspan(static_cast<size_t>(count));
  }
  return true;
}

std::shared_ptr<const MappedFile> MappedFile::open(const fs::path& path) {
  return std::make_shared<const MappedFile>(path);
}

MappedFile::MappedFile(const fs::path& path) {
  InputFile file(path);
  if (file.descriptor_ < 0) {
    copy_ = std::move(file.drained_);
    bytes_ = copy_;
    return;
  }
  void* mapping = ::mmap(nullptr, file.size(), PROT_READ, MAP_PRIVATE, file.descriptor_, 0);
  if (mapping != MAP_FAILED) {
    mapping_ = mapping;
    bytes_ = {static_cast<const std::byte*>(mapping), file.size()};
    return;
  }
  // Some file systems cannot map.
  copy_.resize(file.size());
  if (!file.read(0, copy_)) throw file_error("read", path, "it shrank while it was being read");
  bytes_ = copy_;
}

MappedFile::~MappedFile() {
  if (mapping_ != nullptr) ::munmap(mapping_, bytes_.size());
}

OutputFile::OutputFile(fs::path path) : path_(std::move(path)) {
  refuse_embedded_nul("write", path_);
  if (path_.empty()) throw file_error("write", path_, "the path is empty");
  destination_ = follow_links(path_);
  struct stat existing = {};
  const bool exists = ::stat(destination_.c_str(), &existing) == 0;
  if (const std::optional<int> descriptor = own_descriptor(destination_)) {
    descriptor_ = ::fcntl(*descriptor, F_DUPFD_CLOEXEC, 0);
  } else if (exists && !S_ISREG(existing.st_mode)) {
    descriptor_ = uninterrupted([&] { return ::open(destination_.c_str(), O_WRONLY | O_CLOEXEC); });
  } else if (!exists || ::access(destination_.c_str(), W_OK) == 0) {
    create_temporary();
    if (exists) ::fchmod(descriptor_, existing.st_mode & ACCESSPERMS);
  }
  if (descriptor_ < 0) throw system_error("write", path_, errno);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) ::close(descriptor_);
  if (!temporary_.empty()) ::unlink(temporary_.c_str());
}

void OutputFile::create_temporary() {
  static std::atomic<unsigned> serial = 0;
  const fs::path folder = destination_.parent_path();
  do {
    temporary_ = folder / text(".castiron-{}-{}.tmp", ::getpid(), serial++);
    descriptor_ = ::open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, DEFFILEMODE);
  } while (descriptor_ < 0 && (errno == EEXIST || errno == EINTR));
  if (descriptor_ >= 0) return;
  if (errno != ENOENT) throw system_error("write", path_, errno);
  throw file_error("write", path_, text("the folder {} does not exist", in_quotes(folder.native())),
                   "create the folder first");
}

void OutputFile::write(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t count = uninterrupted([&] { return ::write(descriptor_, bytes.data(), bytes.size()); });
    if (count < 0) throw system_error("write", path_, errno);
    bytes = bytes.subspan(static_cast<size_t>(count));
  }
}

void OutputFile::commit() {
  if (::close(std::exchange(descriptor_, -1)) != 0) throw system_error("write", path_, errno);
  if (!temporary_.empty() && ::rename(temporary_.c_str(), destination_.c_str()) != 0) {
    throw system_error("write", path_, errno);
  }
  temporary_.clear();
}

void write_file_atomically(const fs::path& path, std::span<const std::byte> bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace castiron
