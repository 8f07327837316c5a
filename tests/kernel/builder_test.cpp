// What the builder folds, shares and refuses. Nothing here is compiled.
#include <gmock/gmock.h>

#include "kernel/jit.h"

namespace castiron::kernel {
namespace {

constexpr Type kFloat{DType::Float32};

std::string fingerprint_of(const test::KernelWriter& write) {
  return fingerprint(*test::build_kernel(write));
}

// A kernel that stores its scalar plus `addend`.
void write_sum(Builder& b, int64_t addend) {
  b.store(b.buffer(0, Access::ReadWrite), b.scalar(0) + b.index(addend));
}

TEST(Builder, FoldsIdentities) {
  Builder b;
  const Val x = b.scalar(0);
  const Val flag = less(x, b.scalar(1));
  for (const Val same : {x + b.index(0), b.index(1) * x, x / b.index(1), x << b.index(0), x & b.index(-1),
                         x + b.index(3) - b.index(3), select(b.boolean(true), x, b.scalar(1)),
                         select(flag, x, x), convert(x, DType::Int64)}) {
    EXPECT_EQ(same.id(), x.id());
  }
  EXPECT_EQ((b.boolean(true) & flag).id(), flag.id());
  EXPECT_EQ(b.integer_constant(b.boolean(true) | flag), 1);
  EXPECT_EQ(b.integer_constant(x * b.index(0)), 0);
  EXPECT_EQ(b.integer_constant((x + b.index(9)) - (x + b.index(4))), 5);
}

TEST(Builder, LeavesAloneWhatWouldChangeOrTrap) {
  Builder b;
  const Val x = b.load(kFloat, b.buffer(0, Access::Read));
  EXPECT_NE((x + b.real(kFloat, 0)).id(), x.id());  // -0 + 0 is +0
  EXPECT_EQ(b.real_constant(x * b.real(kFloat, 0)), std::nullopt);
  EXPECT_EQ(b.integer_constant(b.index(1) / b.index(0)), std::nullopt);
  EXPECT_EQ(b.integer_constant(b.index(INT64_MIN) / b.index(-1)), std::nullopt);
}

TEST(Builder, SharesValuesOnlyWithinReach) {
  Builder b;
  const auto square = [&] { return (b.scalar(0) * b.scalar(0)).id(); };
  int32_t inside = 0;
  b.when(less(b.scalar(0), b.index(0)), [&] { inside = square(); });
  const int32_t outside = square();
  EXPECT_NE(outside, inside);
  b.when(less(b.scalar(0), b.index(0)), [&] { EXPECT_EQ(square(), outside); });
}

TEST(Builder, FingerprintsTellKernelsApartByWhatTheyDo) {
  const std::string plain = fingerprint_of([](Builder& b) { write_sum(b, 1); });
  EXPECT_NE(plain, fingerprint_of([](Builder& b) { write_sum(b, 2); }));
  EXPECT_EQ(plain, fingerprint_of([](Builder& b) {
              write_sum(b, 1);
              const Var unread = b.variable(b.scalar(1));
              b.loop(b.index(0), b.scalar(2), 1, [&](Val i) { unread.set(i); });
              b.when(b.boolean(false), [&] { write_sum(b, 3); });
              b.store(b.buffer(1, Access::ReadWrite), b.index(4), b.boolean(false));
            }));
}

void expect_misuse(const test::KernelWriter& write, const std::string& message) {
  EXPECT_THAT([&] { test::build_kernel(write); },
              testing::ThrowsMessage<InternalError>(testing::HasSubstr(message)));
}

Val floats(Builder& b, int lanes = 1) { return b.real(kFloat.with_lanes(lanes), 1); }
Val memory(Builder& b) { return b.buffer(0, Access::ReadWrite); }

TEST(Builder, RefusesWrongTypes) {
  expect_misuse([](Builder& b) { floats(b) + b.index(1); }, "applies + to float32 and int64");
  expect_misuse([](Builder& b) { floats(b, 4) * floats(b, 8); }, "applies * to float32x4 and float32x8");
  expect_misuse([](Builder& b) { floats(b) % floats(b); }, "applies % to float32");
  expect_misuse([](Builder& b) { b.boolean(true) + b.boolean(true); }, "applies + to bool");
  expect_misuse([](Builder& b) { memory(b) + memory(b); }, "applies + to pointer");
  expect_misuse([](Builder& b) { sqrt(b.index(4)); }, "applies sqrt to int64");
  expect_misuse([](Builder& b) { select(b.index(1), floats(b), floats(b)); }, "applies select to int64");
  expect_misuse([](Builder& b) { floats(b, 3); }, "cannot hold a value of type float32x3");
  expect_misuse([](Builder& b) { convert(floats(b), DType::Float16); },
                "cannot hold a value of type float16");
  expect_misuse([](Builder& b) { bitcast(floats(b), kIndex); }, "casts the bits of float32 to int64");
  expect_misuse([](Builder& b) { splat(floats(b, 4), 8); }, "splats float32x4 to 8 lanes");
  expect_misuse([](Builder& b) { b.variable(floats(b)).set(b.index(0)); },
                "sets a float32 variable to int64");
  expect_misuse([](Builder& b) { b.load(kFloat, b.index(0)); }, "applies load to int64");
  expect_misuse([](Builder& b) { b.store(memory(b), floats(b, 4), splat(b.boolean(true), 8)); },
                "applies masking to boolx8");
  expect_misuse([](Builder& b) { b.gather(DType::Float32, memory(b), floats(b, 4)); },
                "applies indexing to float32x4");
  expect_misuse([](Builder& b) { b.when(b.index(1), {}); }, "applies when to int64");
}

TEST(Builder, RefusesWrongNumbers) {
  expect_misuse([](Builder& b) { extract(floats(b, 4), b.index(4)); }, "uses lane 4 of 4");
  expect_misuse([](Builder& b) { kernel::shuffle(floats(b, 4), floats(b, 4), std::array{0, 8}); },
                "picks lane 8 of 8");
  expect_misuse([](Builder& b) { b.loop(b.index(0), b.index(9), 0, {}); }, "has the step 0");
  expect_misuse([](Builder& b) { b.scalar(-1); }, "asks for scalar -1");
}

TEST(Builder, RefusesValuesOutOfReach) {
  expect_misuse([](Builder& b) { b.index(1) + Val(); }, "uses an empty value");
  expect_misuse([](Builder&) { Var().get(); }, "uses an empty value");
  expect_misuse([](Builder& b) { b.store(memory(b), Builder().scalar(0)); },
                "uses a value of another kernel");
  expect_misuse([](Builder& b) { b.when(less(b.scalar(0), b.index(0)), [&] { b.finish(); }); },
                "finished inside one of its blocks");
  expect_misuse(
      [](Builder& b) {
        Val escaped;
        b.loop(b.index(0), b.scalar(0), 1, [&](Val i) { escaped = i; });
        b.store(memory(b), escaped);
      },
      "outside the block that made it");
}

TEST(Builder, RefusesToWriteToAReadOnlyBuffer) {
  expect_misuse([](Builder& b) { b.store(memory(b), b.load(kFloat, b.buffer(0, Access::Read))); },
                "both as read-only and as writable");
  expect_misuse([](Builder& b) { b.store(b.advance(b.buffer(0, Access::Read), b.scalar(0)), floats(b)); },
                "writes to a read-only buffer");
}

}  // namespace
}  // namespace castiron::kernel
