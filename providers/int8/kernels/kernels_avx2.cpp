#include "providers/int8/kernels/blocks.h"
#include "providers/int8/kernels/kernel_table.h"
#include "providers/int8/kernels/vector_256.h"

namespace octet::int8 {
namespace {

/// vpmaddubsw saturates, since 2 * 255 * 127 does not fit 16 bits, so both sides are widened
/// unless the weights are known to rule that out.
struct Avx2 : Vector256<Avx2> {
  static constexpr int kDepth = 2;

  // One statement, or g++ 12 hoists the multiplies and spills accumulators to hold the products.
  static OCTET_INLINE I dot_words(I sums, I inputs, I weights) {
    I products;
    asm("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
        : "+x"(sums), "=&x"(products)
        : "x"(inputs), "x"(weights));
    return sums;
  }
  static OCTET_INLINE W pair_sums(I inputs, I weights) {
    return (W)_mm256_maddubs_epi16((Raw)inputs, (Raw)weights);
  }
  static OCTET_INLINE I word_sums(W words) {
    return (I)_mm256_madd_epi16((Raw)words, _mm256_set1_epi16(1));
  }
  static OCTET_INLINE bool any(W mask) { return _mm256_movemask_epi8((Raw)mask) != 0; }
};

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels<Avx2>("avx2");
constinit const IntegerBlockKernels kAvx2Blocks = kBlockKernels<Avx2>;

}  // namespace octet::int8
