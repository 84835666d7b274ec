#pragma once

// Where a convolution's pixels come from. A task copies the few rows that it needs anyway, to pad
// them, so the same pass can change their layout and do the work of the nodes before it.

#include <optional>
#include <vector>

#include "providers/fp32/offers.h"

namespace octet::fp32 {

/// A BatchNormalization in inference mode with constant statistics, as `scale_columns` takes it.
struct BatchNorm {
  static std::optional<BatchNorm> of(ClaimContext& context, const Node& node);

  std::vector<float> scale;
  std::vector<float> shift;
};

class ConvSource {
 public:
  /// Adds the operands and the nodes looked through to a claim that has no inputs yet. Those nodes
  /// are a Mul by a gate for each channel, or BatchNormalization with a Concat before it and a
  /// clamp after it.
  ConvSource(ClaimContext& context, Claim& claim, ValueId input);

  /// Whether input 0 already holds the pixels, so that a kernel could read it directly.
  bool is_readable_in_place() const { return !plain_ && !affine_ && !gated_; }

  /// Writes `count` pixels of an image of `size`, from pixel `first` on, with no gaps between them.
  void read(const KernelArgs& args, int64_t size, int64_t image, int64_t first, int64_t count,
            float* target) const;

 private:
  bool take_gate(ClaimContext& context, Claim& claim, ValueId input);
  bool take_batch_norm(ClaimContext& context, Claim& claim, ValueId input);

  const Routines& routines_;
  int64_t channels_;

  bool plain_ = false;
  bool gated_ = false;
  std::vector<int64_t> part_channels_;
  std::optional<BatchNorm> affine_;
  Bounds bounds_;
};

}  // namespace octet::fp32
