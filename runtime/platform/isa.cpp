#include <fmt/ranges.h>
#include <octet/isa.h>

#include <algorithm>
#include <array>
#include <cctype>

#include "runtime/fail.h"

#if defined(__x86_64__)
#include <cpuid.h>
#endif
#if defined(__linux__)
#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace octet {
namespace {

constexpr std::array<std::string_view, 9> kNames = {
    "portable", "avx2", "avxvnni", "avx512", "avx512vnni", "amx", "neon", "neondot", "neoni8mm"};

#if defined(__x86_64__)
// Older compilers' __builtin_cpu_supports does not know this feature.
bool has_avx_vnni() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & (1U << 4)) != 0;
}

/// Linux saves the tile registers only for a process that has asked, and refuses while any thread
/// has a signal stack too small for them.
bool may_use_amx() {
#if defined(__linux__)
  constexpr unsigned kTilesAndBytes = 3U << 24;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
         (edx & kTilesAndBytes) == kTilesAndBytes && __builtin_cpu_supports("avx512vbmi") &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}
#endif

}  // namespace

std::vector<Isa> supported_isas() {
  std::vector<Isa> isas = {Isa::Portable};
#if defined(__x86_64__)
  // The builtin also checks in XCR0 that the operating system saves the wider registers.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return isas;
  isas.push_back(Isa::Avx2);
  if (has_avx_vnni()) isas.push_back(Isa::AvxVnni);
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl")) {
    isas.push_back(Isa::Avx512);
    if (!__builtin_cpu_supports("avx512vnni")) return isas;
    isas.push_back(Isa::Avx512Vnni);
    if (may_use_amx()) isas.push_back(Isa::Amx);
  }
#elif defined(__aarch64__)
  isas.push_back(Isa::Neon);
#if defined(__linux__)
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) == 0) return isas;
  isas.push_back(Isa::NeonDot);
  if ((getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0) isas.push_back(Isa::NeonI8mm);
#endif
#endif
  return isas;
}

std::string to_string(Isa isa) { return std::string(kNames.at(static_cast<size_t>(isa))); }

Isa parse_isa(std::string_view name) {
  std::string lower(name);
  for (char& letter : lower) letter = static_cast<char>(std::tolower(static_cast<uint8_t>(letter)));
  const auto* found = std::find(kNames.begin(), kNames.end(), lower);
  if (found == kNames.end()) {
    fail(ErrorCode::InvalidArgument, "unknown instruction set '{}': choose one of {}", name,
         fmt::join(kNames, ", "));
  }
  return static_cast<Isa>(found - kNames.begin());
}

}  // namespace octet
