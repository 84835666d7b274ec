#pragma once

// Lets a float step quantize its result while that is in the cache, with the int8 provider's code.

#include <memory>

#include "providers/provider.h"

namespace octet {

/// A node that quantizes, inside another step. A run calls `start`, then `take`
/// on each part of the floats from any thread, and then `finish`.
class OutputQuantizer {
 public:
  virtual ~OutputQuantizer() = default;

  /// Whether it finds one range for all the floats, which must then last until `finish`.
  virtual bool is_dynamic() const = 0;
  /// What it uses of the step's shared scratch, from the start; a multiple of 64.
  virtual size_t shared_scratch() const = 0;

  virtual void start(const KernelArgs& args) const = 0;
  /// `floats` are the elements from `first` on, in whole rows along the last axis.
  virtual void take(const KernelArgs& args, const float* floats, int64_t first, int64_t count,
                    int thread) const = 0;
  virtual void finish(const KernelArgs& args, const float* floats, int64_t count) const = 0;
};

/// If one of the readers of `value`, a plain float32 result of the claim, quantizes it, perhaps
/// after reshaping it, adds those nodes to the claim, and makes their outputs its first.
/// Otherwise gives null. The claim must have no outputs yet.
std::shared_ptr<const OutputQuantizer> take_output_quantizer(ClaimContext& context, ValueId value,
                                                             Claim& claim);

}  // namespace octet
