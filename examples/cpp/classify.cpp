// Prints the best class for one float32 sample, whose raw elements come on standard input.
//
//   classify ENGINE < SAMPLE
#include <algorithm>
#include <castiron/runtime.hpp>
#include <iostream>
#include <vector>

namespace runtime = castiron::runtime;

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: classify ENGINE < SAMPLE\n";
    return 2;
  }
  const runtime::Engine engine = runtime::Engine::open(argv[1]);
  const runtime::TensorSpec spec = engine.inputs().at(0);

  std::vector<int64_t> shape;
  size_t count = 1;
  for (const runtime::Axis& axis : spec.shape) count *= shape.emplace_back(axis.size < 0 ? 1 : axis.size);
  std::vector<float> sample(count);
  if (!std::cin.read(reinterpret_cast<char*>(sample.data()),
                     static_cast<std::streamsize>(count * sizeof(float)))) {
    throw std::runtime_error("the sample must have " + std::to_string(count) + " floats");
  }

  runtime::Runner runner = engine.runner();
  const std::vector<runtime::Output> outputs =
      runner.run({runtime::input(spec.name.c_str(), shape, sample.data())});
  const std::span<const float> scores = outputs.at(0).elements<float>();
  std::cout << std::ranges::max_element(scores) - scores.begin() << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
