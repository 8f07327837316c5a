// sin, cos and atan. Angles are reduced in float64, and stay accurate however large they are.
#include <bit>
#include <numbers>

#include "compiler/kernel/math/coefficients.h"
#include "compiler/kernel/math/functions.h"

namespace castiron::kernel::math {
namespace {

constexpr double kLargeAngle = 0x1p20;

// angle = quarters * pi/2 + rest, up to whole turns, with |rest| <= pi/4.
struct Angle {
  Val quarters;
  Val rest;
};

// Takes the multiple of pi/2 away in steps whose products are exact.
Angle reduce_small(Val angle) {
  const Val wide = convert(angle, DType::Float64);
  const Val rounder = like(wide, format_of(wide).rounder);
  const Val rounded = multiply_add(wide, like(wide, 2 / std::numbers::pi), rounder);
  const Val count = rounded - rounder;

  const Table steps = table_for(angle, kHalfPiStepsSingle, kHalfPiStepsDouble);
  Val rest = multiply_add(count, like(wide, -steps[0]), wide);
  if (is_single(angle)) {
    rest = multiply_add(count, like(wide, -steps[1]), rest);
  } else {
    rest = (exact_sum(rest, count * -steps[1]) + count * -steps[2] + count * -steps[3]).high;
  }
  return {convert(bits_of(rounded), format_of(angle).bits), convert(rest, angle.type().element)};
}

// The upper 64 bits of a product of two uint64.
Val high_product(Val a, Val b) {
  const auto low = [](Val x) { return x & UINT32_MAX; };
  const Val first = (a >> 32) * low(b) + (low(a) * low(b) >> 32);
  const Val second = low(a) * (b >> 32) + low(first);
  return (a >> 32) * (b >> 32) + (first >> 32) + (second >> 32);
}

// 64 bits of kTwoOverPiWords, from a bit position on.
Val two_over_pi_bits(Val position) {
  Builder& builder = position.builder();
  Val words = splat(like(position, 0), std::bit_ceil(std::size(kTwoOverPiWords)));
  int64_t lane = 0;
  for (const uint64_t word : kTwoOverPiWords)
    words = insert(words, builder.index(lane++), like(position, word));

  const Val first = convert(position >> 6, DType::Int64);
  const Val skipped = position & 63;
  return extract(words, first) << skipped | extract(words, first + 1) >> 1 >> (like(position, 63) - skipped);
}

// Payne and Hanek's method, for one finite angle: its integer significand times the 192 bits of 2/pi that
// matter at its exponent. Earlier bits give whole turns, and later ones too little to see.
Angle reduce_large(Val angle) {
  const Val wide = convert(angle, DType::Float64);
  const Val bits = reinterpret(wide, DType::UInt64);
  constexpr int64_t kHiddenBit = int64_t{1} << 52;
  const Val significand = (bits & (kHiddenBit - 1)) | kHiddenBit;
  // The bit at position p is worth 2^(63 - p); the first one needed is worth 2 once it is scaled.
  const Val position = (bits >> 52) - (1023 + 52) + 62;
  const Val middle_bits = two_over_pi_bits(position + 64);

  // Fixed point with 2 integer bits and 126 fractional ones.
  const Val partial = significand * middle_bits;
  const Val low = partial + high_product(significand, two_over_pi_bits(position + 128));
  const Val carry = convert(less(low, partial), DType::UInt64);
  const Val high = significand * two_over_pi_bits(position) + high_product(significand, middle_bits) + carry;

  // Read as signed, the fraction is the distance from the nearest quarter.
  const Val fraction = reinterpret(high << 2 | low >> 62, DType::Int64);
  const auto real = [](Val piece, double unit) { return convert(piece, DType::Float64) * unit; };
  const Pair distance = exact_sum(real(fraction >> 32, 0x1p-32), real(fraction & UINT32_MAX, 0x1p-64)) +
                        real(low << 2, 0x1p-128);
  return {convert((high + (int64_t{1} << 61)) >> 62, format_of(angle).bits),
          convert((distance * pair_like(wide, kHalfPiPartsDouble)).high, angle.type().element)};
}

// For an angle that is not negative. Large ones are rare, so they go lane by lane behind a branch.
Angle reduce(Val angle) {
  Builder& builder = angle.builder();
  const Angle small = reduce_small(angle);
  const Var quarters = builder.variable(small.quarters);
  const Var rest = builder.variable(small.rest);
  builder.when(any(above(angle, kLargeAngle)), [&] {
    builder.loop(builder.index(0), builder.index(angle.type().lanes), 1, [&](Val lane) {
      const Val one = extract(angle, lane);
      builder.when(above(one, kLargeAngle) & below(one, kInfinity), [&] {
        const Angle large = reduce_large(one);
        quarters.set(insert(quarters.get(), lane, large.quarters));
        rest.set(insert(rest.get(), lane, large.rest));
      });
    });
  });
  return {quarters.get(), rest.get()};
}

// x + x^3 P(x^2)
Val odd_series(Val x, Table coefficients) {
  const Val square = x * x;
  return multiply_add(x, square * polynomial(square, coefficients), x);
}

Val sine_of(Val quarters, Val r) {
  const Val square = r * r;
  const Val sine = odd_series(r, table_for(r, kSinSingle, kSinDouble));
  const Val cosine =
      multiply_add(square, polynomial(square, table_for(r, kCosSingle, kCosDouble)), like(r, 1));
  const Val sign = (quarters & 2) << (bit_width(r.type().element) - 2);
  return flip_sign(select(is(quarters & 1, 0), sine, cosine), sign);
}

}  // namespace

Val sin(Val x) {
  const auto [quarters, rest] = reduce(abs(x));
  return flip_sign(sine_of(quarters, rest), sign_bit(x));
}

Val cos(Val x) {
  const auto [quarters, rest] = reduce(abs(x));
  return sine_of(quarters + 1, rest);
}

// atan(a) = pi/2 - atan(1/a)
Val atan(Val x) {
  const Val a = abs(x);
  const Val is_steep = above(a, 1);
  const Val angle = odd_series(select(is_steep, like(x, 1) / a, a), table_for(x, kAtanSingle, kAtanDouble));
  const Table half_pi = table_for(x, kHalfPiPartsSingle, kHalfPiPartsDouble);
  return copy_sign(select(is_steep, like(x, half_pi[0]) - (angle - half_pi[1]), angle), x);
}

}  // namespace castiron::kernel::math
