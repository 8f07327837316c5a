// A folder for one test's files.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "support/error.h"

namespace castiron {

class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = std::filesystem::temp_directory_path() / "castiron-test-XXXXXX";
    ensure(::mkdtemp(pattern.data()) != nullptr, "cannot make the folder {}", pattern);
    path_ = pattern;
  }

  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // Makes the file, and the folders above it, or overwrites it in place.
  std::filesystem::path write(const std::string& name, const std::string& contents) const {
    const std::filesystem::path file = path_ / name;
    std::filesystem::create_directories(file.parent_path());
    std::ofstream(file, std::ios::binary) << contents;
    return file;
  }

  std::string read(const std::string& name) const {
    return (std::ostringstream() << std::ifstream(path_ / name, std::ios::binary).rdbuf()).str();
  }

 private:
  std::filesystem::path path_;
};

}  // namespace castiron
