// Tensors in a byte stream, between the tests and the program that runs engines for them.
#pragma once

#include <cstdint>
#include <istream>
#include <ostream>
#include <span>
#include <string>
#include <vector>

namespace castiron::testing {

struct RawTensor {
  int64_t dtype = 0;
  std::vector<int64_t> shape;
  std::string bytes;
};

inline void write_tensor(std::ostream& stream, int64_t dtype, std::span<const int64_t> shape,
                         std::span<const std::byte> bytes) {
  stream << dtype << ' ' << shape.size() << ' ' << bytes.size();
  for (const int64_t size : shape) stream << ' ' << size;
  stream.put('\n').write(reinterpret_cast<const char*>(bytes.data()), std::ssize(bytes));
}

inline bool read_tensor(std::istream& stream, RawTensor& tensor) {
  size_t rank = 0;
  size_t bytes = 0;
  if (!(stream >> tensor.dtype >> rank >> bytes)) return false;
  tensor.shape.resize(rank);
  for (int64_t& size : tensor.shape) stream >> size;
  tensor.bytes.resize(bytes);
  return static_cast<bool>(stream.ignore().read(tensor.bytes.data(), std::ssize(tensor.bytes)));
}

}  // namespace castiron::testing
