// Elements of any type, widened to double, int64_t or uint64_t.
#pragma once

#include <cstdint>
#include <type_traits>

#include "support/tensor.h"

namespace castiron::reference {

// Calls `visit` with a zero of the wide type that holds every value of `dtype`.
template <typename Visit>
void with_wide_type(DType dtype, Visit visit) {
  if (is_float(dtype)) {
    visit(double{});
  } else if (is_signed_integer(dtype)) {
    visit(int64_t{});
  } else {
    visit(uint64_t{});
  }
}

// Float32 is nearly all of a model's data, so Reader and Writer reach it without a call.

template <typename Wide>
class Reader {
 public:
  explicit Reader(const Tensor& tensor)
      : tensor_(tensor),
        floats_(tensor.dtype() == DType::Float32 ? tensor.elements<float>().data() : nullptr) {}

  Wide operator[](int64_t index) const {
    if constexpr (std::is_floating_point_v<Wide>) {
      return floats_ != nullptr ? floats_[index] : tensor_.as_double(index);
    } else {
      return static_cast<Wide>(tensor_.as_integer(index));
    }
  }

 private:
  const Tensor& tensor_;
  const float* floats_;
};

class Writer {
 public:
  explicit Writer(Tensor& tensor)
      : tensor_(tensor),
        floats_(tensor.dtype() == DType::Float32 ? tensor.mutable_elements<float>().data() : nullptr) {}

  // Rounds, saturates or wraps as a Cast does.
  template <typename Wide>
  void set(int64_t index, Wide value) {
    if (floats_ != nullptr) {
      floats_[index] = static_cast<float>(value);
    } else if (std::is_floating_point_v<Wide> || (std::is_unsigned_v<Wide> && is_float(tensor_.dtype()))) {
      tensor_.set_double(index, static_cast<double>(value));
    } else {
      tensor_.set_integer(index, static_cast<int64_t>(value));
    }
  }

 private:
  Tensor& tensor_;
  float* floats_;
};

}  // namespace castiron::reference
