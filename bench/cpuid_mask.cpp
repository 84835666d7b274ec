// Holds a peer that has no switch for it to an older instruction set. Linux can make the CPUID
// instruction trap within one process; the handler answers with the newer features left out.

#include <octet/export.h>

#if defined(__x86_64__) && defined(__linux__)

#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include <csignal>
#include <cstring>

namespace {

// Feature bits of CPUID leaf 7.
constexpr unsigned kAvx512Ebx = 0xDC23'0000;
constexpr unsigned kAvx512Ecx = 0x0000'5842;
constexpr unsigned kAvx512Edx = 0x0080'010C;
constexpr unsigned kAmxEdx = 0x0340'0000;

bool keep_avx512 = false;

bool trap_cpuid(bool trap) { return syscall(SYS_arch_prctl, ARCH_SET_CPUID, !trap) == 0; }

void answer_cpuid(int /*signal*/, siginfo_t* info, void* context) {
  greg_t* registers = static_cast<ucontext_t*>(context)->uc_mcontext.gregs;
  const auto* instruction = reinterpret_cast<const void*>(registers[REG_RIP]);
  if (info->si_code != SI_KERNEL || std::memcmp(instruction, "\x0F\xA2", 2) != 0) {
    std::signal(SIGSEGV, SIG_DFL);  // A real fault, which recurs on return.
    return;
  }
  const auto leaf = static_cast<unsigned>(registers[REG_RAX]);
  const auto subleaf = static_cast<unsigned>(registers[REG_RCX]);
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  trap_cpuid(false);
  __cpuid_count(leaf, subleaf, eax, ebx, ecx, edx);
  trap_cpuid(true);

  if (leaf == 7 && subleaf == 0) {
    edx &= ~kAmxEdx;
    if (!keep_avx512) {
      ebx &= ~kAvx512Ebx;
      ecx &= ~kAvx512Ecx;
      edx &= ~kAvx512Edx;
    }
  } else if (leaf == 7 && subleaf == 1 && !keep_avx512) {
    eax = edx = 0;  // AVX-VNNI and its successors.
  }
  registers[REG_RAX] = eax;
  registers[REG_RBX] = ebx;
  registers[REG_RCX] = ecx;
  registers[REG_RDX] = edx;
  registers[REG_RIP] += 2;
}

}  // namespace

/// Hides AMX, and unless `avx512` everything else past AVX2, from this thread and those it starts.
/// Returns false if the CPU or the kernel cannot trap CPUID.
extern "C" OCTET_API bool mask_cpuid(bool avx512) {
  keep_avx512 = avx512;
  struct sigaction action = {};
  action.sa_sigaction = answer_cpuid;
  action.sa_flags = SA_SIGINFO;
  return sigaction(SIGSEGV, &action, nullptr) == 0 && trap_cpuid(true);
}

#else

extern "C" OCTET_API bool mask_cpuid(bool /*avx512*/) { return false; }

#endif
