#include "providers/int8/kernels/blocks.h"
#include "providers/int8/kernels/kernel_table.h"
#include "providers/int8/kernels/vector_512.h"

namespace octet::int8 {
namespace {

struct Avx512 : Vector512<Avx512> {};

struct Avx512Vbmi : Avx512 {
  /// In assembly, so that the compiler is not free to use VBMI elsewhere in this file.
  struct Table {
    explicit Table(const ByteTable& table) { __builtin_memcpy(quarters, table.entries, 256); }

    OCTET_INLINE B operator()(B bytes) const {
      B low = bytes;
      B high = bytes;
      asm("vpermi2b %2, %1, %0" : "+v"(low) : "v"(quarters[0]), "v"(quarters[1]));
      asm("vpermi2b %2, %1, %0" : "+v"(high) : "v"(quarters[2]), "v"(quarters[3]));
      return (B)_mm512_mask_blend_epi8(_mm512_movepi8_mask((Raw)bytes), (Raw)low, (Raw)high);
    }

    B quarters[4];
  };
};

}  // namespace

constinit const Kernels kAvx512VnniKernels = make_kernels<Avx512>("avx512vnni");
constinit const Kernels kAvx512VnniVbmiKernels = make_kernels<Avx512, Avx512Vbmi>("avx512vnni");
constinit const Kernels kAvx512VnniPairedKernels = [] {
  Kernels kernels = make_kernels<Avx512, Avx512Vbmi>("avx512vnni");
  kernels.paired = &kAvx512VnniPaired;
  return kernels;
}();
constinit const Kernels kAmxKernels = with_matrix_unit(make_kernels<Avx512, Avx512Vbmi>("amx"));
constinit const IntegerBlockKernels kAvx512VnniBlocks = kBlockKernels<Avx512>;

}  // namespace octet::int8
