#pragma once

// How far one model's outputs are from another's, summed over samples.

#include <octet/tensor.h>

#include <span>
#include <vector>

namespace octet::quant {

struct SignalAndNoise {
  double signal = 0;
  double noise = 0;

  /// Passes over elements that are not finite in `expected`. Where only `actual` is not finite, or
  /// the shapes differ, the whole signal counts as lost.
  void add(const Tensor& expected, const Tensor& actual);
  /// Within 200 of zero.
  double decibels() const;
};

/// The index of the largest score in each row. A row is axis 1 of a map, or else the last axis.
std::vector<int64_t> top_indices(const Tensor& scores);

class OutputError {
 public:
  void add(std::span<const Tensor> expected, std::span<const Tensor> actual);

  double top1_agreement() const { return rows_ > 0 ? agreeing_ / rows_ : 0; }
  double mean_kl() const { return rows_ > 0 ? divergence_ / rows_ : 0; }
  /// Of the worst output.
  double sqnr_db() const;

  /// One number to minimise, for any kind of model. The divergence is what a classifier's users
  /// feel, but on a few dozen samples it is noisy, so the squared error steadies it.
  double loss() const;

 private:
  void add_rows(const Tensor& expected, const Tensor& actual);

  std::vector<SignalAndNoise> outputs_;
  double rows_ = 0;
  double agreeing_ = 0;
  double divergence_ = 0;
  double softened_divergence_ = 0;
  size_t classes_ = 0;
};

}  // namespace octet::quant
