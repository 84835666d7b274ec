#include "quant/calibrate/moments.h"

#include <algorithm>
#include <cmath>

#include "ops/params/window.h"

namespace octet::quant {
namespace {

/// Offsets into one channel of the input for each tap of the filter; -1 in the padding.
std::vector<int64_t> tap_offsets(const Window& window, int64_t pixel) {
  Shape origin = window.output;
  for (size_t axis = origin.size(); axis-- > 0; pixel /= window.output[axis]) {
    origin[axis] = pixel % window.output[axis] * window.strides[axis] - window.pads_begin[axis];
  }
  std::vector<int64_t> offsets(window.kernel.elements());
  Shape tap = filled_shape(origin.size(), 0);
  for (int64_t& offset : offsets) {
    for (size_t axis = 0; offset >= 0 && axis < origin.size(); ++axis) {
      const int64_t at = origin[axis] + tap[axis] * window.dilations[axis];
      offset = at >= 0 && at < window.input[axis] ? offset * window.input[axis] + at : -1;
    }
    next_index(tap, window.kernel);
  }
  return offsets;
}

void copy_patch(const ConvGeometry& conv, const float* input, size_t position, float* patch) {
  const int64_t pixels = conv.window.output.elements();
  const int64_t plane = conv.window.input.elements();
  const auto at = static_cast<int64_t>(position);
  const std::vector<int64_t> offsets = tap_offsets(conv.window, at % pixels);
  input += at / pixels * conv.input_channels * plane;
  for (int64_t channel = 0; channel < conv.input_channels; ++channel, input += plane) {
    for (const int64_t offset : offsets) *patch++ = offset < 0 ? 0 : input[offset];
  }
}

/// Adds the outer products of `count` patches, a multiple of four, that lie `stride` apart.
void add_products(const float* patches, size_t count, size_t stride, InputMoments::Block& block) {
  for (size_t i = 0; i < block.size; ++i) {
    float* __restrict row = &block.products[i * block.size];
    for (const float* a = patches; a < patches + count * stride; a += 4 * stride) {
      const float *b = a + stride, *c = b + stride, *d = c + stride;
      const float ai = a[i], bi = b[i], ci = c[i], di = d[i];
      for (size_t j = 0; j <= i; ++j) row[j] += (ai * a[j] + bi * b[j]) + (ci * c[j] + di * d[j]);
    }
  }
}

}  // namespace

bool InputMoments::supports(const Node& node) {
  return !node.is("ConvTranspose") && node.attributes.integer("transA", 0) == 0;
}

InputMoments::InputMoments(const Layer& layer, size_t samples, size_t largest_block)
    : weight_shape_(layer.weights.shape()) {
  const size_t columns = layer.weights.size() / layer.channels();
  const size_t pieces = (columns + largest_block - 1) / largest_block;
  for (size_t group = 0; group < layer.groups; ++group) {
    for (size_t piece = 0; piece < pieces; ++piece) {
      const size_t begin = columns * piece / pieces;
      const size_t size = columns * (piece + 1) / pieces - begin;
      blocks_.push_back({group * columns + begin, size, std::vector<float>(size * size)});
    }
  }
  sums_.resize(columns * layer.groups);
  const size_t wanted = std::clamp<size_t>(32 * blocks_[0].size, 1024, 4096);
  patches_per_sample_ = (wanted / 4 + samples - 1) / samples * 4;
}

std::vector<float> InputMoments::draw_patches(const Node& node, const Tensor& input) const {
  const size_t width = sums_.size();
  std::optional<ConvGeometry> conv;
  if (node.is("Conv")) conv = conv_geometry(node, input.shape(), weight_shape_);
  const size_t positions = conv ? static_cast<size_t>(conv->batch * conv->window.output.elements())
                                : input.size() / width;
  const size_t count = std::min(positions, patches_per_sample_);
  std::vector<float> patches(count * width);
  const float* data = input.values<float>().data();
  for (size_t p = 0; p < count; ++p) {
    // One from each of `count` equal stretches, at a place that the golden ratio scatters.
    const size_t begin = positions * p / count;
    const uint64_t scatter = (patches_ + p) * 0x9E3779B97F4A7C15u >> 32;
    const size_t position = begin + scatter % (positions * (p + 1) / count - begin);
    if (conv) {
      copy_patch(*conv, data, position, &patches[p * width]);
    } else {
      std::copy_n(data + position * width, width, &patches[p * width]);
    }
  }
  std::replace_if(
      patches.begin(), patches.end(), [](float x) { return !std::isfinite(x); }, 0.0f);
  return patches;
}

void InputMoments::add(const Node& node, const Tensor& input, ThreadPool& pool) {
  std::vector<float> patches = draw_patches(node, input);
  const size_t width = sums_.size();
  const size_t count = patches.size() / width;
  for (size_t p = 0; p < count; ++p) {
    for (size_t column = 0; column < width; ++column) sums_[column] += patches[p * width + column];
  }
  patches_ += count;
  ++samples_;
  const size_t padded = (count + 3) / 4 * 4;
  if (padded == 0) return;
  patches.resize(padded * width);
  pool.parallel_ranges(std::ssize(blocks_), 1, [&](int64_t begin, int64_t end, int /*thread*/) {
    for (int64_t b = begin; b < end; ++b) {
      add_products(&patches[blocks_[b].begin], padded, width, blocks_[b]);
    }
  });
}

void InputMoments::scale_channels(std::span<const float> gains) {
  const size_t taps = sums_.size() / gains.size();
  for (size_t column = 0; column < sums_.size(); ++column) sums_[column] *= gains[column / taps];
  std::vector<float> factors;
  for (Block& block : blocks_) {
    factors.resize(block.size);
    for (size_t i = 0; i < block.size; ++i) {
      factors[i] = gains[(block.begin + i) / taps];
      for (size_t j = 0; j <= i; ++j) block.products[i * block.size + j] *= factors[i] * factors[j];
    }
  }
}

std::vector<float> InputMoments::mean_squares() const {
  std::vector<float> squares;
  for (const Block& block : blocks_) {
    for (size_t i = 0; i < block.size; ++i)
      squares.push_back(block.products[i * block.size + i] / static_cast<float>(patches_));
  }
  return squares;
}

std::vector<float> InputMoments::variances() const {
  std::vector<float> variances;
  for (const Block& block : blocks_) {
    for (size_t i = 0; i < block.size; ++i) {
      const double square = block.products[i * block.size + i] / static_cast<double>(patches_);
      const double average = mean(block.begin + i);
      variances.push_back(static_cast<float>(std::max(0.0, square - average * average)));
    }
  }
  return variances;
}

}  // namespace octet::quant
