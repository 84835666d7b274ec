#pragma once

// The nodes after a convolution or a matrix product that its kernel applies before it stores.

#include <optional>
#include <vector>

#include "ops/patterns/match_epilogue.h"
#include "providers/fp32/offers.h"

namespace octet::fp32 {

class Epilogue {
 public:
  /// Takes over what follows the claim's first node: a bias, a residual Add and an activation, in
  /// that order. It adds them to the claim with their operands, the output included. `bias` has an
  /// element for each channel: axis 1 under `ChannelsLast`, and otherwise the last axis; or one
  /// for all, and then the epilogue serves only once it is `widened`.
  Epilogue(ClaimContext& context, Claim& claim, Layout layout, std::vector<float> bias,
           bool may_add_to_bias = true);

  Epilogue widened(int64_t channels) const;
  int64_t channels() const { return std::ssize(bias_); }
  const float* bias() const { return bias_.data(); }

  /// The finish of the output's first row and column.
  Finish finish(const KernelArgs& args) const;

 private:
  std::vector<float> bias_;
  Layout layout_;
  EpilogueStages stages_;
  size_t residual_input_ = 0;
};

using octet::from;

/// The finish of a later element.
inline Finish from(Finish finish, int64_t row, int64_t column = 0) {
  finish.residual = from(finish.residual, row, column);
  if (finish.negative_slopes) finish.negative_slopes += column;
  return finish;
}

/// Applies a finish in place, for kernels that cannot do it as they store.
void apply_finish(const Routines& routines, const Finish& finish, Extent extent, Rows<float> out);

/// A convolution's bias, zeros if it has none, or nothing if it is not constant.
std::optional<std::vector<float>> constant_bias(ClaimContext& context, const Node& node);

}  // namespace octet::fp32
