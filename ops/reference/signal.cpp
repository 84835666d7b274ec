// Fourier transforms, their windows, and the mel filter bank.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/fourier.h"
#include "ops/common/shapes.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

// A signal's last axis holds a real number, or a real and an imaginary part.
const TensorInfo& signal_input(const InferContext& c, size_t least_rank, size_t most_rank) {
  const TensorInfo& x = typed_input(c, 0, kFloats);
  require_rank(c, 0, least_rank, most_rank);
  if (x.shape.back() != 1 && x.shape.back() != 2) {
    invalid("the last dimension of {} must be 1 (real) or 2 (complex)", to_string(x.shape));
  }
  return x;
}

int64_t length_from(const Tensor* tensor, int64_t fallback) {
  const int64_t length = tensor ? Integers(*tensor)[0] : fallback;
  if (length < 1 || length > INT32_MAX) invalid("{} is not a usable length", length);
  return length;
}

// Whether the listed inputs, each one integer if present, are known.
bool integers_known(const InferContext& c, std::initializer_list<size_t> inputs) {
  for (const size_t i : inputs) {
    if (c.has_input(i)) scalar_input(c, i, kIndices);
  }
  return elements_known(c, inputs);
}

struct Dft {
  Dft(const Node& node, const Shape& input, const Tensor* length_input, const Tensor* axis_input)
      : axis(checked_axis(axis_input ? Integers(*axis_input)[0]
                                     : node.attributes.integer("axis", node.opset < 20 ? 1 : -2),
                          input.size())),
        inverse(node.attributes.integer("inverse", 0) != 0),
        onesided(node.attributes.integer("onesided", 0) != 0),
        length(
            length_from(length_input, inverse && onesided ? 2 * (input[axis] - 1) : input[axis])) {
    if (axis + 1 == input.size()) invalid("the last axis cannot be transformed");
  }

  size_t axis;
  bool inverse;
  bool onesided;
  int64_t length;
};

void infer_dft(const InferContext& c) {
  const TensorInfo& x = signal_input(c, 2, Shape::kMaxRank);
  if (!integers_known(c, {1, 2})) return;
  const Dft dft(c.node, x.shape, elements_of(c, 1), elements_of(c, 2));
  Shape shape = x.shape;
  shape[dft.axis] = dft.onesided && !dft.inverse ? dft.length / 2 + 1 : dft.length;
  shape.back() = dft.onesided && dft.inverse ? 1 : 2;
  c.set_output(0, x.type, shape);
}

void run_dft(const OpCall& call) {
  const Tensor& input = call.inputs[0];
  const Dft dft(call.node, input.shape(), elements_of(call, 1), elements_of(call, 2));
  const size_t rank = input.shape().size() - 1;
  const AxisSplit from(sub_shape(input.shape(), 0, rank), dft.axis);
  const AxisSplit to(sub_shape(call.outputs[0].shape(), 0, rank), dft.axis);
  const int64_t parts = input.shape().back();
  const int64_t output_parts = call.outputs[0].shape().back();
  // Half a spectrum stands for its mirrored conjugate too.
  const bool mirrors = dft.inverse && dft.onesided;
  const int64_t given = std::min(from.length, mirrors ? dft.length / 2 + 1 : dft.length);
  const Reals x(input);
  Fourier fourier(dft.length, parts == 1);
  for (int64_t line = 0; line < to.lines(); ++line) {
    const std::span<double> signal = fourier.signal();
    std::ranges::fill(signal, 0);
    const int64_t source = from.line_start(line);
    for (int64_t part = 0; part < parts; ++part) {
      // The inverse is the forward transform between two conjugations.
      const double sign = part == 1 ? -1 : 1;
      for (int64_t i = 0; i < given; ++i) {
        const double sample = x[(source + i * from.inner) * parts + part];
        if (mirrors && i > 0) signal[(dft.length - i) * parts + part] = sample;
        signal[i * parts + part] = dft.inverse ? sign * sample : sample;
      }
    }
    const std::span<const double> spectrum = fourier.transform(to.length);
    const int64_t target = to.line_start(line);
    for (int64_t part = 0; part < output_parts; ++part) {
      const auto divisor = static_cast<double>(part == 1 ? -dft.length : dft.length);
      for (int64_t i = 0; i < to.length; ++i) {
        const double value = spectrum[2 * i + part];
        store(call.outputs[0], (target + i * to.inner) * output_parts + part,
              dft.inverse ? value / divisor : value);
      }
    }
  }
}

void infer_stft(const InferContext& c) {
  // PyTorch leaves out the last axis of a real signal.
  const TensorInfo& x =
      c.input(0).shape.size() == 2 ? typed_input(c, 0, kFloats) : signal_input(c, 3, 3);
  c.input(1);
  if (!integers_known(c, {1, 3})) return;
  const int64_t length =
      length_from(elements_of(c, 3), c.has_input(2) ? c.input(2).shape.elements() : x.shape[1]);
  if (c.has_input(2)) shaped_input(c, 2, only(x.type), {length});
  if (length > x.shape[1]) invalid("a frame of {} is longer than the signal", length);
  const int64_t frames = (x.shape[1] - length) / length_from(elements_of(c, 1), 0) + 1;
  const int64_t bins = c.node.attributes.integer("onesided", 1) ? length / 2 + 1 : length;
  c.set_output(0, x.type, {x.shape[0], frames, bins, 2});
}

void run_stft(const OpCall& call) {
  const Tensor& input = call.inputs[0];
  const Shape& out = call.outputs[0].shape();
  const int64_t samples = input.shape()[1];
  const int64_t parts = input.shape().size() == 2 ? 1 : input.shape()[2];
  const int64_t step = Integers(call.inputs[1])[0];
  const int64_t length =
      length_from(elements_of(call, 3), call.has_input(2) ? count_of(call.inputs[2]) : samples);
  Tensor weights(DataType::Float64, {length * parts});
  const std::span<double> window = weights.values<double>();
  for (int64_t i = 0; i < length * parts; ++i) {
    window[i] = call.has_input(2) ? Reals(call.inputs[2])[i / parts] : 1;
  }
  Fourier fourier(length, parts == 1);
  for (int64_t frame = 0; frame < out[0] * out[1]; ++frame) {
    const int64_t first = frame / out[1] * samples + frame % out[1] * step;
    const std::span<double> signal = fourier.signal();
    read_run(input, first * parts, 1, length * parts, signal.data());
    for (size_t i = 0; i < signal.size(); ++i) signal[i] *= window[i];
    write_run(call.outputs[0], frame * out[2] * 2, out[2] * 2, fourier.transform(out[2]).data());
  }
}

DataType output_type(const Node& node) {
  return type_attribute(node, "output_datatype", DataType::Float32);
}

void infer_window(const InferContext& c) {
  if (const Tensor* size = scalar_input(c, 0, kIndices).data) {
    c.set_output(0, output_type(c.node), {Integers(*size)[0]});
  }
}

void fill_window(const OpCall& call, double constant, double first, double second) {
  const int64_t size = count_of(call.outputs[0]);
  const int64_t period = call.node.attributes.integer("periodic", 1) ? size : size - 1;
  for (int64_t i = 0; i < size; ++i) {
    const double angle =
        2 * std::numbers::pi * static_cast<double>(i) / static_cast<double>(period);
    store(call.outputs[0], i, constant - first * std::cos(angle) + second * std::cos(2 * angle));
  }
}

void run_blackman(const OpCall& call) { fill_window(call, 0.42, 0.5, 0.08); }
void run_hamming(const OpCall& call) { fill_window(call, 25.0 / 46, 21.0 / 46, 0); }
void run_hamming_with_coefficients(const OpCall& call) {
  const Attributes& attributes = call.node.attributes;
  fill_window(call, attributes.real("alpha", 0.54F), attributes.real("beta", 0.46F), 0);
}
void run_hann(const OpCall& call) { fill_window(call, 0.5, 0.5, 0); }

void infer_mel(const InferContext& c) {
  for (size_t i = 0; i < 5; ++i) scalar_input(c, i, i < 3 ? kIndices : kFloats);
  if (!elements_known(c, {0, 1})) return;
  c.set_output(0, output_type(c.node),
               {length_from(elements_of(c, 1), 0) / 2 + 1, length_from(elements_of(c, 0), 0)});
}

void run_mel(const OpCall& call) {
  Tensor& matrix = call.outputs[0];
  const int64_t bands = matrix.shape()[1];
  const auto input = [&](size_t i) { return number_at(call.inputs[i]); };
  const auto mel = [](double hertz) { return 2595 * std::log10(1 + hertz / 700); };
  const double step = (mel(input(4)) - mel(input(3))) / static_cast<double>(bands + 2);
  const auto edge = [&](int64_t i) {
    const double hertz =
        700 * (std::pow(10, (mel(input(3)) + static_cast<double>(i) * step) / 2595) - 1);
    return std::floor((input(1) + 1) * hertz / input(2));
  };
  for (int64_t band = 0; band < bands; ++band) {
    const double low = edge(band);
    const double peak = edge(band + 1);
    const double high = edge(band + 2);
    for (int64_t bin = 0; bin < matrix.shape()[0]; ++bin) {
      const auto x = static_cast<double>(bin);
      double weight = x == peak ? 1 : 0;
      if (x > low && x < peak) weight = (x - low) / (peak - low);
      if (x > peak && x < high) weight = (high - x) / (high - peak);
      store(matrix, bin * bands + band, weight);
    }
  }
}

constexpr OpDef kOps[] = {
    {"BlackmanWindow", 17, infer_window, run_blackman, 1},
    {"DFT", 17, infer_dft, run_dft, 3, Trait::KeepsType},
    {"HammingWindow", 17, infer_window, run_hamming, 1},
    {"HammingWindow", 29, infer_window, run_hamming_with_coefficients, 1},
    {"HannWindow", 17, infer_window, run_hann, 1},
    {"MelWeightMatrix", 17, infer_mel, run_mel, 5},
    {"STFT", 17, infer_stft, run_stft, 4, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> signal_ops() { return kOps; }

}  // namespace octet
