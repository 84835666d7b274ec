#include "providers/int8/kernels/blocks.h"
#include "providers/int8/kernels/kernel_table.h"
#include "providers/int8/kernels/vector_256.h"

namespace octet::int8 {
namespace {

struct AvxVnni : Vector256<AvxVnni> {
  static constexpr int kDepth = 4;

  // With the intrinsics, g++ 12 copies accumulators between registers in the inner loops.
  static OCTET_INLINE I dot_bytes(I sums, I inputs, I weights) {
    asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
    return sums;
  }
  static OCTET_INLINE I dot_words(I sums, I inputs, I weights) {
    asm("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(inputs), "x"(weights));
    return sums;
  }
};

}  // namespace

constinit const Kernels kAvxVnniKernels = make_kernels<AvxVnni>("avxvnni");
constinit const IntegerBlockKernels kAvxVnniBlocks = kBlockKernels<AvxVnni>;

}  // namespace octet::int8
