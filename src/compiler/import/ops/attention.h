// Attention and its companions. Tensors of heads are [batch, heads, length, width].
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/import/ops/expr.h"

namespace castiron::ops {

// From [batch, length, heads * width], and back.
Expr split_heads(Expr x, const Dim& heads, std::string_view role);
Expr merge_heads(Expr x);
// The cached keys or values, then the new ones.
Expr after_past(Expr past, Expr x, std::string_view role);

// An int64 matrix: how far each key lies after each query, if the first query is level with the first key.
Expr key_distances(Expr query, Expr key);

struct Attention {
  Expr query;
  // They may have fewer heads than the query. Each then serves a run of neighbouring query heads.
  Expr key;
  Expr value;
  std::optional<double> scale = {};  // by default, 1 / sqrt(width)
  double softcap = 0;
  // Each broadcasts to [batch, heads, queries, keys]. Floats are added to the scores; false hides a key.
  std::vector<Expr> masks = {};
  bool softmax_in_float64 = false;
  // Each takes and gives [batch, heads, queries, keys], just before or just after the softmax.
  std::function<Expr(Expr)> change_scores = {};
  std::function<Expr(Expr)> change_shares = {};
};

// The stages in order, in float32 or wider. A query whose keys are all masked has shares of zero.
struct Attended {
  Expr products;
  Expr capped;
  Expr masked;
  Expr shares;
  Expr output;
};
Attended attend(const Attention& attention);

// Each step updates a state of [batch, key heads, key width, value width], and the queries read it.
struct LinearAttention {
  Expr query;
  Expr key;
  Expr value;
  std::optional<Expr> state;      // zeros by default
  std::optional<Expr> log_decay;  // broadcasts to the key
  std::optional<Expr> rate;       // of the delta rule; broadcasts to the value
  std::optional<double> scale;
};
struct OutputAndState {
  Expr output;
  Expr state;
};
OutputAndState attend_linearly(const LinearAttention& attention);

// Turns pairs of elements on the last axis, by angles that broadcast to the pairs. Element i goes with
// element i + pairs, or with its neighbour if `interleaved`. Elements past the pairs stay as they are.
Expr rotate_pairs(Expr x, Expr cosines, Expr sines, bool interleaved);

// A copy of `cache` with `update` written along `axis`, from a start for each position on axis 0.
// Writing past the end is a run-time error, unless it is `circular`.
Expr write_to_cache(Expr cache, Expr update, Expr starts, int axis, bool circular);

}  // namespace castiron::ops
