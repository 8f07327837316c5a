// Making and comparing tensors in tests.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <random>
#include <utility>
#include <vector>

#include "support/tensor.h"

namespace castiron::testing {

// Uniform in [low, high), and rounded down for integers and bool. A seed gives the same values everywhere.
inline Tensor random_tensor(DType dtype, std::vector<int64_t> shape, uint64_t seed, double low, double high) {
  Tensor tensor(dtype, std::move(shape));
  std::mt19937_64 generator(seed);
  const bool whole = !is_float(dtype);
  for (int64_t i = 0; i < tensor.size(); ++i) {
    const double value = low + (high - low) * 0x1p-53 * static_cast<double>(generator() >> 11U);
    tensor.set_double(i, whole ? std::floor(value) : value);
  }
  return tensor;
}

// Floats in [-1, 1), signed integers in [-100, 100], unsigned ones in [0, 200], and either bool.
inline Tensor random_tensor(DType dtype, std::vector<int64_t> shape, uint64_t seed) {
  if (is_float(dtype)) return random_tensor(dtype, std::move(shape), seed, -1, 1);
  if (is_signed_integer(dtype)) return random_tensor(dtype, std::move(shape), seed, -100, 101);
  return random_tensor(dtype, std::move(shape), seed, 0, dtype == DType::Bool ? 2 : 201);
}

inline Tensor floats(std::vector<int64_t> shape, const std::vector<double>& values,
                     DType dtype = DType::Float32) {
  return Tensor::from_doubles(dtype, std::move(shape), values);
}

inline Tensor integers(std::vector<int64_t> shape, const std::vector<int64_t>& values,
                       DType dtype = DType::Int64) {
  return Tensor::from_integers(dtype, std::move(shape), values);
}

inline std::vector<double> to_doubles(const Tensor& tensor) {
  std::vector<double> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.as_double(i);
  return values;
}

inline std::vector<int64_t> to_integers(const Tensor& tensor) {
  std::vector<int64_t> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.as_integer(i);
  return values;
}

// The same type, shape and bits.
inline bool identical(const Tensor& a, const Tensor& b) {
  return a.dtype() == b.dtype() && a.shape() == b.shape() && std::ranges::equal(a.bytes(), b.bytes());
}

// |actual - expected| / |expected| in the L2 norm. It is infinite if the types or shapes differ, or if a NaN
// or an infinity in either tensor is not matched in the other.
inline double relative_error(const Tensor& actual, const Tensor& expected) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) return kInfinity;
  // The squares of large and of tiny doubles need the longer exponent.
  long double difference = 0;
  long double magnitude = 0;
  for (int64_t i = 0; i < expected.size(); ++i) {
    const long double got = actual.as_double(i);
    const long double wanted = expected.as_double(i);
    if (std::isfinite(got) && std::isfinite(wanted)) {
      difference += (got - wanted) * (got - wanted);
      magnitude += wanted * wanted;
    } else if (got != wanted && !(std::isnan(got) && std::isnan(wanted))) {
      return kInfinity;
    }
  }
  return difference == 0 ? 0 : static_cast<double>(std::sqrt(difference / magnitude));
}

}  // namespace castiron::testing
