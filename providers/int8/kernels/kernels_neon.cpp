// For Arm CPUs with no dot product: both sides are widened, and multiplied four at a time.

#include "providers/int8/kernels/blocks.h"
#include "providers/int8/kernels/kernel_table.h"
#include "providers/int8/kernels/vector_neon.h"

namespace octet::int8 {
namespace {

struct Neon : VectorNeon<Neon> {
  static constexpr int kDepth = 2;
  // Only half of the registers can be multiplied by lane.
  static constexpr int kTileRows = 4;

  /// Puts the first word of each lane in the lower half, and the second in the upper.
  static OCTET_INLINE I arranged(I words) {
    return (I)shuffle_128((B)words, B{0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15});
  }
  static OCTET_INLINE I dot_words(I sums, I inputs, I weights) {
    sums = vmlal_s16(sums, vget_low_s16((W)inputs), vget_low_s16((W)weights));
    return vmlal_high_s16(sums, (W)inputs, (W)weights);
  }

  template <int kLane = 0>
  static OCTET_INLINE I dot_lane(I sums, I inputs, int lane, I weights) {
    if constexpr (kLane < 3) {
      if (lane > kLane) return dot_lane<kLane + 1>(sums, inputs, lane, weights);
    }
    // With the intrinsics, g++ 12 keeps the lower half of the weights in a register of its own.
    asm("smlal %0.4s, %1.4h, %2.h[%3]" : "+w"(sums) : "w"(weights), "x"(inputs), "i"(2 * kLane));
    asm("smlal2 %0.4s, %1.8h, %2.h[%3]"
        : "+w"(sums)
        : "w"(weights), "x"(inputs), "i"(2 * kLane + 1));
    return sums;
  }
};

}  // namespace

constinit const Kernels kNeonKernels = make_kernels<Neon>("neon");
constinit const IntegerBlockKernels kNeonBlocks = kBlockKernels<Neon>;

}  // namespace octet::int8
