#pragma once

#include <octet/session.h>

#include <vector>

#include "providers/provider.h"

namespace octet {

/// One unit of a matching's work, whatever the sizes.
struct Step {
  enum class Kind {
    Kernel,   ///< A provider's claim.
    Observe,  ///< Hands its one input to the observer.
    Dynamic,  ///< One node whose output shapes depend on data, evaluated into fresh tensors.
    Tail,     ///< Everything after such nodes, as a graph that is planned once shapes are known.
  };

  Kind kind = Kind::Kernel;
  /// The operands, for every kind. A `Dynamic` step has one for each of its node's, omitted or not.
  Claim claim;
  StepInfo info;  ///< Without what depends on sizes.

  /// Indices into the slots, parallel to the claim's operands.
  std::vector<size_t> input_slots;
  std::vector<size_t> output_slots;
};

}  // namespace octet
