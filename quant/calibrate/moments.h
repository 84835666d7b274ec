#pragma once

// The first and second moments of what a layer's weights are multiplied by.

#include <vector>

#include "quant/common/layer.h"
#include "runtime/thread_pool.h"

namespace octet::quant {

/// A patch is the inputs that make one output pixel, in the order of a row of `Layer::matrix`,
/// group after group. Products are kept only within blocks of neighbouring columns, which bounds
/// their memory and the cost of using them.
class InputMoments {
 public:
  struct Block {
    size_t begin;  ///< In the patch.
    size_t size;
    std::vector<float> products;  ///< size x size; the lower triangle is filled.
  };

  /// False for ConvTranspose and for Gemm with a transposed input.
  static bool supports(const Node& node);

  /// 32 channels of a 3x3 filter. Time and memory grow in proportion.
  static constexpr size_t kLargestBlock = 288;

  /// `samples` is how many times `add` will be called.
  InputMoments(const Layer& layer, size_t samples, size_t largest_block = kLargestBlock);

  /// Draws a few patches from one input of the layer. The sums depend on the order of the calls.
  void add(const Node& node, const Tensor& input, ThreadPool& pool);

  /// As if each input channel had been multiplied by its gain.
  void scale_channels(std::span<const float> gains);

  size_t width() const { return sums_.size(); }
  size_t patches() const { return patches_; }
  size_t samples() const { return samples_; }
  const std::vector<Block>& blocks() const { return blocks_; }
  double mean(size_t column) const { return sums_[column] / static_cast<double>(patches_); }
  std::vector<float> mean_squares() const;
  std::vector<float> variances() const;

 private:
  std::vector<float> draw_patches(const Node& node, const Tensor& input) const;

  Shape weight_shape_;
  size_t patches_per_sample_;
  size_t samples_ = 0;
  size_t patches_ = 0;
  std::vector<double> sums_;
  std::vector<Block> blocks_;
};

}  // namespace octet::quant
