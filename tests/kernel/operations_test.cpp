// Every pure operation, on every element type and target, against C++.
#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "kernel/column.h"
#include "kernel/machines.h"

namespace castiron::kernel {
namespace {

using test::bits_of;
using test::Column;
using test::Number;

constexpr int kWidest = 16;

struct Case {
  std::string name;
  std::function<Val(Val, Val)> emit;
  std::function<Number(Number, Number)> expect;
  std::function<bool(Number, Number)> is_defined = [](Number, Number) { return true; };
};

std::vector<Number> samples_of(DType element) {
  if (element == DType::Bool) return {0, 1};
  std::vector<Number> samples{0, 1, -1, 2, 3, -7, 100, 0x1234'5678'9abc'def1};
  const int width = 8 * static_cast<int>(dtype_bytes(element));
  if (is_float(element)) {
    const Number infinity = std::numeric_limits<Number>::infinity();
    samples.insert(samples.end(), {-0.0L, 0.3L, -0.3L, 0.5L, -0.5L, 1.5L, 2.5L, -2.5L, 0x1p23L - 0.5L,
                                   0x1p23L + 1, 0x1p52L - 0.5L, 0x1p52L + 1, 3e9L, 1e19L, -1e30L, 1e-40L,
                                   infinity, -infinity, std::nanl("")});
  } else {
    samples.insert(samples.end(),
                   {std::ldexp(1.0L, width - 1), std::ldexp(1.0L, width - 1) - 1, Number(width - 1)});
  }
  for (Number& sample : samples) sample = test::held_as(element, sample);
  return samples;
}

std::vector<Case> comparison_cases() {
  return {
      {"equal", equal, std::equal_to()},
      {"not_equal", not_equal, std::not_equal_to()},
      {"less", less, std::less()},
      {"less_equal", less_equal, std::less_equal()},
      {"select", [](Val a, Val b) { return select(less(a, b), a, b); },
       [](Number a, Number b) { return a < b ? a : b; }},
  };
}

// `operation` on the bits of both operands.
template <typename Operation>
Case wrapping(const char* name, Operation operation) {
  return {name, operation,
          [=](Number a, Number b) { return static_cast<Number>(operation(bits_of(a), bits_of(b))); }};
}

void add_integer_cases(DType element, std::vector<Case>& cases) {
  cases.insert(cases.end(),
               {wrapping("&", std::bit_and()), wrapping("|", std::bit_or()), wrapping("^", std::bit_xor())});
  if (element == DType::Bool) {
    cases.push_back({"~", [](Val a, Val) { return ~a; }, [](Number a, Number) { return a == 0; }});
    return;
  }
  const int width = 8 * static_cast<int>(dtype_bytes(element));
  const auto divides = [=](Number a, Number b) {
    return b != 0 && (b != -1 || a != -std::ldexp(1.0L, width - 1));
  };
  const auto shifts = [=](Number, Number b) { return b >= 0 && b < width; };
  cases.insert(
      cases.end(),
      {
          wrapping("+", std::plus()),
          wrapping("-", std::minus()),
          wrapping("*", std::multiplies()),
          wrapping("negate", [](auto a, auto) { return -a; }),
          wrapping("~", [](auto a, auto) { return ~a; }),
          {"multiply_add", [](Val a, Val b) { return multiply_add(a, b, a); },
           [](Number a, Number b) { return bits_of(a) * bits_of(b) + bits_of(a); }},
          {"abs", [](Val a, Val) { return abs(a); }, [](Number a, Number) { return std::abs(a); }},
          {"floor", [](Val a, Val) { return floor(a); }, [](Number a, Number) { return a; }},
          {"/", std::divides(), [](Number a, Number b) { return (a - std::fmod(a, b)) / b; }, divides},
          {"%", std::modulus(), [](Number a, Number b) { return std::fmod(a, b); }, divides},
          {"<<", [](Val a, Val b) { return a << b; },
           [](Number a, Number b) { return bits_of(a) << bits_of(b); }, shifts},
          {">>", [](Val a, Val b) { return a >> b; },
           [](Number a, Number b) { return std::floor(std::ldexp(a, -static_cast<int>(b))); }, shifts},
      });
}

template <typename Real>
void add_float_cases(bool fused, std::vector<Case>& cases) {
  const auto add = [&](const char* name, const std::function<Val(Val, Val)>& emit,
                       const std::function<Real(Real, Real)>& expect) {
    cases.push_back({name, emit, expect});
  };
  const auto add_unary = [&](const char* name, Val (*emit)(Val), Real (*expect)(Real)) {
    add(name, [=](Val a, Val) { return emit(a); }, [=](Real a, Real) { return expect(a); });
  };
  const auto twice_rounded = [](Real a, Real b) {
    const volatile Real product = a * b;
    return product - a;
  };
  add("+", std::plus(), std::plus());
  add("-", std::minus(), std::minus());
  add("*", std::multiplies(), std::multiplies());
  add("/", std::divides(), std::divides());
  add("a * b - a", [](Val a, Val b) { return a * b - a; }, twice_rounded);
  add(
      "multiply_add", [](Val a, Val b) { return multiply_add(a, b, -a); },
      [=](Real a, Real b) { return fused ? std::fma(a, b, -a) : twice_rounded(a, b); });
  add_unary("negate", [](Val a) { return -a; }, [](Real a) { return -a; });
  add_unary("abs", abs, [](Real a) { return std::abs(a); });
  add_unary("sqrt", sqrt, [](Real a) { return std::sqrt(a); });
  add_unary("floor", floor, [](Real a) { return std::floor(a); });
  add_unary("ceil", ceil, [](Real a) { return std::ceil(a); });
  add_unary("round_even", round_even, [](Real a) { return std::nearbyint(a); });
}

Case conversion(DType from, DType to) {
  Case result{text("convert to {}", dtype_name(to)), [=](Val a, Val) { return convert(a, to); },
              [](Number a, Number) { return a; }};
  if (is_float(from) && is_integer(to)) {
    const Number limit =
        std::ldexp(1.0L, 8 * static_cast<int>(dtype_bytes(to)) - (is_signed_integer(to) ? 1 : 0));
    result.is_defined = [=](Number a, Number) {
      return std::trunc(a) >= (is_signed_integer(to) ? -limit : 0) && a < limit;
    };
  }
  return result;
}

std::vector<Case> cases_of(DType element, bool fused) {
  std::vector<Case> cases = comparison_cases();
  if (element == DType::Float32) add_float_cases<float>(fused, cases);
  if (element == DType::Float64) add_float_cases<double>(fused, cases);
  if (!is_float(element)) add_integer_cases(element, cases);
  for (const DType to : test::kElements) cases.push_back(conversion(element, to));
  return cases;
}

// Every pair of samples for which the case is defined, padded to whole vectors.
std::array<Column, 2> operands_of(const Case& operation, DType element) {
  std::array<Column, 2> operands{Column{element}, Column{element}};
  const auto add = [&](Number a, Number b) {
    operands[0].push(a);
    operands[1].push(b);
  };
  const std::vector<Number> samples = samples_of(element);
  for (const Number a : samples) {
    for (const Number b : samples) {
      if (operation.is_defined(a, b)) add(a, b);
    }
  }
  while (operands[0].size() % kWidest != 0) add(1, 1);
  return operands;
}

void expect_result(const Case& operation, Number a, Number b, DType element, Number actual) {
  const Number expected = test::held_as(element, operation.expect(a, b));
  const bool same = std::isnan(expected)
                        ? std::isnan(actual)
                        : actual == expected && std::signbit(actual) == std::signbit(expected);
  ASSERT_TRUE(same) << operation.name << " of " << a << " and " << b << " gives " << actual << ", not "
                    << expected;
}

void check_cases(const CpuTarget& target, Type type) {
  SCOPED_TRACE(text("{} x {}", dtype_name(type.element), type.lanes));
  const std::vector<Case> cases = cases_of(type.element, target.has_fma);
  std::vector<Column> columns;  // two operands and a result for each case
  const auto kernel = test::build_kernel([&](Builder& b) {
    for (const Case& operation : cases) {
      const auto slot = static_cast<int>(columns.size());
      for (const Column& operand : operands_of(operation, type.element)) columns.push_back(operand);
      const auto count = static_cast<int64_t>(columns.back().size());
      b.loop(b.index(0), b.index(count), type.lanes, [&](Val i) {
        const auto at = [&](Val buffer, DType element) {
          return b.advance(buffer, i * b.index(dtype_bytes(element)));
        };
        const Val left = b.load(type, at(b.buffer(slot, Access::Read), type.element));
        const Val right = b.load(type, at(b.buffer(slot + 1, Access::Read), type.element));
        const Val result = operation.emit(left, right);
        const DType element = result.type().element;
        b.store(at(b.buffer(slot + 2, Access::ReadWrite), element), result);
        columns.push_back({element, std::vector<std::byte>(count * dtype_bytes(element))});
      });
    }
  });
  std::vector<test::Buffer> buffers;
  for (Column& column : columns) buffers.emplace_back(column.bytes);
  test::run_on(target, codegen::compile_kernel(*kernel, target, false), buffers);

  for (size_t c = 0; c < cases.size(); ++c) {
    const Column* const own = &columns[3 * c];
    for (size_t i = 0; i < own[0].size(); ++i) {
      ASSERT_NO_FATAL_FAILURE(expect_result(cases[c], own[0][i], own[1][i], own[2].element, own[2][i]));
    }
  }
}

class Operations : public testing::TestWithParam<CpuTarget> {};
INSTANTIATE_TEST_SUITE_P(Targets, Operations, testing::ValuesIn(test::testable_targets()));

TEST_P(Operations, OnScalars) {
  for (const DType element : test::kElements) check_cases(GetParam(), {element, 1});
}

TEST_P(Operations, OnVectors) {
  for (const DType element : test::kElements) check_cases(GetParam(), {element, kWidest});
  for (const DType element : {DType::Float32, DType::Float64}) check_cases(GetParam(), {element, 2});
}

TEST(Folding, GivesWhatTheOperationsGive) {
  Builder b;
  for (const DType element : test::kElements) {
    if (is_float(element)) continue;
    SCOPED_TRACE(dtype_name(element));
    const auto constant = [&](Number value) {
      return b.integer({element}, static_cast<int64_t>(bits_of(value)));
    };
    for (const Case& operation : cases_of(element, false)) {
      const auto [left, right] = operands_of(operation, element);
      for (size_t i = 0; i < left.size(); ++i) {
        const Val result = operation.emit(constant(left[i]), constant(right[i]));
        const DType to = result.type().element;
        if (is_float(to) && left[i] >= 0x1p63L) continue;  // left to the machine
        const Number folded =
            is_float(to) ? Number{b.real_constant(result).value()}
                         : test::held_as(to, static_cast<Number>(b.integer_constant(result).value()));
        ASSERT_NO_FATAL_FAILURE(expect_result(operation, left[i], right[i], to, folded));
      }
    }
  }
}

TEST_P(Operations, OnLanes) {
  constexpr Type kVector{DType::Int32, 4};
  std::vector<int32_t> input{10, 11, 12, 13, 20, 21, 22, 23};
  std::vector<int32_t> expected;
  const auto kernel = test::build_kernel([&](Builder& b) {
    const auto check = [&](Val value, const std::vector<int32_t>& lanes) {
      b.store(b.advance(b.buffer(1, Access::ReadWrite), 4 * std::ssize(expected)),
              convert(value, DType::Int32));
      expected.insert(expected.end(), lanes.begin(), lanes.end());
    };
    const Val x = b.load(kVector, b.buffer(0, Access::Read));
    const Val y = b.load(kVector, b.advance(b.buffer(0, Access::Read), 16));
    const Val two = b.scalar(0);
    const Val first = extract(x, b.index(0));
    const Val last = extract(y, b.index(3));
    check(b.lane_numbers(kVector), {0, 1, 2, 3});
    check(extract(b.lane_numbers(kVector), two), {2});
    check(extract(x, two), {12});
    check(splat(last, 2), {23, 23});
    check(x + last, {33, 34, 35, 36});
    check(insert(x, two, last), {10, 11, 23, 13});
    check(insert(x, b.index(1), last), {10, 23, 12, 13});
    check(kernel::shuffle(x, y, std::array{7, 0, 4, 3, 3, 5, 1, 2}), {23, 10, 20, 13, 13, 21, 11, 12});
    check(kernel::shuffle(x, y, std::array{5}), {21});
    check(kernel::shuffle(first, last, std::array{1, 0}), {23, 10});
    check(select(less(first, last), y, x), {20, 21, 22, 23});
    check(any(equal(x, first)), {1});
    check(any(equal(y, first)), {0});
    check(extract(less(first, x), two), {1});
    check(bitcast(convert(first, DType::Float32), {DType::Int32}), {0x41200000});
    check(bitcast(last, {DType::UInt8, 4}), {23, 0, 0, 0});
    check(bitcast(x, {DType::Int64, 2}) >> b.index(32), {11, 13});
  });
  std::vector<int32_t> output(expected.size());
  test::run_on(GetParam(), codegen::compile_kernel(*kernel, GetParam(), false), {input, output}, {2});
  EXPECT_EQ(output, expected);
}

}  // namespace
}  // namespace castiron::kernel
