// Scans, scatters, sorts, recurrences and the narrow types, against values worked out by hand.
#include <gtest/gtest.h>

#include <cmath>

#include "common/graphs.h"
#include "common/tensors.h"
#include "compiler/graph/verify.h"
#include "compiler/reference/reference.h"

namespace castiron::testing {
namespace {

using namespace graph;
using Numbers = std::vector<double>;
using Values = Builder::Values;

class Ordering : public ::testing::Test {
 protected:
  Value given(std::vector<int64_t> shape, const Numbers& values, DType dtype = DType::Float32) {
    return b.constant(floats(std::move(shape), values, dtype));
  }
  Tensor tensor(Value value) {
    const Graph graph = finish(b, value);
    verify(graph);
    return reference::run(graph, {}).front().tensor;
  }
  Numbers result(Value value) { return to_doubles(tensor(value)); }

  Builder b;
};

TEST_F(Ordering, AScanRunsAlongItsAxis) {
  const auto x = [&] { return given({2, 3}, {1, 2, 3, 4, 0, 6}); };
  EXPECT_EQ(result(b.scan(ReduceOp::Sum, x(), -1)), (Numbers{1, 3, 6, 4, 4, 10}));
  EXPECT_EQ(result(b.scan(ReduceOp::Min, x(), 0)), (Numbers{1, 2, 3, 1, 0, 3}));
}

TEST_F(Ordering, AScatterAppliesItsUpdatesInOrder) {
  const auto scatter = [&](double last, std::optional<ReduceOp> op) {
    return result(b.scatter(given({3}, {1, 2, 3}), given({3}, {2, 0, last}, DType::Int64),
                            given({3}, {10, 20, 30}), op));
  };
  EXPECT_EQ(scatter(-1, {}), (Numbers{20, 2, 30}));
  EXPECT_EQ(scatter(-1, ReduceOp::Sum), (Numbers{21, 2, 43}));
  EXPECT_EQ(refusal(ErrorKind::InvalidInput, [&] { scatter(3, {}); }),
            "index 3 is outside an axis of size 3");
}

TEST_F(Ordering, ASortIsStableAndPutsNanLast) {
  const auto x = [&] { return given({5}, {0.0, std::nan(""), -0.0, -1, 7}); };
  EXPECT_EQ(result(b.sort(x(), 5, false)), (Numbers{3, 0, 2, 4, 1}));
  EXPECT_EQ(result(b.sort(x(), 4, true)), (Numbers{1, 4, 0, 2}));
  EXPECT_EQ(refusal(ErrorKind::InvalidModel, [&] { b.sort(x(), 6, true); }),
            "cannot take the first 6 of 5 sorted elements");
}

TEST_F(Ordering, ALaterPhaseSeesTheStateThatAnEarlierOneSet) {
  const auto add_step = [&](const Values& products, const Values& steps, const Values& /*states*/) {
    return Values{b.binary(BinaryOp::Add, products[0], steps[0])};
  };
  const auto add_own = [&](const Values& products, const Values& /*steps*/, const Values& states) {
    return Values{b.binary(BinaryOp::Add, products[0], states[1])};
  };
  const Value shift = given({1, 2, 2}, {0, 1, 0, 0});
  const Value twice = given({1, 2, 2}, {2, 0, 0, 2});
  EXPECT_EQ(result(b.recurrent(given({2, 1, 2}, {1, 2, 0, 0}), {{shift, 0, add_step}, {twice, 0, add_own}},
                               {given({2, 1, 2}, {10, 20, 30, 40})})),
            (Numbers{1, 2, 10, 21, 30, 50, 0, 0, 20, 42, 80, 142}));
}

TEST_F(Ordering, NarrowTypesDecode) {
  const auto decoded = [&](DType dtype, const Numbers& bytes) {
    return result(b.bitcast(given({std::ssize(bytes)}, bytes, DType::UInt8), dtype));
  };
  EXPECT_EQ(decoded(DType::Int4, {7, 8, 15}), (Numbers{7, -8, -1}));
  EXPECT_EQ(decoded(DType::Int2, {1, 2, 3}), (Numbers{1, -2, -1}));
  EXPECT_EQ(decoded(DType::Float4E2M1FN, {1, 7, 13}), (Numbers{0.5, 6, -3}));
  EXPECT_EQ(decoded(DType::Float8E4M3FN, {1, 0x7e, 0xb8}), (Numbers{0x1p-9, 448, -1}));
  EXPECT_EQ(decoded(DType::Float8E4M3FNUZ, {1, 0x7f}), (Numbers{0x1p-10, 240}));
  EXPECT_EQ(decoded(DType::Float8E5M2, {1, 0x7b, 0xfc}), (Numbers{0x1p-16, 57344, -HUGE_VAL}));
  EXPECT_EQ(decoded(DType::Float8E5M2FNUZ, {1, 0x7f}), (Numbers{0x1p-17, 57344}));
  EXPECT_EQ(decoded(DType::Float8E8M0FNU, {0, 127, 254}), (Numbers{0x1p-127, 1, 0x1p127}));
  EXPECT_TRUE(std::isnan(decoded(DType::Float8E4M3FNUZ, {0x80})[0]));
  EXPECT_EQ(result(given({3}, {2.5, 3.5, 1e30}, DType::Float4E2M1FN)), (Numbers{2, 4, 6}));
}

TEST_F(Ordering, NarrowTypesOnlyMove) {
  const Value x = given({2}, {1, 2}, DType::Int4);
  EXPECT_EQ(refusal(ErrorKind::InvalidModel, [&] { b.binary(BinaryOp::Add, x, x); }),
            "add is not defined for int4");
  EXPECT_EQ(refusal(ErrorKind::InvalidModel, [&] { b.cast(x, DType::Int8); }),
            "cast is not defined from int4 to int8");
  EXPECT_EQ(result(b.slice(x, {1}, {-1}, {2})), (Numbers{2, 1}));
}

TEST_F(Ordering, IntegerScalarsAreExact) {
  constexpr int64_t kOdd = (int64_t{1} << 60) + 1;
  EXPECT_EQ(tensor(b.scalar(DType::Int64, -kOdd)).as_integer(0), -kOdd);
  EXPECT_EQ(tensor(b.scalar(DType::UInt64, UINT64_MAX - 1)).as_integer(0), -2);
  EXPECT_EQ(tensor(b.scalar(DType::UInt8, 300)).as_integer(0), 255);
}

}  // namespace
}  // namespace castiron::testing
