// Attention, and the operators that decoders use beside it.
#include "compiler/import/ops/attention.h"

#include <array>
#include <limits>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/maths.h"
#include "compiler/import/ops/products.h"
#include "compiler/import/ops/reductions.h"

namespace castiron::onnx {
namespace {

// An input of four axes has its heads apart; for one of three, an attribute counts them.
Expr heads_input(Layer& layer, size_t position, std::string_view role, std::string_view count) {
  const Expr x = layer.input(position);
  if (x.rank() != 4) return ops::split_heads(x, x.rank() == 3 ? layer.integer(count) : 1, role);
  const int64_t stated = layer.integer(count, 0);
  return stated == 0 ? x : ops::with_shape(x, {x.dim(0), stated, x.dim(2), x.dim(3)}, role);
}

ops::Attention attention_of_inputs(Layer& layer) {
  return {.query = heads_input(layer, 0, "query", "q_num_heads"),
          .key = heads_input(layer, 1, "key", "kv_num_heads"),
          .value = heads_input(layer, 2, "value", "kv_num_heads"),
          .scale = layer.has("scale") ? std::optional<double>(layer.real("scale")) : std::nullopt,
          .softmax_in_float64 =
              layer.has("softmax_precision") && layer.dtype("softmax_precision") == DType::Float64};
}

// From opset 24 a mask may stop short, which hides the keys past it.
Expr mask_input(Layer& layer, const Dim& keys) {
  Expr mask = layer.input(3);
  if (layer.opset() < 24 || mask.rank() == 0) return mask;
  layer.builder().require(keys - mask.dim(-1), "its mask covers {} keys, but there are {}",
                          {mask.dim(-1), keys});
  if (mask.dtype() != DType::Bool) mask = ops::as_float(mask);
  Shape after(mask.rank(), 0);
  after.back() = keys - mask.dim(-1);
  const double hidden = mask.dtype() == DType::Bool ? 0 : -std::numeric_limits<double>::infinity();
  return ops::pad(mask, graph::PadMode::Constant, Shape(mask.rank(), 0), after, mask.scalar(hidden));
}

std::optional<double> window_size(Layer& layer, std::string_view name) {
  const int64_t size = layer.opset() >= 25 ? layer.integer(name, -1) : -1;
  if (size < -1) throw layer.invalid(text("its {} must be -1 or more, but is {}", name, size));
  return size == -1 ? std::nullopt : std::optional(static_cast<double>(size));
}

// Queries come after the past keys, or else end where their row's real keys do.
void mask_by_position(Layer& layer, ops::Attention& attention, const Dim& past) {
  const Expr& query = attention.query;
  Expr ahead = ops::key_distances(query, attention.key) - past;
  if (layer.opset() >= 24 && layer.has_input(6)) {
    if (layer.has_input(4)) throw layer.invalid("it has both past keys and nonpad_kv_seqlen");
    const Expr lengths =
        ops::aligned(ops::with_shape(layer.input(6), {query.dim(0)}, "nonpad_kv_seqlen"), 0, 4);
    attention.masks.push_back(ops::less(ops::positions(layer.builder(), attention.key.dim(2)), lengths));
    ahead = ahead - (lengths - query.dim(2));
  }
  if (layer.flag("is_causal")) attention.masks.push_back(ops::less_equal(ahead, 0.0));
  if (const auto left = window_size(layer, "left_window_size"))
    attention.masks.push_back(ops::greater_equal(ahead, -*left));
  if (const auto right = window_size(layer, "right_window_size"))
    attention.masks.push_back(ops::less_equal(ahead, *right));
}

Results attention(Layer& layer) {
  ops::Attention attention = attention_of_inputs(layer);
  attention.softcap = layer.real("softcap", 0);
  Dim past = 0;
  if (layer.has_input(4) || layer.has_input(5)) {
    attention.key = ops::after_past(layer.input(4), attention.key, "past key");
    attention.value = ops::after_past(layer.input(5), attention.value, "past value");
    past = layer.input(4).dim(2);
  }
  if (layer.has_input(3)) attention.masks.push_back(mask_input(layer, attention.key.dim(2)));
  mask_by_position(layer, attention, past);

  const ops::Attended attended = ops::attend(attention);
  const std::array stages = {attended.products, attended.capped, attended.masked, attended.shares};
  const int64_t stage = layer.integer("qk_matmul_output_mode", 0);
  if (stage < 0 || stage >= std::ssize(stages))
    throw layer.invalid(text("its qk_matmul_output_mode must be 0 to 3, but is {}", stage));
  const Expr given = layer.input(0);
  const Expr output = given.rank() == 3 ? ops::merge_heads(attended.output) : attended.output;
  return {output.cast(given.dtype()), attention.key, attention.value, stages.at(stage).cast(given.dtype())};
}

// The graph in an attribute as a function of one tensor, or none if the attribute is left out.
std::function<Expr(Expr)> change_by_graph(Layer& layer, std::string_view name) {
  if (!layer.has(name)) return {};
  return [&layer, name](Expr x) {
    const DType stated = layer.has("softmax_precision") ? layer.dtype("softmax_precision") : x.dtype();
    const ops::Objects results = layer.inner_graph(name).run({x.cast(stated)});
    if (results.size() != 1 || results[0].tensor() == nullptr || results[0].is_optional())
      throw layer.invalid(text("its {} must give one tensor", name));
    return results[0].tensor()->cast(x.dtype());
  };
}

Results flex_attention(Layer& layer) {
  ops::require_rank(layer.input(0), 4, "query");
  ops::Attention attention = attention_of_inputs(layer);
  attention.change_scores = change_by_graph(layer, "score_mod");
  attention.change_shares = change_by_graph(layer, "prob_mod");
  return ops::attend(attention).output.cast(layer.input(0).dtype());
}

// A gate has one number for each head, or for each element of a head, or one for all heads.
Expr gate_input(Layer& layer, size_t position, std::string_view role, const Dim& heads) {
  const Expr gate = layer.input(position);
  ops::require_rank(gate, 3, role);
  return ops::split_heads(gate, gate.dim(2) == Dim(1) ? Dim(1) : heads, role);
}

// The state after each step, with the steps on axis 1. `last` gives a state's type and shape.
Expr every_state(const ops::LinearAttention& attention, Expr last) {
  const Dim length = attention.query.dim(2);
  if (length == Dim(0)) return ops::filled(last, 0, {last.dim(0), 0, last.dim(1), last.dim(2), last.dim(3)});
  const auto step = [&](const Dim& time, const graph::Builder::Values& carried) {
    const auto now = [&](Expr x) {
      return ops::narrow(ops::broadcast(x, {x.dim(0), x.dim(1), length, x.dim(3)}), 2, time, 1);
    };
    ops::LinearAttention one = {now(attention.query), now(attention.key), now(attention.value),
                                last.with(carried[0])};
    if (attention.log_decay) one.log_decay = now(*attention.log_decay);
    if (attention.rate) one.rate = now(*attention.rate);
    const Expr state = ops::attend_linearly(one).state;
    return graph::Builder::Iteration{{state}, {ops::unsqueeze(state, {0})}};
  };
  const Expr first = attention.state
                         ? ops::with_shape(*attention.state, last.shape(), "state").cast(last.dtype())
                         : ops::filled(last, 0, last.shape());
  return ops::move_axis(last.with(last.builder().loop(length, false, {first}, step)[1]), 0, 1);
}

Results linear_attention(Layer& layer) {
  struct Rule {
    bool decays;
    bool corrects;
  };
  const Rule rule = layer.choice<Rule>("update_rule", {{"gated_delta", {true, true}},
                                                       {"gated", {true, false}},
                                                       {"delta", {false, true}},
                                                       {"linear", {false, false}}});
  layer.without_effect("chunk_size");
  const int64_t query_heads = layer.integer("q_num_heads");
  const int64_t key_heads = layer.integer("kv_num_heads");
  Expr query = ops::split_heads(layer.input(0), query_heads, "query");
  Expr key = ops::split_heads(layer.input(1), key_heads, "key");
  const int64_t value_heads = layer.opset() >= 29 ? layer.integer("v_num_heads", 0) : 0;
  if (value_heads != 0) {
    if (value_heads < 0 || query_heads != key_heads || value_heads % key_heads != 0) {
      throw layer.invalid(text("{} value heads cannot share {} query heads and {} key heads", value_heads,
                               query_heads, key_heads));
    }
    const Shape copies = {1, value_heads / key_heads, 1, 1};
    query = ops::repeat_elements(query, copies);
    key = ops::repeat_elements(key, copies);
  }
  const int64_t heads = value_heads != 0 ? value_heads : key_heads;
  const double scale = layer.real("scale", 0);
  const std::optional<Expr> past = layer.optional_input(3);
  const ops::LinearAttention attention = {
      .query = query,
      .key = key,
      .value = ops::split_heads(layer.input(2), heads, "value"),
      .state = past,
      .log_decay = rule.decays ? std::optional(gate_input(layer, 4, "decay", heads)) : std::nullopt,
      .rate = rule.corrects ? std::optional(gate_input(layer, 5, "beta", heads)) : std::nullopt,
      .scale = scale == 0 ? std::nullopt : std::optional(scale)};
  const auto [output, state] = ops::attend_linearly(attention);
  const DType dtype = query.dtype();
  const DType state_dtype = past ? past->dtype() : dtype;
  std::vector<Expr> results = {ops::merge_heads(output).cast(dtype), state.cast(state_dtype)};
  if (layer.opset() >= 29 && layer.has_output(2))
    results.push_back(every_state(attention, state).cast(state_dtype));
  return results;
}

Results rotary_embedding(Layer& layer) {
  const Expr given = layer.input(0);
  const Expr x = ops::widened_float(heads_input(layer, 0, "input", "num_heads"));
  const int64_t stated = layer.integer("rotary_embedding_dim", 0);
  const Dim rotated = stated == 0 ? x.dim(3) : Dim(stated);
  layer.builder().require_equal(mod(rotated, 2), 0, "it cannot rotate an odd number of elements, {}",
                                {rotated});
  const auto table = [&](size_t position, std::string_view role) {
    Expr rows = layer.input(position);
    ops::require_rank(rows, layer.has_input(3) ? 2 : 3, role);
    if (layer.has_input(3)) {
      ops::require_rank(layer.input(3), 2, "position_ids");
      rows = ops::gather(rows, layer.input(3), 0);
    }
    return ops::unsqueeze(ops::with_shape(rows, {rows.dim(0), rows.dim(1), floor_div(rotated, 2)}, role),
                          {1});
  };
  const Expr cosines = table(1, "cos_cache");
  const Expr turned = ops::rotate_pairs(x, cosines, table(2, "sin_cache"), layer.flag("interleaved"));
  return (given.rank() == 3 ? ops::merge_heads(turned) : turned).cast(given.dtype());
}

Results tensor_scatter(Layer& layer) {
  const Expr cache = layer.input(0);
  const int axis = cache.axis(layer.integer("axis", -2));
  if (axis == 0) throw layer.invalid("it cannot write along axis 0, which is the batch");
  const Expr starts = layer.has_input(2) ? layer.input(2)
                                         : ops::broadcast(cache.with(layer.builder().scalar(DType::Int64, 0)),
                                                          {cache.dim(0)});
  return ops::write_to_cache(cache, layer.input(1), starts, axis,
                             layer.choice<bool>("mode", {{"linear", false}, {"circular", true}}));
}

Results causal_conv_with_state(Layer& layer) {
  const Expr x = layer.input(0);
  const Expr weights = layer.input(1);
  ops::require_rank(x, 3, "input");
  ops::require_rank(weights, 3, "weight tensor");
  const std::optional<Layer::Integers> sizes = constant_shape(weights.shape());
  if (!sizes || product(weights.shape()) == Dim(0)) {
    throw layer.unsupported(text("a convolution with weights of shape {}", shape_text(weights.shape())),
                            "give the weights a fixed shape that is not empty");
  }
  const int64_t taps = sizes->back();
  const int64_t dilation = layer.opset() >= 29 ? layer.integer("dilation", 1) : 1;
  if (dilation < 1) throw layer.invalid(text("its dilation must be positive, but is {}", dilation));
  const Dim reach = Dim(taps - 1) * dilation;
  const Shape state = {x.dim(0), x.dim(1), reach};
  const Expr past = layer.has_input(3) ? ops::with_shape(layer.input(3), state, "past state")
                                       : ops::broadcast(x.scalar(0.0), state);
  // A convolution needs one whole window, even where there is no input.
  const bool is_empty = x.dim(2) == Dim(0);
  const Expr history = is_empty ? ops::pad_end_with_zeros(past, 2, 1) : ops::concat({past, x}, 2);
  Expr y = ops::conv(ops::widened_float(history), ops::widened_float(weights),
                     {{.size = taps, .dilation = dilation}}, sizes->front());
  if (layer.has_input(2)) y = y + ops::per_channel(ops::widened(layer.input(2)), y, "bias");
  if (layer.choice<bool>("activation", {{"none", false}, {"silu", true}, {"swish", true}}))
    y = ops::swish(y, 1);
  return {is_empty ? x : y.cast(x.dtype()), ops::narrow(history, 2, x.dim(2), reach)};
}

constexpr Operator kOperators[] = {
    {"Attention", 23, attention},
    {"CausalConvWithState", 27, causal_conv_with_state},
    {"LinearAttention", 27, linear_attention},
    {"RotaryEmbedding", 23, rotary_embedding},
    {"TensorScatter", 24, tensor_scatter},
    {"ai.onnx.preview.FlexAttention", 0, flex_attention},
};

}  // namespace

Operators attention_operators() { return kOperators; }

}  // namespace castiron::onnx
