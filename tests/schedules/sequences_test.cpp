// Chains, recurrent layers, and the primitives that depend on order.
#include "schedules/harness.h"

namespace castiron::testing {
namespace {

using graph::BinaryOp;
using graph::Builder;
using graph::ReduceOp;
using graph::UnaryOp;
using graph::Value;

Value softmax(Builder& builder, Value x) {
  const Value shifted = builder.binary(BinaryOp::Sub, x, builder.reduce(ReduceOp::Max, x, {x.rank() - 1}));
  const Value raised = builder.unary(UnaryOp::Exp, shifted);
  return builder.binary(BinaryOp::Div, raised, builder.reduce(ReduceOp::Sum, raised, {x.rank() - 1}));
}

DType random_float(Sample& sample) { return sample.chance(85) ? DType::Float32 : DType::Float64; }

TEST_P(Schedules, Softmax) {
  check("softmax", 4, [](Sample& sample) {
    const Value x =
        sample.input({sample.size(2, 4), sample.size(1, 90), sample.size(2, 300)}, random_float(sample));
    return softmax(sample.builder(), sample.epilogue(x, 2));
  });
}

TEST_P(Schedules, Norms) {
  check("norm", 5, [](Sample& sample) {
    Builder& builder = sample.builder();
    const DType dtype = random_float(sample);
    const Value input = sample.input({sample.size(2, 40), sample.size(1, 5), sample.size(2, 200)}, dtype);
    const std::vector<int> axes = sample.chance(70) ? std::vector{2} : std::vector{1, 2};
    Value x = sample.epilogue(input, 2);
    const Value residual = x;
    if (sample.chance(60)) {
      const Value sum = builder.reduce(ReduceOp::Sum, x, axes);
      x = builder.binary(BinaryOp::Sub, x,
                         builder.binary(BinaryOp::Mul, sum, builder.scalar(dtype, 1.0 / 1024)));
    }
    const Value squares = builder.reduce(ReduceOp::Sum, builder.binary(BinaryOp::Mul, x, x), axes);
    const Value spread =
        builder.unary(UnaryOp::Sqrt, builder.binary(BinaryOp::Add, squares, builder.scalar(dtype, 1)));
    const Value result = sample.epilogue(builder.binary(BinaryOp::Div, x, spread), 2);
    // A value from inside the chain may be needed outside it too.
    return sample.chance(50) ? builder.concat({result, residual}, 0) : result;
  });
}

// A value that one row hands to all the others cannot stay in a block's scratch.
TEST_P(Schedules, RowsThatReadAnotherRow) {
  check("", 2, [](Sample& sample) {
    Builder& builder = sample.builder();
    const Value raised = builder.unary(UnaryOp::Exp, sample.input({2, 100, 64}));
    const Value normalised =
        builder.binary(BinaryOp::Div, raised, builder.reduce(ReduceOp::Sum, raised, {2}));
    const Value other = sample.chance(50) ? builder.slice(raised, {0, 1, 0}, {1, 1, 1}, {2, 1, 64})
                                          : builder.slice(raised, {0, 0, 0}, {1, 1, 1}, {1, 100, 64});
    return builder.binary(BinaryOp::Sub, normalised, other);
  });
}

TEST_P(Schedules, Attention) {
  check("attention", 6, [](Sample& sample) {
    Builder& builder = sample.builder();
    const DType dtype = random_float(sample);
    const Dim batch = sample.size(1, 2);
    const int64_t heads = sample.between(1, 3);
    const Dim queries = sample.size(1, 70);
    const Dim keys = sample.size(2, 90);
    const int64_t depth = sample.channels(1, 40);
    const int64_t width = sample.channels(1, 80);
    const auto heads_of = [&](const Dim& length, int64_t size, std::vector<int> order) {
      return builder.transpose(sample.input({batch, length, heads, size}, dtype), std::move(order));
    };
    Value query = heads_of(queries, depth, {0, 2, 1, 3});
    Value key = heads_of(keys, depth, {0, 2, 3, 1});
    if (sample.chance(30)) {
      query = builder.reshape(query, {batch * heads, queries, depth});
      key = builder.reshape(key, {batch * heads, depth, keys});
    }
    const Value scores = builder.reshape(builder.matmul(query, key), {batch, heads, queries, keys});

    // Many rows are masked whole, and get NaN or zeros as the graph says.
    const Value mask = builder.binary(BinaryOp::And, sample.input({batch, 1, 1, keys}, DType::Bool),
                                      sample.input({batch, 1, queries, 1}, DType::Bool));
    const double hidden = sample.chance(50) ? -std::numeric_limits<double>::infinity() : -3.4e38;
    Value weights = softmax(builder, builder.select(mask, scores, builder.scalar(dtype, hidden)));
    if (sample.chance(50))
      weights = builder.select(builder.binary(BinaryOp::Equal, weights, weights), weights,
                               builder.scalar(dtype, 0));
    const Value mixed = builder.matmul(weights, heads_of(keys, width, {0, 2, 1, 3}));
    const Value joined =
        builder.reshape(builder.transpose(mixed, {0, 2, 1, 3}), {batch, queries, heads * width});
    return builder.matmul(joined, sample.weights({heads * width, 5}, dtype));
  });
}

TEST_P(Schedules, RecurrentLayers) {
  check("recurrent", 6, [](Sample& sample) {
    Builder& builder = sample.builder();
    const DType dtype = random_float(sample);
    const Dim time = sample.size(sample.chance(20) ? 0 : 1, 6, 50);
    const Dim batch = sample.size(1, sample.one_of({2, 60}), 50);
    const int64_t hidden = sample.channels(1, 130);
    const int64_t states = sample.between(1, 2);

    // Each state in a phase of its own, or both in one.
    const bool is_split = states == 2 && sample.chance(50);
    std::vector<Builder::RecurrentPhase> phases;
    for (int phase = 0; phase < (is_split ? 2 : 1); ++phase) {
      const auto cell = [&](const Builder::Values& products, const Builder::Values& sequences,
                            const Builder::Values& old) {
        Value sum = sequences[0];
        for (const Value gate : products) {
          sum = builder.binary(BinaryOp::Sub,
                               builder.binary(BinaryOp::Mul, gate, builder.scalar(dtype, 0.0625)), sum);
        }
        Builder::Values next = {builder.select(sequences[1], builder.unary(UnaryOp::Tanh, sum), old.back())};
        if (states == 2 && !is_split) next.push_back(builder.binary(BinaryOp::Add, old[0], sum));
        return next;
      };
      const Value weights = sample.weights({sample.between(1, 4), hidden, hidden}, dtype);
      phases.push_back({weights, static_cast<int>(sample.between(0, states - 1)), cell});
    }
    const Value initial = sample.strided_input({states, batch, hidden}, dtype);
    const Value projected = sample.strided_input({time, batch, hidden}, dtype);
    const Value active =
        builder.broadcast(sample.input({time, batch, 1}, DType::Bool), {time, batch, hidden});
    return builder.recurrent(initial, phases, {projected, active});
  });
}

DType random_type(Sample& sample) {
  return sample.one_of(
      {DType::Float32, DType::Float32, DType::Float64, DType::Int8, DType::Int32, DType::UInt64});
}

TEST_P(Schedules, Scan) {
  check("scan", 4, [](Sample& sample) {
    const Value x = sample.strided_input({sample.size(1, 30), sample.size(1, 9), sample.size(1, 40)},
                                         random_type(sample));
    const ReduceOp op = sample.one_of({ReduceOp::Sum, ReduceOp::Max});
    return sample.epilogue(sample.builder().scan(op, x, static_cast<int>(sample.between(0, 2))), 1);
  });
}

TEST_P(Schedules, Scatter) {
  check("scatter", 4, [](Sample& sample) {
    const DType dtype = random_type(sample);
    const int64_t rows = sample.between(1, 12);
    const Dim count = sample.size(1, 40);
    const Dim width = sample.size(1, sample.one_of({1, 20, 5000}));
    const Value data = sample.strided_input({rows, width}, dtype);
    const Value indices = sample.integer_input({count}, -rows, rows - 1);
    const auto op = sample.one_of<std::optional<ReduceOp>>({std::nullopt, ReduceOp::Sum, ReduceOp::Min});
    return sample.builder().scatter(data, indices, sample.strided_input({count, width}, dtype), op);
  });
}

TEST_P(Schedules, Sort) {
  check("sort", 4, [](Sample& sample) {
    const Value x = sample.strided_input({sample.size(1, 30), sample.size(1, 400)}, random_type(sample));
    const Dim count = sample.chance(50) ? x.dim(1) : min(x.dim(1), sample.between(1, 9));
    return sample.builder().sort(x, count, sample.chance(50));
  });
}

}  // namespace
}  // namespace castiron::testing
