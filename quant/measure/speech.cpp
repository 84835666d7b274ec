#include "quant/measure/speech.h"

#include <array>
#include <numbers>
#include <utility>

#include "ops/op.h"
#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

constexpr int64_t kFrame = 512;
constexpr size_t kBands = 16;
using Bands = std::array<double, kBands>;

/// The bands widen towards the high frequencies, as the ear's do.
std::vector<Bands> spectra(const Tensor& waveform) {
  std::vector<float> samples;
  for (const double x : Table(waveform, Table::kNoAxis).column(0)) {
    samples.push_back(static_cast<float>(std::clamp(x, -1e15, 1e15)));
  }
  samples.resize(std::max<size_t>(samples.size(), kFrame));
  std::vector<float> window;
  for (int64_t i = 0; i < kFrame; ++i) {
    window.push_back(
        static_cast<float>(1 - std::cos(2 * std::numbers::pi * static_cast<double>(i) / kFrame)));
  }
  const Node stft{"STFT", {ValueId{0}, ValueId{1}, ValueId{2}}, {ValueId{3}}, {}, 17};
  const std::vector<Tensor> inputs = {make_tensor({1, std::ssize(samples), 1}, samples),
                                      make_scalar(kFrame / 2), make_tensor({kFrame}, window)};
  const Tensor result = evaluate(stft, inputs).at(0);
  const std::span<const float> parts = result.values<float>();
  const auto bins = static_cast<size_t>(result.shape()[2]);
  std::vector<Bands> frames(static_cast<size_t>(result.shape()[1]));
  for (size_t i = 0; i < parts.size(); ++i) {
    const size_t bin = i / 2 % bins;
    const double place = std::sqrt(static_cast<double>(bin) / static_cast<double>(bins));
    frames[i / 2 / bins][static_cast<size_t>(place * kBands)] += double{parts[i]} * parts[i];
  }
  for (Bands& frame : frames) {
    for (double& band : frame) band = std::sqrt(band);
  }
  return frames;
}

double distance(const Bands& a, const Bands& b) {
  double sum = 0;
  for (size_t i = 0; i < kBands; ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

}  // namespace

SignalAndNoise compare_speech(const Tensor& expected, const Tensor& actual) {
  const std::vector<Bands> wanted = spectra(expected), got = spectra(actual);
  SignalAndNoise power;
  // The cheapest way to have reached each frame of `got`, with every frame of both on it.
  std::vector<double> costs(got.size() + 1, INFINITY);
  costs[0] = 0;
  for (const Bands& frame : wanted) {
    power.signal += distance(frame, {});
    double diagonal = std::exchange(costs[0], INFINITY);
    for (size_t j = 1; j < costs.size(); ++j) {
      const double best = std::min({diagonal, costs[j], costs[j - 1]});
      diagonal = std::exchange(costs[j], best + distance(frame, got[j - 1]));
    }
  }
  power.noise = costs.back();
  return power;
}

}  // namespace octet::quant
