#include "providers/int8/kernels/kernel_table.h"
#include "providers/int8/kernels/vector_256.h"

namespace octet::int8 {
namespace {

/// vpmaddubsw saturates, since 2 * 255 * 127 does not fit 16 bits, so both sides are widened.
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
};

}  // namespace

constinit const Kernels kAvx2Kernels = make_kernels<Avx2>("avx2");

}  // namespace octet::int8
