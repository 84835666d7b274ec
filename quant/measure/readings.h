#pragma once

// What each output of a model means, from its graph and from one run of it.

#include <octet/compare.h>

#include "quant/measure/detection_heads.h"

namespace octet::quant {

/// How an output of classes or decisions gives them.
enum class Scale { Logits, Probabilities, Picked };

struct Reading {
  std::string name;
  OutputKind kind = OutputKind::Signal;
  int axis = -1;  ///< Of the classes or the vectors.
  Scale scale = Scale::Logits;
  /// A decoder's cache. It matters only through the logits, so no verdict rests on it.
  bool state = false;
  bool speech = false;  ///< A signal for `compare_speech`.
};

struct Readings {
  std::vector<Reading> outputs;
  std::vector<DetectionHead> heads;  ///< Together they are one detector.
};

/// Throws if `kinds` names an output that the graph lacks.
void require_outputs(const Graph& graph, const OutputKinds& kinds);

/// `graph` is simplified, and gave `outputs` for `inputs`. What `kinds` says is not inferred.
Readings read_outputs(const Graph& graph, std::span<const Tensor> inputs,
                      std::span<const Tensor> outputs, const OutputKinds& kinds);

}  // namespace octet::quant
