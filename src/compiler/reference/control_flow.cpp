// The primitives that run inner graphs.
#include <algorithm>

#include "compiler/reference/elements.h"
#include "compiler/reference/interpreter.h"

namespace castiron::reference {
namespace {

// `rest` is the shape of one row.
Tensor join_rows(const std::vector<Tensor>& pieces, DType dtype, std::vector<int64_t> rest) {
  int64_t rows = 0;
  for (const Tensor& piece : pieces) rows += piece.shape()[0];
  rest.insert(rest.begin(), rows);
  Tensor joined(dtype, std::move(rest));
  auto target = joined.mutable_bytes().begin();
  for (const Tensor& piece : pieces) target = std::ranges::copy(piece.bytes(), target).out;
  return joined;
}

// Of the matrices along the last two axes of `stack`, in row-major order. It must not outlive the stack.
Tensor matrix_at(const Tensor& stack, int64_t position) {
  std::vector<int64_t> shape(stack.shape().end() - 2, stack.shape().end());
  const int64_t bytes = shape[0] * shape[1] * dtype_bytes(stack.dtype());
  return Tensor::view(stack.dtype(), std::move(shape), stack.bytes().subspan(position * bytes, bytes),
                      nullptr);
}

Tensor multiply(const Tensor& state, const Tensor& weights) {
  const int64_t hidden = weights.shape()[0];
  const Reader<double> left(state);
  const Reader<double> right(weights);
  Tensor product(state.dtype(), state.shape());
  Writer writer(product);
  for (int64_t row = 0; row < state.size(); row += hidden) {
    std::vector<double> sums(hidden);
    for (int64_t k = 0; k < hidden; ++k) {
      for (int64_t column = 0; column < hidden; ++column)
        sums[column] += left[row + k] * right[k * hidden + column];
    }
    for (int64_t column = 0; column < hidden; ++column) writer.set(row + column, sums[column]);
  }
  return product;
}

void run_step(const graph::Recurrent& recurrent, const Call& call, int64_t time,
              std::vector<Tensor>& states) {
  auto next = states.begin();
  for (size_t i = 0; i < recurrent.phases.size(); ++i) {
    const graph::Recurrent::Phase& phase = recurrent.phases[i];
    const Tensor& weights = call.operands[1 + i];
    std::vector<Tensor> inputs;
    for (int64_t gate = 0; gate < weights.shape()[0]; ++gate) {
      inputs.push_back(multiply(states[phase.multiplied_state], matrix_at(weights, gate)));
    }
    for (size_t sequence = 1 + recurrent.phases.size(); sequence < call.operands.size(); ++sequence) {
      inputs.push_back(matrix_at(call.operands[sequence], time));
    }
    inputs.insert(inputs.end(), states.begin(), states.end());
    next = std::ranges::copy(run_graph(*phase.cell, inputs, call.symbols), next).out;
  }
}

}  // namespace

std::vector<Tensor> run_branch(const graph::If& branch, const Call& call) {
  const bool is_taken = branch.condition.evaluate(call.symbols) > 0;
  return run_graph(is_taken ? *branch.then : *branch.otherwise, call.operands, call.symbols);
}

std::vector<Tensor> run_loop(const graph::While& loop, const Call& call) {
  std::vector<Tensor> inputs = call.operands;
  std::vector<std::vector<Tensor>> pieces(call.node.results.size());
  Symbols symbols = call.symbols;
  for (int64_t iteration = 0; !loop.limit || iteration < loop.limit->evaluate(call.symbols); ++iteration) {
    if (loop.conditional && inputs[0].as_integer(0) == 0) break;
    symbols[loop.iteration] = iteration;
    bind_defined_symbols(call.node, {inputs.begin(), inputs.begin() + loop.carried}, symbols);
    const std::vector<Tensor> outputs = run_graph(*loop.body, inputs, symbols);
    std::copy_n(outputs.begin(), loop.carried, inputs.begin());
    for (size_t i = loop.carried; i < outputs.size(); ++i) pieces[i].push_back(outputs[i]);
  }

  inputs.resize(loop.carried);
  for (size_t i = loop.carried; i < pieces.size(); ++i) {
    const auto& [dtype, shape] = call.node.results[i];
    inputs.push_back(join_rows(pieces[i], dtype, call.evaluate({shape.begin() + 1, shape.end()})));
  }
  return inputs;
}

void compute(const graph::Recurrent& recurrent, const Call& call, Tensor& result) {
  const int64_t moments = result.shape()[1];
  std::vector<Tensor> states;
  for (int64_t state = 0; state < result.shape()[0]; ++state)
    states.push_back(matrix_at(call.operands[0], state));
  for (int64_t time = 0; time < moments; ++time) {
    if (time > 0) run_step(recurrent, call, time - 1, states);
    for (int64_t state = 0; state < std::ssize(states); ++state) {
      const std::span<const std::byte> bytes = states[state].bytes();
      std::ranges::copy(bytes, result.mutable_bytes().begin() + (state * moments + time) * std::ssize(bytes));
    }
  }
}

}  // namespace castiron::reference
