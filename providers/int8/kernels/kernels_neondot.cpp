#include "providers/int8/kernels/blocks.h"
#include "providers/int8/kernels/kernel_table.h"
#include "providers/int8/kernels/vector_neon.h"

namespace octet::int8 {
namespace {

struct NeonDot : VectorNeon<NeonDot> {
  static constexpr int kDepth = 4;
  static constexpr bool kSignedInputs = true;

  static OCTET_INLINE I dot_bytes(I sums, I inputs, I weights) {
    return vdotq_s32(sums, (int8x16_t)inputs, (int8x16_t)weights);
  }

  template <int kLane = 0>
  static OCTET_INLINE I dot_lane(I sums, I inputs, int lane, I weights) {
    if constexpr (kLane < 3) {
      if (lane > kLane) return dot_lane<kLane + 1>(sums, inputs, lane, weights);
    }
    return vdotq_laneq_s32(sums, (int8x16_t)weights, (int8x16_t)inputs, kLane);
  }
};

}  // namespace

constinit const Kernels kNeonDotKernels = make_kernels<NeonDot>("neondot");
constinit const Kernels kNeonI8mmKernels = with_matrix_unit(make_kernels<NeonDot>("neoni8mm"));
constinit const IntegerBlockKernels kNeonDotBlocks = kBlockKernels<NeonDot>;

}  // namespace octet::int8
