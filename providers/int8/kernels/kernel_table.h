#pragma once

#include "providers/int8/kernels/depthwise.h"
#include "providers/int8/kernels/elementwise.h"
#include "providers/int8/kernels/finish.h"
#include "providers/int8/kernels/gemm.h"
#include "providers/int8/kernels/grouped.h"
#include "providers/int8/kernels/matrix_unit.h"
#include "providers/int8/kernels/pool.h"
#include "providers/int8/kernels/recurrent.h"
#include "providers/int8/kernels/resize.h"
#include "providers/int8/kernels/row_product.h"
#include "providers/int8/kernels/softmax.h"
#include "providers/int8/kernels/winograd.h"

namespace octet::int8 {

template <typename V>
constexpr auto word_gemm_or_null() -> decltype(GemmKernel::run) {
  if constexpr (requires(typename V::I x) { V::dot_words(x, x, x); }) return gemm<V, 2>;
  return nullptr;
}

/// Every kernel for the traits `V`. Those that look up tables use `Tables`, which may refine `V`.
template <typename V, typename Tables = V>
constexpr Kernels make_kernels(const char* isa_name) {
  constexpr int kPanel = V::kTileVectors * V::kLanes;
  return {
      .isa_name = isa_name,
      .lanes = V::kLanes,
      .gemm = {V::kDepth, V::kTileRows, kPanel, gemm<V, V::kDepth>, !kFlipsInputs<V>},
      .word_gemm = {2, V::kTileRows, kPanel, word_gemm_or_null<V>()},
      .grouped_gemm = grouped_gemm_or_null<V>(),
      .depthwise = depthwise<V>,
      .depthwise_slides = kDepthwiseSlides<V>,
      .finish = finish<V>,
      .pack = pack_panel<V, V::kDepth>,
      .pack_bytes = pack_panel<V, 4>,
      .classify_blocks = classify_blocks_or_null<V>(),
      .stage_rows = stage_rows<V>,
      .multiply_matrix = multiply_matrix<V>,
      .scale_integers = scale_values<V, typename V::U, uint32_t, int32_t>,
      .scale_floats = scale_values<V, typename V::F, float, float>,
      .winograd_filters = winograd_filters<V>,
      .winograd_input = winograd_input<V>,
      .winograd_output = winograd_output<V>,
      .max_pool = max_pool<V>,
      .average_pool = average_pool<V, false>,
      .average_pool_to_floats = average_pool<V, true>,
      .resize_nearest = resize_nearest<V>,
      .resize_linear = resize_linear<V>,
      .softmax = softmax_rows<V>,
      .softmax_of_floats = softmax_of_floats<V>,
      .map = map_rows<Tables>,
      .widen = widen_rows<V>,
      .interleave = interleave_columns<Tables>,
      .add = add_rows<V>,
      .multiply = multiply_rows<V>,
      .affine = affine_rows<Tables>,
      .quantize = quantize<V>,
      .quantize_rgb = quantize_rgb<V>,
      .dequantize = dequantize<V>,
      .extend_range = extend_range<V>,
      .gate_sums = gate_sums<V>,
      .lstm_cell = lstm_cell<V>,
      .gru_reset = gru_reset<V>,
      .gru_update = gru_update<V>,
  };
}

constexpr Kernels with_matrix_unit(Kernels kernels) {
  kernels.gemm.run = multiply_on_matrix_unit;
  kernels.gemm.takes_gaps = false;
  kernels.gemm.suits_matrix_unit = suits_matrix_unit;
  kernels.word_gemm.run = nullptr;  // The unit multiplies only bytes.
  return kernels;
}

}  // namespace octet::int8
