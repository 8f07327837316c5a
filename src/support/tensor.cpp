#include "support/tensor.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <type_traits>
#include <utility>

#include "support/error.h"

namespace castiron {
namespace {

constexpr int64_t kMaxElements = int64_t{1} << 48;

template <DType kType>
struct SmallFloatBits {
  uint16_t bits;
};

template <DType kType>
struct OpaqueBits {
  uint8_t bits;
};

struct BoolByte {
  uint8_t byte;
};

// Calls `visit` with `data` as a pointer to the stored form of `dtype`.
template <typename Visit>
auto with_elements(DType dtype, std::byte* data, Visit visit) {
  switch (dtype) {
    case DType::Float32: return visit(reinterpret_cast<float*>(data));
    case DType::Float64: return visit(reinterpret_cast<double*>(data));
    case DType::Float16: return visit(reinterpret_cast<SmallFloatBits<DType::Float16>*>(data));
    case DType::BFloat16: return visit(reinterpret_cast<SmallFloatBits<DType::BFloat16>*>(data));
    case DType::Bool: return visit(reinterpret_cast<BoolByte*>(data));
    case DType::Int8: return visit(reinterpret_cast<int8_t*>(data));
    case DType::Int16: return visit(reinterpret_cast<int16_t*>(data));
    case DType::Int32: return visit(reinterpret_cast<int32_t*>(data));
    case DType::Int64: return visit(reinterpret_cast<int64_t*>(data));
    case DType::UInt8: return visit(reinterpret_cast<uint8_t*>(data));
    case DType::UInt16: return visit(reinterpret_cast<uint16_t*>(data));
    case DType::UInt32: return visit(reinterpret_cast<uint32_t*>(data));
    case DType::UInt64: return visit(reinterpret_cast<uint64_t*>(data));
    case DType::Float8E4M3FN: return visit(reinterpret_cast<OpaqueBits<DType::Float8E4M3FN>*>(data));
    case DType::Float8E4M3FNUZ: return visit(reinterpret_cast<OpaqueBits<DType::Float8E4M3FNUZ>*>(data));
    case DType::Float8E5M2: return visit(reinterpret_cast<OpaqueBits<DType::Float8E5M2>*>(data));
    case DType::Float8E5M2FNUZ: return visit(reinterpret_cast<OpaqueBits<DType::Float8E5M2FNUZ>*>(data));
    case DType::Float8E8M0FNU: return visit(reinterpret_cast<OpaqueBits<DType::Float8E8M0FNU>*>(data));
    case DType::Float4E2M1FN: return visit(reinterpret_cast<OpaqueBits<DType::Float4E2M1FN>*>(data));
    case DType::UInt4: return visit(reinterpret_cast<OpaqueBits<DType::UInt4>*>(data));
    case DType::Int4: return visit(reinterpret_cast<OpaqueBits<DType::Int4>*>(data));
    case DType::UInt2: return visit(reinterpret_cast<OpaqueBits<DType::UInt2>*>(data));
    case DType::Int2: return visit(reinterpret_cast<OpaqueBits<DType::Int2>*>(data));
  }
  throw InternalError(text("element type {} is unknown", static_cast<int>(dtype)));
}

template <typename T>
T decoded(T value) {
  return value;
}
int decoded(BoolByte value) { return value.byte != 0 ? 1 : 0; }
template <DType kType>
double decoded(SmallFloatBits<kType> value) {
  return decode_small_float(value.bits, kType);
}
template <DType kType>
double decoded(OpaqueBits<kType> value) {
  return decode_opaque(value.bits, kType);
}

template <typename To, typename From>
void assign(To& target, From value) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(value)) {
      target = 0;
    } else if (value >= static_cast<From>(Limits::max())) {
      target = Limits::max();
    } else {
      target = value <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<To>(value);
    }
  } else {
    target = static_cast<To>(+value);
  }
}
template <typename From>
void assign(BoolByte& target, From value) {
  target.byte = value != 0 ? 1 : 0;
}
template <DType kType, typename From>
void assign(SmallFloatBits<kType>& target, From value) {
  target.bits = encode_small_float(static_cast<double>(value), kType);
}
template <DType kType, typename From>
void assign(OpaqueBits<kType>& target, From value) {
  target.bits = encode_opaque(static_cast<double>(value), kType);
}

}  // namespace

int64_t checked_element_count(std::span<const int64_t> shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 0) {
      throw Error(ErrorKind::InvalidArgument, text("shape {} has a negative size", list_text(shape)));
    }
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) || count > kMaxElements) {
      throw Error(ErrorKind::OutOfMemory, text("a tensor of shape {} is too large", list_text(shape)));
    }
  }
  return std::ranges::find(shape, 0) == shape.end() ? count : 0;
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape)
    : dtype_(dtype), shape_(std::move(shape)), size_(checked_element_count(shape_)) {
  // calloc takes large blocks from the system already zeroed, so untouched pages cost nothing.
  void* memory = std::calloc(std::max<size_t>(byte_size(), 1), 1);
  if (memory == nullptr) {
    throw Error(ErrorKind::OutOfMemory,
                text("out of memory for a {} tensor of shape {}", dtype_name(dtype), list_text(shape_)));
  }
  data_ = static_cast<std::byte*>(memory);
  owner_ = std::shared_ptr<void>(memory, [](void* block) { std::free(block); });
}

Tensor Tensor::view(DType dtype, std::vector<int64_t> shape, std::span<const std::byte> bytes,
                    std::shared_ptr<const void> owner) {
  const int64_t size = checked_element_count(shape);
  ensure(std::cmp_equal(bytes.size(), size * dtype_bytes(dtype)), "{} bytes cannot hold {} {}", bytes.size(),
         dtype_name(dtype), list_text(shape));
  if (reinterpret_cast<uintptr_t>(bytes.data()) % static_cast<uintptr_t>(dtype_bytes(dtype)) != 0) {
    Tensor copy(dtype, std::move(shape));
    std::ranges::copy(bytes, copy.data_);
    return copy;
  }
  Tensor result;
  result.dtype_ = dtype;
  result.shape_ = std::move(shape);
  result.size_ = size;
  result.data_ = const_cast<std::byte*>(bytes.data());
  result.owner_ = std::move(owner);
  return result;
}

Tensor Tensor::from_doubles(DType dtype, std::vector<int64_t> shape, std::span<const double> values) {
  Tensor result(dtype, std::move(shape));
  ensure(std::cmp_equal(values.size(), result.size()), "{} values for {} elements", values.size(),
         result.size());
  for (int64_t i = 0; i < result.size(); ++i) result.set_double(i, values[i]);
  return result;
}

Tensor Tensor::from_integers(DType dtype, std::vector<int64_t> shape, std::span<const int64_t> values) {
  Tensor result(dtype, std::move(shape));
  ensure(std::cmp_equal(values.size(), result.size()), "{} values for {} elements", values.size(),
         result.size());
  for (int64_t i = 0; i < result.size(); ++i) result.set_integer(i, values[i]);
  return result;
}

double Tensor::as_double(int64_t index) const {
  return with_elements(dtype_, data_, [&](auto* data) { return static_cast<double>(decoded(data[index])); });
}

int64_t Tensor::as_integer(int64_t index) const {
  int64_t result = 0;
  with_elements(dtype_, data_, [&](auto* data) { assign(result, decoded(data[index])); });
  return result;
}

void Tensor::set_double(int64_t index, double value) {
  with_elements(dtype_, data_, [&](auto* data) { assign(data[index], value); });
}

void Tensor::set_integer(int64_t index, int64_t value) {
  with_elements(dtype_, data_, [&](auto* data) { assign(data[index], value); });
}

Tensor Tensor::reshaped(std::vector<int64_t> shape) const {
  ensure(checked_element_count(shape) == size_, "cannot reshape {} to {}", list_text(shape_),
         list_text(shape));
  Tensor result = *this;
  result.shape_ = std::move(shape);
  return result;
}

}  // namespace castiron
