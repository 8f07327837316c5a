// A short transform is one matrix product. A long one is a product for each factor of its length (Cooley and
// Tukey), or else a convolution at a length that has such factors (Bluestein).
#include "compiler/import/ops/fourier.h"

#include <numbers>
#include <span>

#include "compiler/import/ops/products.h"
#include "compiler/import/ops/views.h"

namespace castiron::ops {
namespace {

using graph::Builder;

constexpr int64_t kLongestDirect = 512;
constexpr int64_t kPreferredFactor = 64;

// The last axis of two values: real and imaginary.
Expr imaginary_mask(Builder& builder) { return positions(builder, 2).cast(DType::Bool); }

// exp(-2 pi i steps / period), for steps that are not negative. The angle is reduced in integers, so that
// nothing is lost at any length and the roots on the axes are exact.
Expr unit_roots(Expr steps, const Dim& period, DType dtype) {
  // Each part is the cosine of some quarter turns, and so the sine of at most one.
  const Expr quarters = unsqueeze(steps * 4.0, {-1});
  const Expr phase = (quarters + positions(steps.builder(), 2) * period) % (4 * period);
  const Expr rise = abs(phase - 2 * period) - period;
  return sin(rise.cast(DType::Float64) * (std::numbers::pi / 2) / period).cast(dtype);
}

Expr conjugate(Expr z) { return where(imaginary_mask(z.builder()), -z, z); }

Expr times_i(Expr z) { return flip(conjugate(z), z.rank() - 1); }

// The first may be real.
Expr complex_product(Expr a, Expr b) {
  const int last = a.rank() - 1;
  const Expr by_real = narrow(a, last, 0, 1) * b;
  if (a.dim(last) == Dim(1)) return by_real;
  const Expr turned = times_i(b);
  return by_real + narrow(a, last, 1, 1) * turned;
}

// i * j for each row i and column j.
Expr position_products(Builder& builder, const Dim& rows, const Dim& columns) {
  const Expr row = unsqueeze(positions(builder, rows), {1});
  return row * positions(builder, columns);
}

// These take [rows, length, parts], and give the first `count` frequencies as [rows, count, 2].

Expr direct(Expr x, const Dim& count) {
  Builder& builder = x.builder();
  const Dim& length = x.dim(1);
  const Expr table = unit_roots(positions(builder, length), length, x.dtype());
  Expr matrix = gather(table, position_products(builder, length, count) % length, 0);
  if (x.dim(2) == Dim(2)) matrix = concat({matrix, times_i(matrix)}, 1);
  return reshape(matmul(flatten(x, 1), reshape(matrix, {length * x.dim(2), count * 2})),
                 {x.dim(0), count, 2});
}

// The factors' product is the length.
Expr factored(Expr x, std::span<const Dim> factors) {
  const Dim& outer = factors.front();
  if (factors.size() == 1) return direct(x, outer);
  const Dim& rows = x.dim(0);
  const Dim& parts = x.dim(2);
  const Dim inner = product(factors.subspan(1));
  const Expr strided = transpose(reshape(x, {rows, outer, inner, parts}), {0, 2, 1, 3});
  const Expr first =
      reshape(direct(reshape(strided, {rows * inner, outer, parts}), outer), {rows, inner, outer, 2});
  const Expr twiddles = unit_roots(position_products(x.builder(), inner, outer), inner * outer, x.dtype());
  const Expr turned = transpose(complex_product(first, twiddles), {0, 2, 1, 3});
  const Expr second = factored(reshape(turned, {rows * outer, inner, 2}), factors.subspan(1));
  return reshape(transpose(reshape(second, {rows, outer, inner, 2}), {0, 2, 1, 3}), {rows, inner * outer, 2});
}

// Since 2jk = j^2 + k^2 - (k - j)^2, it is a convolution with a chirp.
Expr by_convolution(Expr x, const Dim& count) {
  Builder& builder = x.builder();
  const Dim rows = x.dim(0);
  const Dim length = x.dim(1);
  const Expr needed = Expr(builder, builder.sizes({2 * length}, {})).cast(DType::Float64);
  const Dim side = builder.read_size(binary(graph::BinaryOp::Pow, needed, 1.0 / 3).cast(DType::Int64)) + 1;
  const Shape factors(3, side);
  const Dim padded = product(factors);

  const auto chirp = [&](Expr j) { return unit_roots(j * j % (2 * length), 2 * length, x.dtype()); };
  const Expr signal = complex_product(x, chirp(positions(builder, length)));
  const Expr around = positions(builder, padded);
  const Expr filter = unsqueeze(conjugate(chirp(minimum(around, padded - around))), {0});
  // The filter goes through the same transform, as one more row.
  const Expr spectra = factored(concat({filter, pad_end_with_zeros(signal, 1, padded - length)}, 0), factors);
  const Expr own = narrow(spectra, 0, 1, rows);
  const Expr filtered = complex_product(own, narrow(spectra, 0, 0, 1));
  const Expr convolved = conjugate(narrow(factored(conjugate(filtered), factors), 1, 0, count)) / padded;
  return complex_product(convolved, chirp(positions(builder, count)));
}

// Empty if a prime factor is too long.
Shape short_factors(int64_t length) {
  Shape factors;
  while (length > 1) {
    int64_t factor = kPreferredFactor;
    while (length % factor != 0) --factor;
    for (int64_t next = kPreferredFactor + 1; factor == 1; ++next) {
      if (next > kLongestDirect) return {};
      if (length % next == 0) factor = next;
    }
    factors.emplace_back(factor);
    length /= factor;
  }
  return factors;
}

Expr spectrum(Expr x, const Dim& count) {
  const Dim& length = x.dim(1);
  const auto when_long = [&] {
    const Shape factors = length.is_constant() ? short_factors(length.value()) : Shape();
    return Builder::Values{factors.empty() ? by_convolution(x, count)
                                           : narrow(factored(x, factors), 1, 0, count)};
  };
  // Memory is set aside for both branches, so the matrix must be bounded even when it is not made.
  const auto when_short = [&] {
    const Expr y = direct(narrow(x, 1, 0, min(length, kLongestDirect)), min(count, kLongestDirect));
    return Builder::Values{with_shape(y, {x.dim(0), count, 2}, "spectrum")};
  };
  return x.with(x.builder().branch(length - kLongestDirect, when_long, when_short)[0]);
}

Expr resized(Expr x, const Dim& length) {
  return pad(x, graph::PadMode::Constant, Shape(3, 0), {0, length - x.dim(1), 0});
}

}  // namespace

Expr fourier_transform(Expr signal, int axis, const Fourier& transform) {
  Builder& builder = signal.builder();
  const auto& [length, inverse, one_sided] = transform;
  const Dim& parts = signal.dim(-1);
  if (parts != Dim(1) && parts != Dim(2)) {
    throw signal.invalid(
        text("the last axis of its signal must have size 1 (real) or 2 (complex), but the shape is {}",
             shape_text(signal.shape())));
  }
  builder.require(length - 1, "its length must be positive, but is {}", {length});
  const Dim half = floor_div(length, 2) + 1;
  const Expr moved = move_axis(signal, axis, -2);
  Shape shape = moved.shape();
  Expr x = reshape(moved, {product(std::span(shape).first(shape.size() - 2)), moved.dim(-2), parts});

  if (!inverse) {
    x = spectrum(resized(x, length), one_sided ? half : length);
  } else {
    if (one_sided) {
      // A frequency that has a mirror image counts for both.
      const Expr doubled = unsqueeze(positions(builder, half), {1}) * 2.0;
      const Expr alone = equal(doubled % length, 0.0);
      x = resized(x, half);
      x = where(alone, x, x * 2.0);
    }
    x = spectrum(resized(parts == Dim(2) ? conjugate(x) : x, length), length) / length;
    x = one_sided ? narrow(x, 2, 0, 1) : conjugate(x);
  }
  shape[shape.size() - 2] = x.dim(1);
  shape.back() = x.dim(2);
  return move_axis(reshape(x, shape), -2, axis);
}

}  // namespace castiron::ops
