// Counts n-grams of integer tokens. The pool becomes a trie, each level of which is a sorted list, so a token
// costs a few binary searches however large the pool is.
#include <algorithm>
#include <bit>
#include <limits>
#include <span>
#include <utility>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/indexing.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

using graph::ReduceOp;
using Integers = Layer::Integers;
using Gram = std::span<const int64_t>;

Expr list(Layer& layer, const Integers& values) {
  return layer.constant(Tensor::from_integers(DType::Int64, {std::ssize(values)}, values));
}

class SortedList {
 public:
  explicit SortedList(Integers keys) : keys_(std::move(keys)) {
    std::ranges::sort(keys_);
    keys_.erase(std::unique(keys_.begin(), keys_.end()), keys_.end());
  }

  int64_t size() const { return std::ssize(keys_); }
  int64_t find(int64_t key) const { return std::ranges::lower_bound(keys_, key) - keys_.begin(); }

  // A key that is missing gives size(), which must not be 0.
  Expr find(Layer& layer, Expr key) const {
    const Expr keys = list(layer, keys_);
    Expr position = key.scalar(0.0);
    for (auto step = static_cast<int64_t>(std::bit_floor(keys_.size())); step > 0; step /= 2) {
      const Expr probe = ops::minimum(position + Dim(step), Dim(size() - 1));
      position = ops::where(ops::less_equal(ops::gather(keys, probe, 0), key), probe, position);
    }
    return ops::where(ops::equal(ops::gather(keys, position, 0), key), position, Dim(size()));
  }

 private:
  Integers keys_;
};

std::vector<Gram> split_pool(Layer& layer, const Integers& pool) {
  Integers starts = layer.integers("ngram_counts");
  starts.push_back(std::ssize(pool));
  std::vector<Gram> grams;
  for (int64_t length = 1; length < std::ssize(starts); ++length) {
    const int64_t start = starts[length - 1];
    const int64_t end = starts[length];
    if (start < 0 || end < start || end > std::ssize(pool) || (end - start) % length != 0) {
      throw layer.invalid(text("its ngram_counts {} do not divide a pool of {} tokens into n-grams",
                               list_text(layer.integers("ngram_counts")), pool.size()));
    }
    for (int64_t at = start; at < end; at += length) grams.push_back(Gram(pool).subspan(at, length));
  }
  return grams;
}

// How often each n-gram occurs in each row of tokens: [n-grams, rows].
Expr count_grams(Layer& layer, Expr rows, const Integers& pool, const std::vector<Gram>& grams) {
  graph::Builder& builder = layer.builder();
  const int64_t shortest = layer.integer("min_gram_length");
  const int64_t longest = layer.integer("max_gram_length");
  const int64_t most_skipped = layer.integer("max_skip_count");
  if (shortest < 1 || longest < shortest || most_skipped < 0) {
    throw layer.invalid(text("it cannot count n-grams of {} to {} tokens with up to {} skipped", shortest,
                             longest, most_skipped));
  }
  const Dim& batch = rows.dim(0);
  const Dim& width = rows.dim(1);
  const SortedList vocabulary(pool);
  const int64_t unknown = vocabulary.size();
  const Expr tokens = ops::pad(vocabulary.find(layer, rows), graph::PadMode::Constant, {0, 0}, {0, 1},
                               rows.scalar(Dim(unknown)));
  const Expr first = ops::positions(builder, width);
  const Expr row = ops::aligned(ops::positions(builder, batch), 0, 3);

  // A node of the trie is a position in its level; those in the text are [rows, skips, first tokens].
  const int64_t spare = std::ssize(grams);
  Expr counts = ops::filled(rows, 0, {(spare + 1) * batch});
  Expr nodes = rows.scalar(0.0);
  Integers gram_nodes(grams.size());
  for (int64_t length = 1; length <= std::min(longest, std::ssize(grams.back())); ++length) {
    // The n-grams are in order of length.
    const int64_t begin = std::ranges::lower_bound(grams, length, {}, &Gram::size) - grams.begin();
    for (int64_t i = begin; i < spare; ++i) {
      gram_nodes[i] = gram_nodes[i] * (unknown + 1) + vocabulary.find(grams[i][length - 1]);
    }
    const SortedList level(Integers(gram_nodes.begin() + begin, gram_nodes.end()));
    Integers ends(level.size() + 1, spare);
    for (int64_t i = begin; i < spare; ++i) {
      gram_nodes[i] = level.find(gram_nodes[i]);
      if (std::ssize(grams[i]) == length && std::exchange(ends[gram_nodes[i]], i) != spare) {
        throw layer.invalid(text("its pool holds the n-gram {} twice", list_text(grams[i])));
      }
    }

    const Dim skips = length == 1 ? Dim(1) : min(width, std::min(most_skipped, graph::kLargestReadSize)) + 1;
    const Expr reach = ops::unsqueeze(ops::positions(builder, skips) + 1.0, {1}) * Dim(length - 1);
    const Expr last = ops::gather(tokens, ops::minimum(first + reach, width), 1);
    nodes = level.find(layer, nodes * Dim(unknown + 1) + last);
    if (length < shortest) continue;
    const Expr slots = ops::gather(list(layer, ends), nodes, 0) * batch + row;
    counts = ops::scatter_rows(counts, slots, ops::filled(counts, 1, slots.shape()), ReduceOp::Sum);
  }
  return ops::narrow(ops::reshape(counts, {spare + 1, batch}), 0, 0, spare);
}

Results tf_idf_vectorizer(Layer& layer) {
  const Expr x = layer.input(0);
  if (!is_signed_integer(x.dtype()) || x.rank() < 1 || x.rank() > 2) {
    throw layer.invalid(text("it takes a list or a matrix of integers, not {}{}", dtype_name(x.dtype()),
                             shape_text(x.shape())));
  }
  const Integers pool = layer.integers("pool_int64s");
  const std::vector<Gram> grams = split_pool(layer, pool);
  const Integers columns = layer.integers("ngram_indexes");
  const std::vector<float> weights =
      layer.has("weights") ? layer.reals("weights") : std::vector(grams.size(), 1.0F);
  if (grams.empty() || columns.size() != grams.size() || weights.size() != grams.size()) {
    throw layer.invalid(text("it has {} n-grams, {} ngram_indexes and {} weights", grams.size(),
                             columns.size(), weights.size()));
  }
  const auto [least, most] = std::ranges::minmax(columns);
  if (least < 0 || most >= std::numeric_limits<int32_t>::max()) {
    throw layer.invalid(text("its ngram_indexes cannot lie from {} to {}", least, most));
  }

  const Expr rows = ops::flatten(x.cast(DType::Int64), x.rank() - 1);
  Expr values = count_grams(layer, rows, pool, grams).cast(DType::Float32);
  enum class Mode : uint8_t { Counts, Weights, Both };
  const auto mode =
      layer.choice<Mode>("mode", {{"TF", Mode::Counts}, {"IDF", Mode::Weights}, {"TFIDF", Mode::Both}});
  if (mode == Mode::Weights) values = ops::minimum(values, 1.0);
  if (mode != Mode::Counts) {
    const std::vector<double> factors(weights.begin(), weights.end());
    values = values * layer.constant(Tensor::from_doubles(DType::Float32, {std::ssize(factors), 1}, factors));
  }
  const Expr zeros = ops::filled(values, 0, {most + 1, rows.dim(0)});
  const Expr y =
      ops::transpose(ops::scatter_rows(zeros, list(layer, columns), values, ReduceOp::Sum), {1, 0});
  return x.rank() == 1 ? ops::squeeze(y, {0}) : y;
}

constexpr Operator kOperators[] = {{"TfIdfVectorizer", 9, tf_idf_vectorizer}};

}  // namespace

Operators ngram_operators() { return kOperators; }

}  // namespace castiron::onnx
