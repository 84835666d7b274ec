#pragma once

// The attributes of RNN, GRU and LSTM, parsed once for inference and every provider.

#include <array>
#include <limits>

#include "ops/patterns/activation.h"
#include "runtime/graph/graph.h"

namespace octet {

enum class RecurrentCell { Plain, Gru, Lstm };

/// The positions of the inputs. Only LSTM has the last two.
enum RecurrentInput : size_t {
  kRecurrentX,
  kRecurrentWeights,
  kRecurrentStateWeights,
  kRecurrentBias,
  kRecurrentLengths,
  kRecurrentInitialHidden,
  kRecurrentInitialCell,
  kRecurrentPeepholes,
};

struct RecurrentGeometry {
  RecurrentCell cell = RecurrentCell::Plain;
  /// Blocks of `hidden` rows in the weights: 1; 3 (update, reset, hidden); or 4 (input, output,
  /// forget, cell).
  int64_t gates = 1;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t features = 0;
  int64_t hidden = 0;
  int64_t directions = 1;
  bool reverse = false;
  bool batch_first = false;
  bool linear_before_reset = false;  ///< GRU only.
  bool input_forget = false;         ///< LSTM only.
  float clip = std::numeric_limits<float>::infinity();
  /// ONNX's f, g and h for each direction.
  std::array<std::array<Activation, 3>, 2> activations{};
  /// Whether the activations are the operator's defaults and nothing is clipped.
  bool usual_activations = true;

  bool runs_backwards(int64_t direction) const { return reverse || direction == 1; }

  /// Offsets in elements: of one step's features in X, of its result in Y, and of a state.
  int64_t input_offset(int64_t step, int64_t item) const {
    return (batch_first ? item * steps + step : step * batch + item) * features;
  }
  int64_t output_offset(int64_t step, int64_t direction, int64_t item) const {
    return (batch_first ? (item * steps + step) * directions + direction
                        : (step * directions + direction) * batch + item) *
           hidden;
  }
  int64_t state_offset(int64_t direction, int64_t item) const {
    return (batch_first ? item * directions + direction : direction * batch + item) * hidden;
  }

  int64_t multiply_adds() const {
    return steps * batch * directions * gates * hidden * (features + hidden);
  }
};

/// From the shapes of X and R. Throws if they and the attributes disagree.
RecurrentGeometry recurrent_geometry(const Node& node, const Shape& input,
                                     const Shape& state_weights);

}  // namespace octet
