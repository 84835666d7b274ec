#pragma once

// The float parts of LSTM and GRU. As in the general epilogue, every instruction set gives the
// same bits.

#include "providers/int8/kernels/finish.h"

namespace octet::int8 {

/// One vector's place in rows of floats that may end within it.
template <typename V>
struct Lanes {
  using F = typename V::F;

  int64_t at;
  int64_t count;

  OCTET_INLINE F load(const float* row) const {
    return Ops<V>::template load_up_to<F>(row + at, (count - at) * 4);
  }
  OCTET_INLINE void store(float* row, F value) const {
    Ops<V>::store_up_to(row + at, value, (count - at) * 4);
  }
  static OCTET_INLINE F sigmoid(F x) {
    F power[1] = {x};
    exp_negated<V>(power);
    return 1.0F / (1.0F + power[0]);
  }
  static OCTET_INLINE F tanh(F x) { return 2.0F * sigmoid(2.0F * x) - 1.0F; }
};

template <typename V>
void gate_sums(const GateSumArgs& shared) {
  using O = Ops<V>;
  using I = typename V::I;
  const GateSumArgs args = shared;  // A copy, which the stores cannot alias.
  for (int64_t row = 0; row < args.extent.rows; ++row) {
    const LinearParameters input = args.inputs[row];
    for (Lanes<V> lanes{0, args.extent.columns}; lanes.at < lanes.count; lanes.at += V::kLanes) {
      const I sums = O::template load<I>(args.sums.data + row * args.sums.stride + lanes.at) -
                     O::template load<I>(args.weight_totals + lanes.at) * input.rounding.zero_point;
      const auto scales = O::template load<typename V::F>(args.weight_scales + lanes.at);
      lanes.store(args.output.data + row * args.output.stride,
                  O::to_float(sums) * (scales * input.scale) +
                      lanes.load(args.start.data + row * args.start.stride));
    }
  }
}

template <typename V>
void lstm_cell(int64_t size, const float* gates, float* cell, float* hidden) {
  using L = Lanes<V>;
  for (L lanes{0, size}; lanes.at < size; lanes.at += V::kLanes) {
    const auto state = L::sigmoid(lanes.load(gates + 2 * size)) * lanes.load(cell) +
                       L::sigmoid(lanes.load(gates)) * L::tanh(lanes.load(gates + 3 * size));
    lanes.store(cell, state);
    lanes.store(hidden, L::sigmoid(lanes.load(gates + size)) * L::tanh(state));
  }
}

template <typename V>
void gru_reset(int64_t size, const float* gates, const float* input, float* output) {
  using L = Lanes<V>;
  for (L lanes{0, size}; lanes.at < size; lanes.at += V::kLanes) {
    lanes.store(output, L::sigmoid(lanes.load(gates + size)) * lanes.load(input));
  }
}

template <typename V>
void gru_update(int64_t size, const float* gates, const float* state_term, float* hidden) {
  using L = Lanes<V>;
  for (L lanes{0, size}; lanes.at < size; lanes.at += V::kLanes) {
    const auto candidate = L::tanh(lanes.load(gates + 2 * size) + lanes.load(state_term));
    lanes.store(hidden,
                (lanes.load(hidden) - candidate) * L::sigmoid(lanes.load(gates)) + candidate);
  }
}

}  // namespace octet::int8
