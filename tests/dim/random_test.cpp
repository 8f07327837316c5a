// Random expressions, each carried along with its plainly computed value at a set of points.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "dim/printing.h"

namespace castiron {
namespace {

constexpr int kPoints = 24;
constexpr int kSeeds = 60;
constexpr int kStepsPerSeed = 60;

// Nothing where some divisor is zero, since rewrites may assume that none is.
using Value = std::optional<int64_t>;

struct Expression {
  Dim dim;
  std::vector<Value> values;
  std::string source;
};

Value plain_floor_div(int64_t a, int64_t b) {
  if (b == 0) return std::nullopt;
  return static_cast<int64_t>(std::floor(static_cast<double>(a) / static_cast<double>(b)));
}

Value plain_mod(int64_t a, int64_t b) {
  const Value quotient = plain_floor_div(a, b);
  return quotient ? Value(a - b * *quotient) : std::nullopt;
}

struct Operation {
  const char* name;
  Dim (*symbolic)(const Dim&, const Dim&);
  Value (*plain)(int64_t, int64_t);
};

const Operation kAdd{"add", operator+, [](int64_t a, int64_t b) { return Value(a + b); }};
const Operation kSubtract{"sub", operator-, [](int64_t a, int64_t b) { return Value(a - b); }};
const Operation kMultiply{"mul", operator*, [](int64_t a, int64_t b) { return Value(a * b); }};
const Operation kDivide{"div", floor_div, plain_floor_div};
const Operation kDivideUp{"ceil_div", ceil_div, [](int64_t a, int64_t b) {
                            return b > 0 ? plain_floor_div(a + b - 1, b) : std::nullopt;
                          }};
const Operation kMod{"mod", mod, plain_mod};
const Operation kMin{"min", min, [](int64_t a, int64_t b) { return Value(std::min(a, b)); }};
const Operation kMax{"max", max, [](int64_t a, int64_t b) { return Value(std::max(a, b)); }};

Expression combine(const Operation& operation, const Expression& a, const Expression& b) {
  Expression result{
      operation.symbolic(a.dim, b.dim), {}, operation.name + ("(" + a.source + ", " + b.source + ")")};
  for (int point = 0; point < kPoints; ++point) {
    const Value left = a.values[point];
    const Value right = b.values[point];
    result.values.push_back(left && right ? operation.plain(*left, *right) : std::nullopt);
  }
  return result;
}

Expression constant(int64_t value) {
  return {value, std::vector<Value>(kPoints, value), std::to_string(value)};
}

class Generator {
 public:
  explicit Generator(int seed) : random_(seed) {
    for (const int64_t value : {1, 2, 2, 3, 4, 4, 6, 8, 12, -3}) sizes_.push_back(constant(value));
    const Expression h = symbol("h");
    const Expression w = symbol("w");
    const Expression narrower = combine(kSubtract, w, constant(2));
    const Expression area = combine(kMultiply, h, w);
    sizes_.insert(sizes_.end(),
                  {h, w, narrower, area, combine(kMultiply, narrower, combine(kSubtract, h, constant(3))),
                   combine(kMultiply, w, constant(4)), combine(kDivide, h, constant(2))});
    pool_ = {h,
             w,
             symbol("n"),
             index("i", h),
             index("j", w),
             index("k", narrower),
             index("m", area),
             index("lane", constant(4)),
             index("t", pick(sizes_))};
  }

  // Mostly the strides and divisions of real index arithmetic, so that the rules fire.
  Expression next() {
    Expression result = build(pick(pool_), pick(pool_), pick(sizes_));
    const bool small =
        std::ranges::all_of(result.values, [](Value v) { return std::abs(v.value_or(0)) < 2000; });
    if (small && result.source.size() < 150) pool_.push_back(result);
    return result;
  }

  const Expression& earlier() { return pick(pool_); }
  const Expression& size() { return pick(sizes_); }
  int64_t evaluate(const Dim& dim, int point) const { return dim.evaluate(points_[point]); }

  // `dim` with one name replaced by its value at `point`.
  Dim fix(const Dim& dim, const std::string& name, int point) const {
    return dim.substitute([&](const Atom& atom) {
      return atom.name == name ? std::optional<Dim>(points_[point].at(name)) : std::nullopt;
    });
  }

 private:
  Expression build(const Expression& a, const Expression& b, const Expression& size) {
    const auto strided = [&](const Expression& high, const Expression& low) {
      return combine(kAdd, combine(kMultiply, high, size), low);
    };
    switch (random_() % 12) {
      case 0: return combine(kAdd, a, b);
      case 1: return combine(kSubtract, a, random_() % 2 == 0 ? b : size);
      case 2: return combine(kSubtract, size, a);
      case 3: return strided(a, b);
      case 4: return combine(random_() % 4 == 0 ? kDivideUp : kDivide, a, size);
      case 5: return combine(kMod, a, size);
      case 6: return combine(random_() % 2 == 0 ? kMin : kMax, a, random_() % 2 == 0 ? b : size);
      case 7: return combine(random_() % 2 == 0 ? kDivide : kMod, a, b);
      case 8: return strided(combine(kDivide, a, size), combine(kMod, a, size));
      case 9: return strided(combine(kMod, combine(kDivide, a, size), pick(sizes_)), combine(kMod, a, size));
      case 10: return combine(kDivide, strided(a, b), combine(kMultiply, size, pick(sizes_)));
      default: return combine(kMod, strided(a, b), combine(kMultiply, size, pick(sizes_)));
    }
  }

  const Expression& pick(const std::vector<Expression>& from) { return from[random_() % from.size()]; }

  Expression symbol(const std::string& name) {
    Expression result = index(name, constant(10));
    result.dim = Dim::symbol(name);
    return result;
  }

  // An index has no value where its extent is empty. Its ends are where bounds fail, so they are favoured.
  Expression index(const std::string& name, const Expression& extent) {
    Expression result{Dim::index(name, extent.dim), {}, name};
    for (int point = 0; point < kPoints; ++point) {
      const int64_t size = extent.values[point].value_or(0);
      const int64_t drawn = static_cast<int64_t>(random_() % (std::max<int64_t>(size, 0) + 2)) - 1;
      const int64_t value = std::max<int64_t>(std::min(drawn, size - 1), 0);
      points_[point][name] = value;
      result.values.push_back(size > 0 ? Value(value) : std::nullopt);
    }
    return result;
  }

  std::mt19937 random_;
  std::vector<std::map<std::string, int64_t>> points_{kPoints};
  std::vector<Expression> sizes_;
  std::vector<Expression> pool_;
};

TEST(RandomDims, SimplifyingKeepsTheValue) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    Generator generator(seed);
    for (int step = 0; step < kStepsPerSeed; ++step) {
      const Expression expression = generator.next();
      const Dim recombined = recombine(expression.dim);
      const DimRange range = value_range(expression.dim);
      for (int point = 0; point < kPoints; ++point) {
        const Value value = expression.values[point];
        if (!value) continue;
        ASSERT_EQ(generator.evaluate(expression.dim, point), *value)
            << expression.source << " = " << expression.dim;
        ASSERT_EQ(generator.evaluate(recombined, point), *value) << expression.source << " = " << recombined;
        ASSERT_TRUE(range.low <= *value && *value <= range.high) << expression.source;
      }
    }
  }
}

TEST(RandomDims, SubstitutingKeepsTheValue) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    Generator generator(seed);
    for (int step = 0; step < kStepsPerSeed; ++step) {
      const Expression expression = generator.next();
      const int point = step % kPoints;
      if (!expression.values[point]) continue;
      for (const std::string& name : expression.dim.names()) {
        ASSERT_EQ(generator.evaluate(generator.fix(expression.dim, name, point), point),
                  expression.values[point])
            << expression.source << " with " << name << " fixed";
      }
    }
  }
}

// What a kernel does with a view: split a position over one shape, and sum the parts with other strides.
TEST(RandomDims, DelinearizedPositionsKeepTheirOffsets) {
  for (int seed = 0; seed < kSeeds; ++seed) {
    Generator generator(seed);
    for (int step = 0; step < kStepsPerSeed / 3; ++step) {
      const Expression position = generator.next();
      const Expression rows = generator.size();
      const Expression columns = generator.size();
      const Expression row_stride = step % 2 == 0 ? columns : generator.size();
      const Expression plane_stride = step % 3 == 0 ? combine(kMultiply, rows, row_stride) : generator.size();
      const auto at = delinearize(position.dim, Shape{Dim::symbol("planes"), rows.dim, columns.dim});
      const Dim offset = recombine(at[0] * plane_stride.dim + at[1] * row_stride.dim + at[2]);

      const Expression line = combine(kDivide, position, columns);
      const Expression expected =
          combine(kAdd, combine(kMultiply, combine(kDivide, line, rows), plane_stride),
                  combine(kAdd, combine(kMultiply, combine(kMod, line, rows), row_stride),
                          combine(kMod, position, columns)));
      for (int point = 0; point < kPoints; ++point) {
        if (!expected.values[point] || rows.values[point] < 1 || columns.values[point] < 1) continue;
        ASSERT_EQ(generator.evaluate(offset, point), expected.values[point])
            << expected.source << " = " << offset;
      }
    }
  }
}

// The claim tried is the closest one that some point refutes, where an unsound proof is likeliest.
TEST(RandomDims, NothingFalseIsProved) {
  int tight_proofs = 0;
  for (int seed = 0; seed < kSeeds; ++seed) {
    Generator generator(seed);
    for (int step = 0; step < kStepsPerSeed; ++step) {
      const Expression a = generator.next();
      const Expression& b = generator.earlier();
      for (const Expression& claim : {a, combine(kSubtract, a, b), combine(kSubtract, b, a)}) {
        Value lowest;
        for (const Value value : claim.values) {
          if (value && (!lowest || value < lowest)) lowest = value;
        }
        if (!lowest) continue;
        ASSERT_FALSE(provably_less(*lowest, claim.dim)) << claim.source << " reaches " << *lowest;
        if (value_range(claim.dim).low < *lowest && provably_at_most(*lowest, claim.dim)) ++tight_proofs;
      }
    }
  }
  EXPECT_GT(tight_proofs, 100) << "the claims must be ones that the prover can nearly reach";
}

}  // namespace
}  // namespace castiron
