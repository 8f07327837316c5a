// The rules of Dim, written as algebra.
#include <gmock/gmock.h>

#include <limits>

#include "dim/printing.h"
#include "support/error.h"

namespace castiron {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
constexpr int64_t kMin = std::numeric_limits<int64_t>::min();

class Algebra : public testing::Test {
 protected:
  const Dim n = Dim::symbol("n");
  const Dim h = Dim::symbol("h");
  const Dim w = Dim::symbol("w");
  const Dim x = Dim::symbol("x");
  const Dim i = Dim::index("i", h);
  const Dim j = Dim::index("j", w);
  const Dim t = Dim::index("t", n);
  const Dim lane = Dim::index("lane", 16);

  // Constant, free, shrunk by a window, strided, and with axes of size 1.
  std::vector<Shape> shapes() const {
    return {{2, 7, 12},
            {n, 56, 56},
            {n, h, w},
            {n, h, h},
            {n, h - 2, w - 2},
            {n, floor_div(h + 1, 2), floor_div(w + 1, 2)},
            {n, floor_div(h - 3, 2) + 1, floor_div(w - 3, 2) + 1},
            {1, h, 1, w},
            {n, 3, h, 4, w}};
  }
};

TEST_F(Algebra, PolynomialsAreCanonical) {
  EXPECT_EQ((h + w) * (h - w), h * h - w * w);
  EXPECT_EQ(h * (w * n), (n * h) * w);
  EXPECT_EQ(n + 1 - n, 1);
  EXPECT_EQ(n * 0, 0);
  EXPECT_EQ(Dim::symbol("n"), n);
  EXPECT_NE(Dim::index("i", 4), Dim::index("i", 5));
  EXPECT_NE(Dim::index("n", 4), n);
  EXPECT_EQ(Dim::index("i", 1), 0);
}

TEST_F(Algebra, OverflowIsAnError) {
  const auto overflows = ThrowsMessage<Error>(HasSubstr("a size does not fit in 64 bits"));
  EXPECT_THAT([&] { return n * kMax * 2; }, overflows);
  EXPECT_THAT([&] { return n + kMax + 1; }, overflows);
  EXPECT_THAT([&] { return floor_div(kMin, -1); }, overflows);
  EXPECT_THAT([&] { return (n * n).evaluate({{"n", int64_t{1} << 40}}); }, overflows);
}

TEST_F(Algebra, DivisionRoundsDown) {
  EXPECT_EQ(floor_div(-7, 2), -4);
  EXPECT_EQ(mod(-7, 2), 1);
  EXPECT_EQ(floor_div(7, -2), -4);
  EXPECT_EQ(mod(7, -2), -1);
  EXPECT_EQ(floor_div(n, 0), 0);
  EXPECT_EQ(mod(n, 0), 0);
  EXPECT_EQ(ceil_div(7, 2), 4);
}

TEST_F(Algebra, DivisionTakesOutMultiples) {
  EXPECT_EQ(floor_div(x * w + j, w), x);
  EXPECT_EQ(mod(x * w + j, w), j);
  EXPECT_EQ(floor_div(x * w + w - 1 - j, w), x);
  EXPECT_EQ(floor_div(n * 2048, 2048), n);
  EXPECT_EQ(floor_div(n * h * w, n), h * w);
  EXPECT_EQ(floor_div(lane, 16), 0);
  EXPECT_EQ(mod(lane + 32, 16), lane);

  const Dim area = (h - 2) * (w - 2);
  const Dim pixel = Dim::index("pixel", area);
  EXPECT_EQ(floor_div(n * area * 8, area), 8 * n);
  EXPECT_EQ(floor_div(x * area + pixel, area), x);
  EXPECT_EQ(mod(x * area + pixel, area), pixel);
}

TEST_F(Algebra, CommonFactorsCancel) {
  EXPECT_EQ(floor_div(16 * t + lane, 64), floor_div(t, 4));
  EXPECT_EQ(mod(16 * t + lane, 64), 16 * mod(t, 4) + lane);
  EXPECT_EQ(floor_div(6 * n + 4 * h + 1, 12), floor_div(3 * n + 2 * h, 6));
  EXPECT_EQ(floor_div(n * h * 6, n * 4), floor_div(3 * h, 2));
  EXPECT_EQ(floor_div(t * w + j, h * w), floor_div(t, h));
  EXPECT_EQ(mod(t * w + j, h * w), mod(t, h) * w + j);
  EXPECT_EQ(floor_div(n * (w - 2), 4 * (w - 2)), floor_div(n, 4));
  EXPECT_EQ(floor_div(t * (w - 2) + Dim::index("k", w - 2), h * (w - 2)), floor_div(t, h));
}

TEST_F(Algebra, NestedDivisionsMerge) {
  EXPECT_EQ(floor_div(floor_div(x, 3) + 2, 5), floor_div(x + 6, 15));
  EXPECT_EQ(floor_div(floor_div(x, w), h), floor_div(x, h * w));
  EXPECT_EQ(ceil_div(ceil_div(h, 2), 2), ceil_div(h, 4));
  EXPECT_EQ(floor_div(h + 2 * 3 - 7, 2) + 1, ceil_div(h, 2));
  EXPECT_EQ(-floor_div(-h, 3), ceil_div(h, 3));
  EXPECT_EQ(mod(mod(x, 12), 4), mod(x, 4));
  EXPECT_EQ(mod(mod(x, h * w), w), mod(x, w));
  EXPECT_EQ(floor_div(mod(x, 12), 4), mod(floor_div(x, 4), 3));
  EXPECT_EQ(floor_div(mod(x, h * w), w), mod(floor_div(x, w), h));
}

TEST_F(Algebra, ExtremaResolveAndAbsorb) {
  EXPECT_EQ(min(n, n + 1), n);
  EXPECT_EQ(max(i, h - 1), h - 1);
  EXPECT_EQ(max(n - floor_div(n, 2), 0), n - floor_div(n, 2));
  EXPECT_EQ(min(h, w), min(w, h));
  EXPECT_EQ(min(min(h, w), n), min(h, min(w, n)));
  EXPECT_EQ(min(min(h, w), h), min(h, w));
  EXPECT_EQ(max(min(h, w), h), h);
  EXPECT_EQ(min(min(n, 8), 5), min(n, 5));
  EXPECT_EQ(max(max(n - 1, 0) - 1, 0), max(n - 2, 0));
}

TEST_F(Algebra, SliceLimitsDoNotOverflow) {
  for (const Dim& size : {n, 3 * h * w, floor_div(h + 1, 2)}) {
    EXPECT_EQ(min(size, kMax), size);
    EXPECT_EQ(min(size - 1, kMax), size - 1);
    EXPECT_EQ(max(size, kMin), size);
  }
  EXPECT_EQ(max(n + kMin, 0), 0);
  EXPECT_EQ(max(h * w - kMax, -1), -1);
  EXPECT_TRUE(provably_less(kMin, n));
  EXPECT_FALSE(provably_at_most(kMax, n - 5));
  EXPECT_EQ(ceil_div(n, kMax).evaluate({{"n", 0}}), 0);
  EXPECT_EQ(ceil_div(n, kMax).evaluate({{"n", 9}}), 1);
}

TEST_F(Algebra, ProofsUseSymbolicBounds) {
  EXPECT_TRUE(provably_less(i * w + j, h * w));
  EXPECT_TRUE(provably_less((t * h + i) * w + j, n * h * w));
  EXPECT_TRUE(provably_less(6 * Dim::index("t", 8) + 5, 49));
  EXPECT_TRUE(provably_less(mod(x, w), w));
  EXPECT_TRUE(provably_at_most(2 * floor_div(n, 2), n));
  EXPECT_TRUE(provably_at_most(n, 16 * ceil_div(n, 16)));
  EXPECT_TRUE(provably_less(16 * Dim::index("t", ceil_div(n, 16)), n));
  EXPECT_TRUE(provably_less(16 * Dim::index("t", floor_div(n, 16)) + lane, n));
  EXPECT_TRUE(provably_less(2 * Dim::index("o", floor_div(h - 3, 2) + 1) + 2, h));
  EXPECT_TRUE(provably_less(floor_div(Dim::index("m", n * h * w), h * w) * w + j, n * w));
  EXPECT_TRUE(provably_at_most(i, i * w + j));
  EXPECT_TRUE(provably_nonnegative(x * (w - 2) + Dim::index("k", w - 2)));
  EXPECT_TRUE(provably_at_most(n, min(n, 1) + max(n - 1, 0)));
  EXPECT_TRUE(provably_at_most(min(n, 1) + max(n - 1, 0), n));

  EXPECT_FALSE(provably_less(0, n));
  EXPECT_FALSE(provably_at_most(h, h * w));
  EXPECT_FALSE(provably_less(16 * Dim::index("t", ceil_div(n, 16)) + lane, n));
}

TEST_F(Algebra, RecombineUndoesDelinearize) {
  for (const Shape& shape : shapes()) {
    const Dim m = Dim::index("m", product(shape));
    for (const Dim& position : {m, 16 * t + lane, 4 * t + 3, 6 * t + lane}) {
      const Dim offset = linearize(delinearize(position, shape), shape);
      EXPECT_EQ(recombine(offset * 64 + 5), position * 64 + 5) << shape_text(shape);
      EXPECT_EQ(recombine(offset * x), position * x) << shape_text(shape);
      EXPECT_EQ(recombine(min(offset, x)), min(position, x)) << shape_text(shape);
    }
  }
}

TEST_F(Algebra, RecombineMergesNeighbouringAxes) {
  for (const Shape& shape : {Shape{n, 7, 12}, Shape{n, h, w}, Shape{n, ceil_div(h, 2), ceil_div(w, 2)}}) {
    const Dim m = Dim::index("m", product(shape));
    const auto at = delinearize(m, shape);
    EXPECT_EQ(recombine(at[0] * shape[1] + at[1]), floor_div(m, shape[2]));
    const Dim area = shape[1] * shape[2];
    const Dim pixel = at[1] * shape[2] + at[2];
    EXPECT_EQ(recombine(3 * pixel + x), 3 * mod(m, area) + x);
    // A quotient that is needed anyway gives the remainder without a second division.
    EXPECT_EQ(recombine(3 * pixel + x * at[0]), 3 * (m - area * at[0]) + x * at[0]);
    EXPECT_EQ(recombine(at[0] * shape[2] + at[2]), at[0] * shape[2] + at[2]);
  }
}

TEST_F(Algebra, DelinearizeUndoesLinearize) {
  for (const Shape& shape : shapes()) {
    std::vector<Dim> index;
    for (const Dim& size : shape) index.push_back(Dim::index("i" + std::to_string(index.size()), size));
    EXPECT_EQ(delinearize(linearize(index, shape), shape), index) << shape_text(shape);
  }
}

TEST_F(Algebra, DelinearizeSkipsNeedlessWork) {
  EXPECT_THAT(delinearize(x, Shape{1, h, 1, 5}), ElementsAre(0, floor_div(x, 5), 0, mod(x, 5)));
  EXPECT_THAT(delinearize(x, Shape{3, 0, w}), ElementsAre(0, 0, 0));
  EXPECT_THAT(delinearize(x, Shape{}), ElementsAre());
  EXPECT_EQ(product(Shape{kMax, kMax, 0}), 0);
}

TEST_F(Algebra, SubstitutionSimplifiesAndReachesExtents) {
  const auto fix_width = [](const Atom& atom) {
    return atom.name == "w" ? std::optional<Dim>(8) : std::nullopt;
  };
  EXPECT_EQ(floor_div(i * w + j, 8).substitute(fix_width), i);
  EXPECT_THAT((j + min(n, x)).names(), ElementsAre("j", "n", "x"));
  EXPECT_TRUE(mod(n, h).depends_on("h"));
  EXPECT_FALSE(j.depends_on("w"));
  EXPECT_THAT([&] { return n.evaluate({}); },
              ThrowsMessage<InternalError>(HasSubstr("no value is given for 'n'")));
}

TEST_F(Algebra, SharedSubexpressionsAreWalkedOnce) {
  Dim size = n;
  int64_t expected = 1000;
  for (int step = 0; step < 40; ++step) {
    size = max(size - 3, mod(size, 7 + step));
    expected = std::max(expected - 3, expected % (7 + step));
  }
  EXPECT_THAT(size.names(), ElementsAre("n"));
  EXPECT_EQ(size.evaluate({{"n", 1000}}), expected);
}

TEST_F(Algebra, PrintsAsPython) {
  EXPECT_EQ((2 * n + 1).to_string(), "2*n + 1");
  EXPECT_EQ((n - h * w - 3).to_string(), "-h*w + n - 3");
  EXPECT_EQ(floor_div(h + 1, 2).to_string(), "(h + 1) // 2");
  EXPECT_EQ((-floor_div(h, 2)).to_string(), "-(h // 2)");
  EXPECT_EQ((n * mod(x, h * w)).to_string(), "n*(x % (h*w))");
  EXPECT_EQ(min(4, n).to_string(), "min(n, 4)");
  EXPECT_EQ(Dim(kMin).to_string(), "-9223372036854775808");
  EXPECT_EQ(shape_text(Shape{n, 0, 224}), "[n, 0, 224]");
}

}  // namespace
}  // namespace castiron
