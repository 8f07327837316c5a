// The files of --dump: the graph after each pass, and each variant's groups and assembly.
#pragma once

#include <filesystem>
#include <string_view>

namespace castiron::driver {

class Dump {
 public:
  // With an empty path, nothing is written.
  explicit Dump(std::filesystem::path directory);

  explicit operator bool() const { return !directory_.empty(); }
  Dump folder(std::string_view name) const;

  // Files are numbered in the order in which they are written.
  void write(std::string_view name, std::string_view extension, std::string_view contents);

 private:
  std::filesystem::path directory_;
  int written_ = 0;
};

}  // namespace castiron::driver
