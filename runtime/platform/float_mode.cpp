#include "runtime/platform/float_mode.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace octet {
namespace {

#if defined(__x86_64__)
constexpr uint64_t kKernelMode = 0x9fc0;  // MXCSR: flush to zero, all masks, denormals are zero.
uint64_t read_mode() { return _mm_getcsr(); }
void write_mode(uint64_t mode) { _mm_setcsr(static_cast<unsigned>(mode)); }
#elif defined(__aarch64__)
constexpr uint64_t kKernelMode = 1U << 24;  // FPCR: flush to zero.
uint64_t read_mode() {
  uint64_t mode = 0;
  asm volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
void write_mode(uint64_t mode) { asm volatile("msr fpcr, %0" : : "r"(mode)); }
#else
constexpr uint64_t kKernelMode = FE_TONEAREST;
uint64_t read_mode() { return std::fegetround(); }
void write_mode(uint64_t mode) { std::fesetround(static_cast<int>(mode)); }
#endif

}  // namespace

KernelFloatMode::KernelFloatMode() : saved_(read_mode()) { write_mode(kKernelMode); }

KernelFloatMode::~KernelFloatMode() { write_mode(saved_); }

}  // namespace octet
