#pragma once

// A target profile: which operators a device runs on integers, and in what form. It is data, and
// docs/quantizing.md describes its JSON.

#include <octet/tensor.h>

#include <map>
#include <set>
#include <string>
#include <string_view>

#include "runtime/graph/graph.h"

namespace octet::quant {

/// When an operator's inputs are quantized.
enum class Rule {
  Never,
  Always,
  AfterQuantized,    ///< Where its inputs are integers already.
  BetweenQuantized,  ///< Where, besides, a quantized operator reads its output.
  SharedScale,       ///< It only moves elements, so its output's quantizer moves up through it.
  Shortcut,          ///< A residual sum: only the input that no layer produces.
  NoLayerBefore,     ///< Unless a layer produces its input.
  NoLayerAfter,      ///< Unless a layer reads its output and no `NoLayerBefore` operator does.
  Weights,           ///< Only its constant weights: Gather's table, or a recurrent cell's.
};

struct Profile {
  DataType activation_type = DataType::UInt8;
  bool symmetric_activations = false;
  int weight_bits = 8;  ///< Weights are symmetric, and stored as int8.
  bool per_channel = true;
  bool integer_bias = true;
  /// Whether to quantize even the layers that octet's kernels would run no faster for it.
  bool quantize_slow_layers = true;
  /// Whether a quantized operator's output gets a quantizer even if nothing needs one.
  bool quantize_outputs = false;
  /// Whether dynamic quantization finds a range for each row of a tensor, or one for all.
  bool dynamic_by_token = true;
  std::map<std::string, Rule, std::less<>> operators;
  /// What follows a layer with no quantizer between: operator types; "ScaleShift", arithmetic with
  /// a constant; "Swish", any function that reads the layer twice; "Residual", a shortcut's Add.
  std::set<std::string, std::less<>> fused;

  Rule rule(const Node& node) const;
};

/// The JSON of a built-in profile, or nothing if there is none by that name.
std::string_view builtin_profile(std::string_view name);

/// Throws, naming the key, on anything that it does not know.
Profile parse_profile(std::string_view json);

}  // namespace octet::quant
