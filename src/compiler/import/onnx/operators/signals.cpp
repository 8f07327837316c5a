// Fourier transforms, and the windows and filters that go with them.
#include <numbers>

#include "compiler/import/onnx/layer.h"
#include "compiler/import/ops/fourier.h"
#include "compiler/import/ops/indexing.h"
#include "compiler/import/ops/views.h"

namespace castiron::onnx {
namespace {

Results dft(Layer& layer) {
  const Expr input = layer.input(0);
  ops::require_rank_at_least(input, 2, "input");
  const bool inverse = layer.flag("inverse");
  const bool one_sided = layer.flag("onesided");
  const std::optional<Dim> length =
      layer.has_input(1) ? std::optional(layer.count_input(1, "dft_length")) : std::nullopt;
  Dim axis = layer.opset() < 20 ? layer.integer("axis", 1) : -2;
  if (layer.opset() >= 20 && layer.has_input(2)) axis = layer.size_input(2, "axis");

  const Expr x = ops::widened_float(input);
  const auto along = [&](int fixed) {
    if (fixed == x.rank() - 1)
      throw layer.invalid("its axis is the last, which holds the parts of each number");
    const Dim whole = inverse && one_sided ? 2 * (x.dim(fixed) - 1) : x.dim(fixed);
    return ops::fourier_transform(x, fixed, {length.value_or(whole), inverse, one_sided});
  };
  return ops::along_axis(x, axis, along).cast(input.dtype());
}

Results stft(Layer& layer) {
  graph::Builder& builder = layer.builder();
  const Expr signal = ops::widened_float(layer.input(0));
  ops::require_rank(signal, 3, "signal");
  const Dim step = layer.count_input(1, "frame_step");
  builder.require(step - 1, "its frame_step must be positive, but is {}", {step});
  const std::optional<Expr> window = layer.optional_input(2);
  if (window) ops::require_rank(*window, 1, "window");
  Dim length = window ? window->dim(0) : signal.dim(1);
  if (layer.has_input(3)) {
    const Dim given = layer.count_input(3, "frame_length");
    if (!window) length = given;
    builder.require_equal(given, length, "its frame_length is {}, but its window has {} elements",
                          {given, length});
  }
  builder.require(length - 1, "its frames must have a positive length, not {}", {length});
  builder.require(signal.dim(1) - length, "its signal has {} samples, but a frame takes {}",
                  {signal.dim(1), length});

  const Expr starts = ops::positions(builder, floor_div(signal.dim(1) - length, step) + 1) * step;
  const Expr offsets = ops::positions(builder, length);
  Expr frames = ops::gather(signal, ops::unsqueeze(starts, {1}) + offsets, 1);
  if (window) frames = frames * ops::unsqueeze(ops::widened_float(*window), {1});
  return ops::fourier_transform(frames, 2, {.length = length, .one_sided = layer.flag("onesided", true)})
      .cast(layer.input(0).dtype());
}

Expr as_output(Layer& layer, Expr x) {
  return x.cast(layer.has("output_datatype") ? layer.dtype("output_datatype") : DType::Float32);
}

Expr real_positions(Layer& layer, const Dim& count) {
  return ops::positions(layer.builder(), count).cast(DType::Float64);
}

// level - first * cos(angle) + second * cos(2 angle), over one turn.
Expr cosine_window(Layer& layer, double level, double first, double second = 0) {
  const Dim size = layer.count_input(0, "size");
  const Expr angle =
      real_positions(layer, size) * (2 * std::numbers::pi) / (layer.flag("periodic", true) ? size : size - 1);
  const Expr window = level - ops::cos(angle) * first;
  return as_output(layer, second == 0 ? window : window + ops::cos(angle * 2.0) * second);
}

Results hann_window(Layer& layer) { return cosine_window(layer, 0.5, 0.5); }
Results hamming_window(Layer& layer) {
  if (layer.opset() < 29) return cosine_window(layer, 25.0 / 46, 21.0 / 46);
  const float level = layer.real("alpha", 0.54F);
  return cosine_window(layer, level, layer.real("beta", 0.46F));
}
Results blackman_window(Layer& layer) { return cosine_window(layer, 0.42, 0.5, 0.08); }

Results mel_weight_matrix(Layer& layer) {
  const Dim bands = layer.count_input(0, "num_mel_bins");
  const Dim length = layer.count_input(1, "dft_length");
  const Dim rate = layer.count_input(2, "sample_rate");
  layer.builder().require(rate - 1, "its sample_rate must be positive, but is {}", {rate});

  // Mels, but for a constant factor.
  constexpr double kKneeHertz = 700;
  const auto pitch = [&](size_t position, std::string_view role) {
    return ops::log1p(layer.scalar_input(position, role).cast(DType::Float64) / kKneeHertz);
  };
  const Expr lowest = pitch(3, "lower_edge_hertz");
  const Expr step = (pitch(4, "upper_edge_hertz") - lowest) / (bands + 2);
  const Expr hertz = ops::expm1(real_positions(layer, bands + 2) * step + lowest) * kKneeHertz;
  const Expr edges = ops::floor(hertz * (length + 1) / rate);

  const Expr left = ops::narrow(edges, 0, 0, bands);
  const Expr peak = ops::narrow(edges, 0, 1, bands);
  const Expr right = ops::narrow(edges, 0, 2, bands);
  const Expr bin = ops::unsqueeze(real_positions(layer, floor_div(length, 2) + 1), {1});
  const Expr foot = ops::where(ops::less(bin, peak), left, right);
  const Expr run = peak - foot;
  const Expr slope = ops::maximum((bin - foot) / run, 0.0);
  const Expr side = ops::where(ops::equal(run, 0.0), 0.0, slope);
  return as_output(layer, ops::where(ops::equal(bin, peak), 1.0, side));
}

constexpr Operator kOperators[] = {
    {"BlackmanWindow", 17, blackman_window},    {"DFT", 17, dft},
    {"HammingWindow", 17, hamming_window},      {"HannWindow", 17, hann_window},
    {"MelWeightMatrix", 17, mel_weight_matrix}, {"STFT", 17, stft},
};

}  // namespace

Operators signal_operators() { return kOperators; }

}  // namespace castiron::onnx
