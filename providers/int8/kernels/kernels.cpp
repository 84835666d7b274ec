#include "providers/int8/kernels/kernels.h"

#include "providers/int8/kernels/block_tables.h"

namespace octet::int8 {

const Kernels& baseline_kernels_for([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::Avx2 || isa == Isa::Avx512) return kAvx2Kernels;
  if (isa == Isa::AvxVnni) return kAvxVnniKernels;
  if (isa == Isa::Avx512Vnni || isa == Isa::Amx) return kAvx512VnniKernels;
#elif defined(__aarch64__)
  if (isa == Isa::Neon) return kNeonKernels;
  if (isa == Isa::NeonDot) return kNeonDotKernels;
  if (isa == Isa::NeonI8mm) return kNeonI8mmKernels;
#endif
  return kPortableKernels;
}

const Kernels& kernels_for(Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::Amx) return kAmxKernels;
  if (isa == Isa::Avx512Vnni && __builtin_cpu_supports("avx512vbmi"))
    return __builtin_cpu_is("amd") ? kAvx512VnniPairedKernels : kAvx512VnniVbmiKernels;
#endif
  return baseline_kernels_for(isa);
}

}  // namespace octet::int8

const octet::IntegerBlockKernels& octet::integer_block_kernels([[maybe_unused]] Isa isa) {
#if defined(__x86_64__)
  if (isa == Isa::Avx512Vnni || isa == Isa::Amx) return int8::kAvx512VnniBlocks;
  if (isa == Isa::AvxVnni) return int8::kAvxVnniBlocks;
  if (isa != Isa::Portable) return int8::kAvx2Blocks;
#elif defined(__aarch64__)
  if (isa == Isa::Neon) return int8::kNeonBlocks;
  if (isa != Isa::Portable) return int8::kNeonDotBlocks;
#endif
  return int8::kPortableBlocks;
}
