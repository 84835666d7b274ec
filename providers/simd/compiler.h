#pragma once

// How kernels ask the compiler to inline and unroll.

#define OCTET_INLINE inline __attribute__((always_inline))
#define OCTET_INLINE_LAMBDA __attribute__((always_inline))
#define OCTET_UNROLL _Pragma("GCC unroll 36")
#define OCTET_EACH(i, count) OCTET_UNROLL for (int i = 0; i < (count); ++i)
