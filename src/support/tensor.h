// A dense, row-major, little-endian array in host memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "support/dtype.h"

namespace castiron {

// Copies share their elements, so only whoever has just made a tensor may write to it.
class Tensor {
 public:
  Tensor() = default;

  // Zero-filled.
  Tensor(DType dtype, std::vector<int64_t> shape);

  // Views `bytes`, which `owner` keeps alive; copies them if they are misaligned for the type.
  static Tensor view(DType dtype, std::vector<int64_t> shape, std::span<const std::byte> bytes,
                     std::shared_ptr<const void> owner);

  static Tensor from_doubles(DType dtype, std::vector<int64_t> shape, std::span<const double> values);
  static Tensor from_integers(DType dtype, std::vector<int64_t> shape, std::span<const int64_t> values);

  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return size_; }

  std::span<const std::byte> bytes() const { return {data_, byte_size()}; }
  std::span<std::byte> mutable_bytes() { return {data_, byte_size()}; }

  template <typename T>
  std::span<const T> elements() const {
    return {reinterpret_cast<const T*>(data_), byte_size() / sizeof(T)};
  }
  template <typename T>
  std::span<T> mutable_elements() {
    return {reinterpret_cast<T*>(data_), byte_size() / sizeof(T)};
  }

  // One element of any type. A float becomes an integer by truncation, saturating, and NaN becomes 0;
  // an integer becomes a narrower one by wrapping; uint64 passes through int64 bit for bit.
  // An opaque type takes its nearest value.
  double as_double(int64_t index) const;
  int64_t as_integer(int64_t index) const;
  void set_double(int64_t index, double value);
  void set_integer(int64_t index, int64_t value);

  // The same elements under a shape of the same size.
  Tensor reshaped(std::vector<int64_t> shape) const;

 private:
  size_t byte_size() const { return static_cast<size_t>(size_ * dtype_bytes(dtype_)); }

  DType dtype_ = DType::Float32;
  std::vector<int64_t> shape_ = {0};
  int64_t size_ = 0;
  std::byte* data_ = nullptr;
  std::shared_ptr<const void> owner_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// The product of `shape`. Throws an Error if a size is negative or the count is beyond any memory.
int64_t checked_element_count(std::span<const int64_t> shape);

}  // namespace castiron
