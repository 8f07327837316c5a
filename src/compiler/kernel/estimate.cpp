#include "compiler/kernel/estimate.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace castiron::kernel {
namespace {

constexpr int64_t kSmallBatch = 1;
constexpr int64_t kLargeBatch = 8;
constexpr int64_t kLength = 128;

double value_of(const Dim& size, const std::map<std::string, int64_t>& sizes);

double value_of(const Atom& atom, const std::map<std::string, int64_t>& sizes) {
  if (atom.kind == Atom::Kind::Symbol || atom.kind == Atom::Kind::Index) {
    const auto found = sizes.find(atom.name);
    return static_cast<double>(found == sizes.end() ? kLength : found->second);
  }
  const double left = value_of(atom.left, sizes);
  const double right = value_of(atom.right, sizes);
  if (atom.kind == Atom::Kind::Min) return std::min(left, right);
  if (atom.kind == Atom::Kind::Max) return std::max(left, right);
  if (right == 0) return 0;
  const double quotient = std::floor(left / right);
  return atom.kind == Atom::Kind::FloorDiv ? quotient : left - quotient * right;
}

double value_of(const Dim& size, const std::map<std::string, int64_t>& sizes) {
  auto sum = static_cast<double>(size.offset());
  for (const Term& term : size.terms()) {
    auto value = static_cast<double>(term.coefficient);
    for (const auto& factor : term.factors) value *= value_of(*factor, sizes);
    sum += value;
  }
  return sum;
}

}  // namespace

double Estimate::operator()(const Dim& size) const { return std::max(value_of(size, sizes_), 1.0); }

std::vector<Estimate> likely_sizes(const graph::Graph& graph,
                                   const std::vector<std::pair<std::string, int64_t>>& typical) {
  std::map<std::string, int64_t> small;
  std::map<std::string, int64_t> large;
  for (const graph::GraphInput& input : graph.inputs) {
    for (int axis = 0; axis < input.value.rank(); ++axis) {
      for (const std::string& name : input.value.dim(axis).names()) {
        const bool is_batch = axis == 0 && input.value.rank() > 1;
        small.try_emplace(name, is_batch ? kSmallBatch : kLength);
        large.try_emplace(name, is_batch ? kLargeBatch : kLength);
      }
    }
  }
  for (const auto& [name, size] : typical) {
    if (!small.contains(name)) {
      std::vector<std::string> known;
      for (const auto& entry : small) known.push_back(in_quotes(entry.first));
      throw Error(ErrorKind::InvalidArgument,
                  text("a typical size is given for {}, but the model has no free axis of that name",
                       in_quotes(name)),
                  known.empty() ? "all its sizes are fixed; free one by giving it a name in the input's shape"
                                : text("its free axes are {}", join(known)));
    }
    if (size < 1 || size > INT32_MAX) {
      throw Error(ErrorKind::InvalidArgument, text("the typical size of {} is {}, but must be from 1 to {}",
                                                   in_quotes(name), size, INT32_MAX));
    }
    small[name] = large[name] = size;
  }
  if (small == large) return {Estimate(small)};
  return {Estimate(small), Estimate(large)};
}

}  // namespace castiron::kernel
