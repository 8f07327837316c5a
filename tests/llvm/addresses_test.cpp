// Seeded random loops, whose addresses the compiler rewrites, against the same loops in C++.
#include <gmock/gmock.h>

#include <random>

#include "kernel/machines.h"

namespace castiron::kernel {
namespace {

constexpr int64_t kMiddle = 8192;

// constant + scalar * multiple, where the scalar is known only at run time.
struct Term {
  int64_t constant;
  int64_t multiple;
};

// Reads data[start + counter * stride + outer], in some iterations or in all.
struct Read {
  Term start;
  Term stride;
  bool conditional;
};

// Each loop also reads through a cursor, which it moves on and leaves to the next loop.
struct Loop {
  Term begin;
  Term end;
  int64_t step;
  Term cursor_stride;
  int64_t cursor_moves;
  bool as_while;
  std::vector<Read> reads;
};

std::vector<Loop> random_loops(std::mt19937& random) {
  const auto between = [&](int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random() % (high - low + 1));
  };
  const auto term = [&] { return Term{between(-4, 4), between(0, 1) * between(-2, 2)}; };
  std::vector<Loop> loops(3);
  for (Loop& loop : loops) {
    loop = {
        term(), {between(4, 12), between(0, 1)}, between(1, 3), term(), between(1, 3), between(0, 4) == 0};
    const Term stride = term();
    const bool evenly_spaced = between(0, 1) == 0;
    for (int64_t row = 0, rows = between(1, 9); row < rows; ++row) {
      const int64_t place = evenly_spaced ? row : between(-20, 20);
      loop.reads.push_back({{0, place}, stride, between(0, 7) == 0});
      if (between(0, 1) == 0) loop.reads.push_back({{between(-3, 3), place}, stride, false});
    }
    if (between(0, 1) == 0) loop.reads.push_back({term(), term(), false});
  }
  return loops;
}

uint64_t expected_hash(const std::vector<Loop>& loops, const std::vector<uint64_t>& data, int64_t scalar) {
  const auto value = [&](Term term) { return term.constant + scalar * term.multiple; };
  uint64_t hash = 0;
  int64_t cursor = kMiddle;
  for (int64_t outer = 0; outer < scalar; ++outer) {
    for (const Loop& loop : loops) {
      for (int64_t i = value(loop.begin); i < value(loop.end); i += loop.step) {
        for (const Read& read : loop.reads) {
          if (!read.conditional || (i & 1) == 0)
            hash = hash * 31 + data.at(kMiddle + value(read.start) + i * value(read.stride) + outer);
        }
        for (int64_t move = 0; move < loop.cursor_moves; ++move) {
          cursor += value(loop.cursor_stride);
          hash = hash * 31 + data.at(cursor);
        }
      }
    }
  }
  return hash * 31 + data.at(cursor);
}

void write_hash(Builder& b, const std::vector<Loop>& loops) {
  const auto value = [&](Term term) { return b.index(term.constant) + b.scalar(0) * b.index(term.multiple); };
  const auto at = [&](Val pointer, Val elements) { return b.advance(pointer, elements * b.index(8)); };
  const Val middle = at(b.buffer(0, Access::Read), b.index(kMiddle));
  const Var hash = b.variable(b.index(0));
  const Var cursor = b.variable(middle);
  const auto mix = [&](Val pointer) { hash.set(hash.get() * b.index(31) + b.load(kIndex, pointer)); };
  b.loop(b.index(0), b.scalar(0), 1, [&](Val outer) {
    for (const Loop& loop : loops) {
      const auto body = [&](Val i) {
        for (const Read& read : loop.reads) {
          b.when(read.conditional ? equal(i & b.index(1), b.index(0)) : b.boolean(true),
                 [&] { mix(at(middle, value(read.start) + i * value(read.stride) + outer)); });
        }
        for (int64_t move = 0; move < loop.cursor_moves; ++move) {
          cursor.set(at(cursor.get(), value(loop.cursor_stride)));
          mix(cursor.get());
        }
      };
      if (!loop.as_while) {
        b.loop(value(loop.begin), value(loop.end), loop.step, body);
        continue;
      }
      const Var i = b.variable(value(loop.begin));
      b.loop_while([&] { return less(i.get(), value(loop.end)); },
                   [&] {
                     body(i.get());
                     i.set(i.get() + b.index(loop.step));
                   });
    }
  });
  mix(cursor.get());
  b.store(b.buffer(1, Access::ReadWrite), hash.get());
}

TEST(Addresses, RandomLoopsReadTheRightElements) {
  std::mt19937 random(1);
  std::vector<uint64_t> data(2 * kMiddle);
  for (uint64_t& element : data) element = random();
  const std::vector<CpuTarget>& targets = test::testable_targets();
  for (size_t round = 0; round < 80; ++round) {
    const CpuTarget& target = targets[round % targets.size()];
    const std::vector<Loop> loops = random_loops(random);
    const auto scalar = static_cast<int64_t>(1 + random() % 4);
    std::vector<uint64_t> hash(1);
    test::run_on(target, [&](Builder& b) { write_hash(b, loops); }, {data, hash}, {scalar});
    ASSERT_EQ(hash[0], expected_hash(loops, data, scalar)) << "round " << round << " on " << target;
  }
}

}  // namespace
}  // namespace castiron::kernel
