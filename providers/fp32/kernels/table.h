#pragma once

#include "providers/fp32/kernels/attention.h"
#include "providers/fp32/kernels/depthwise.h"
#include "providers/fp32/kernels/folds.h"
#include "providers/fp32/kernels/movement.h"
#include "providers/fp32/kernels/multiply.h"
#include "providers/fp32/kernels/resample.h"
#include "providers/fp32/kernels/rotary.h"
#include "providers/fp32/kernels/shares.h"
#include "providers/fp32/kernels/signal.h"
#include "providers/fp32/kernels/winograd.h"

namespace octet::fp32 {
namespace {

template <auto kRoutine>
void untyped(Rows<const void> in, Extent extent, Rows<void> out) {
  kRoutine({static_cast<const float*>(in.data), in.stride}, extent,
           {static_cast<float*>(out.data), out.stride});
}

/// The routines, compiled for the including file's instruction set.
constexpr Routines make_routines(const char* isa) {
  return {
      .isa = isa,
      .lanes = kLanes,
      .panel_width = kPanelVectors * kLanes,
      .tile_rows = tile_rows(kPanelVectors),
      .multiply = multiply<>,
      .multiply_few = multiply_few,
      .dot_rows = dot_rows,
      .depthwise = depthwise,
      .winograd_filters = winograd_filters,
      .winograd_input = winograd_input,
      .winograd_output = winograd_output,
      .signal_input = signal_input,
      .signal_output = signal_output,
      .activate = activate,
      .combine = combine,
      .scale_columns = scale_columns,
      .compare = compare,
      .choose = choose,
      .fold_windows = fold_windows,
      .fold_rows = fold_rows,
      .softmax_rows = softmax_rows,
      .softmax_columns = softmax_columns,
      .normalize_rows = normalize_rows,
      .local_response = local_response,
      .copy = copy,
      .transpose = transpose,
      .mover = {sizeof(float), untyped<copy>, untyped<transpose>},
      .interleave = interleave,
      .blend = blend,
      .resample = resample,
      .sum_shares = sum_shares,
      .lstm_cell = lstm_cell,
      .attend = attend,
      .rotate = rotate,
  };
}

}  // namespace
}  // namespace octet::fp32
