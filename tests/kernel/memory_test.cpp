// Loads and stores. Each buffer ends at an inaccessible page, so a masked lane that touched memory would
// crash.
#include <gmock/gmock.h>

#include "kernel/column.h"
#include "kernel/machines.h"

namespace castiron::kernel {
namespace {

using test::Column;
using testing::ElementsAre;

constexpr int kLanes = 16;
constexpr std::array kWidths{DType::Bool, DType::UInt8, DType::Int16, DType::Float32, DType::Float64};

// `count` elements 1, 2, 3, ..., then zeros up to `size`.
Column counting(DType element, int count, int size) {
  Column column{element};
  for (int i = 0; i < size; ++i) column.push(i < count ? i + 1 : 0);
  return column;
}

Val first_lanes(Val count) {
  return less(count.builder().lane_numbers({DType::Int32, kLanes}), convert(count, DType::Int32));
}

class Memory : public testing::TestWithParam<CpuTarget> {
 protected:
  // Copies `count` elements from a buffer that has no more, and to another.
  static void check_tail(const codegen::MachineCode& code, DType element, int count) {
    SCOPED_TRACE(text("{} lanes of {}", count, dtype_name(element)));
    Column source = counting(element, count, count);
    Column copy = counting(element, 0, count);
    Column whole = counting(element, kLanes, kLanes);
    test::run_on(GetParam(), code, {source.bytes, copy.bytes, whole.bytes}, {count});
    EXPECT_EQ(copy.bytes, source.bytes);
    EXPECT_EQ(whole.bytes, counting(element, count, kLanes).bytes);
  }

  // The kernel of check_tail. With `indexed`, it gathers and scatters.
  static codegen::MachineCode tail_copier(DType element, const std::function<Val(Builder&)>& make_mask,
                                          bool indexed = false) {
    const auto kernel = test::build_kernel([&](Builder& b) {
      const Val mask = make_mask(b);
      const Val source = b.buffer(0, Access::Read);
      const Val copy = b.buffer(1, Access::ReadWrite);
      const Val offsets = b.lane_numbers({DType::Int32, kLanes});
      const Val value =
          indexed ? b.gather(element, source, offsets, mask) : b.load({element, kLanes}, source, mask);
      indexed ? b.scatter(copy, offsets, value, mask) : b.store(copy, value, mask);
      b.store(b.buffer(2, Access::ReadWrite), value);
    });
    return codegen::compile_kernel(*kernel, GetParam(), false);
  }
};
INSTANTIATE_TEST_SUITE_P(Targets, Memory, testing::ValuesIn(test::testable_targets()));

TEST_P(Memory, AnUnmaskedOverrunIsCaught) {
  const auto code = tail_copier(DType::Float32, [](Builder&) { return Val(); });
  EXPECT_THAT([&] { check_tail(code, DType::Float32, kLanes - 1); },
              testing::ThrowsMessage<Error>(testing::HasSubstr("wait status")));
}

TEST_P(Memory, RunTimeMasksTouchOnlyTheirLanes) {
  for (const DType element : kWidths) {
    for (const bool indexed : {false, true}) {
      const auto code = tail_copier(element, [](Builder& b) { return first_lanes(b.scalar(0)); }, indexed);
      for (const int count : {0, 11, kLanes}) check_tail(code, element, count);
    }
  }
}

TEST_P(Memory, ConstantMasksTouchOnlyTheirLanes) {
  for (const DType element : kWidths) {
    for (const int count : {0, 1, 7, 12, kLanes}) {
      check_tail(tail_copier(element, [&](Builder& b) { return first_lanes(b.index(count)); }), element,
                 count);
    }
  }
}

TEST_P(Memory, OneNarrowedLaneIsStoredAtItsOwnWidth) {
  const auto kernel = test::build_kernel([](Builder& b) {
    const Val wide = b.load({DType::Int32, kLanes}, b.buffer(0, Access::Read));
    b.store(b.buffer(1, Access::ReadWrite), convert(wide, DType::Int16), first_lanes(b.index(1)));
  });
  Column source = counting(DType::Int32, kLanes, kLanes);
  Column target = counting(DType::Int16, 2, 2);
  test::run_on(GetParam(), codegen::compile_kernel(*kernel, GetParam(), false), {source.bytes, target.bytes},
               {});
  EXPECT_EQ(target.bytes, counting(DType::Int16, 2, 2).bytes);
}

TEST_P(Memory, ScalarMasksTouchAllOrNothing) {
  for (const DType element : kWidths) {
    for (const bool indexed : {false, true}) {
      const auto code =
          tail_copier(element, [](Builder& b) { return less(b.index(0), b.scalar(0)); }, indexed);
      for (const int count : {0, kLanes}) check_tail(code, element, count);
    }
  }
}

TEST_P(Memory, MaskedScalarsMayPointAnywhere) {
  std::vector<float> data{1, 2, 3};
  const auto write = [](Builder& b) {
    const Val buffer = b.buffer(0, Access::ReadWrite);
    const Val outside = b.advance(buffer, 12);
    const Val never = less(b.scalar(0), b.index(0));
    b.prefetch(outside, CacheLevel::L1);
    b.prefetch(b.integer(kPointer, 0), CacheLevel::L2);
    b.store(outside, b.real({DType::Float32}, 9), never);
    b.store(buffer, b.load({DType::Float32}, outside, never));
    b.store(b.advance(outside, -8), b.load({DType::Float32}, b.advance(outside, -4), ~never), ~never);
  };
  test::run_on(GetParam(), write, {data}, {0});
  EXPECT_THAT(data, ElementsAre(0, 3, 3));
}

TEST_P(Memory, AStoreKeepsTheLanesBetweenItsOwn) {
  std::vector<int32_t> data(8, -1);
  const auto write = [](Builder& b) {
    const Val lanes = b.lane_numbers({DType::Int32, 8});
    b.store(b.buffer(0, Access::ReadWrite), lanes,
            equal(lanes % b.integer({DType::Int32}, 3), b.integer({DType::Int32}, 1)));
  };
  test::run_on(GetParam(), write, {data});
  EXPECT_THAT(data, ElementsAre(-1, 1, -1, -1, 4, -1, -1, 7));
}

TEST_P(Memory, OffsetsAreSignedElementCounts) {
  for (const DType offset_type : {DType::Int32, DType::Int64}) {
    Column offsets{offset_type};
    for (const int offset : {1, -2, 0, -1}) offsets.push(offset);
    std::vector<float> source{1, 2, 3, 4};
    std::vector<float> gathered(4);
    std::vector<float> scattered(4);
    const auto write = [&](Builder& b) {
      const Val picks = b.load({offset_type, 4}, b.buffer(0, Access::Read));
      const Val from = b.buffer(1, Access::Read);
      b.store(b.buffer(2, Access::ReadWrite), b.gather(DType::Float32, b.advance(from, 8), picks));
      b.scatter(b.advance(b.buffer(3, Access::ReadWrite), 8), picks, b.load({DType::Float32, 4}, from));
    };
    test::run_on(GetParam(), write, {offsets.bytes, source, gathered, scattered});
    EXPECT_THAT(gathered, ElementsAre(4, 1, 3, 2));
    EXPECT_THAT(scattered, ElementsAre(2, 4, 3, 1));
  }
}

TEST_P(Memory, AnyByteButZeroIsTrue) {
  std::vector<uint8_t> data{0, 1, 2, 255};
  const auto write = [](Builder& b) {
    const Val buffer = b.buffer(0, Access::ReadWrite);
    b.store(buffer, b.load({DType::Bool, 4}, buffer));
  };
  test::run_on(GetParam(), write, {data});
  EXPECT_THAT(data, ElementsAre(0, 1, 1, 1));
}

TEST_P(Memory, APointerThatMayBeWritableSeesStores) {
  std::vector<int64_t> constant{100};
  std::vector<int64_t> total{1};
  const auto write = [](Builder& b) {
    const Val writable = b.buffer(1, Access::ReadWrite);
    const Var source = b.variable(b.buffer(0, Access::Read));
    b.when(equal(b.scalar(0), b.index(3)), [&] { source.set(writable); });
    b.loop(b.index(0), b.scalar(0), 1,
           [&](Val) { b.store(writable, b.load(kIndex, source.get()) * b.index(2)); });
  };
  test::run_on(GetParam(), write, {constant, total}, {3});
  EXPECT_THAT(total, ElementsAre(8));
}

}  // namespace
}  // namespace castiron::kernel
