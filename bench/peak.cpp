// Usage: bench_peak THREADS
// Prints a line for each instruction set that this CPU has: its name, the data type, and the most
// multiply-adds that it reaches from registers alone, in billions a second.

#include <octet/isa.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

struct Loop {
  octet::Isa isa;
  const char* type;
  int multiply_adds;  // For each accumulator, in one iteration.
  void (*run)(long iterations);
  long iterations = 2'000'000;  ///< About 5 ms, which dwarfs starting a thread.
};

constexpr int kAccumulators = 12;  // Hides a latency of six cycles on two ports.

#ifdef __x86_64__
void multiply_tiles(long iterations) {
  unsigned char shapes[64] = {1};  // Eight tiles of 16 rows of 64 bytes.
  for (int tile = 0; tile < 8; ++tile) {
    shapes[16 + 2 * tile] = 64;
    shapes[48 + tile] = 16;
  }
  asm volatile(
      "ldtilecfg %1\n 1:\n .irp n,0,1,2,3,4,5,0,1,2,3,4,5\n tdpbusd %%tmm7, %%tmm6, %%tmm\\n\n"
      ".endr\n dec %0\n jnz 1b\n tilerelease"
      : "+r"(iterations)
      : "m"(shapes)
      : "cc");
}
#endif

std::vector<Loop> loops() {
#ifdef __x86_64__
// In assembly, because g++ 12 spills the accumulators of the same loop written with intrinsics.
// clang-format off
#define OCTET_LOOP(body)                                                                         \
  [](long iterations) {                                                                          \
    asm volatile("vzeroall\n 1:\n .irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" body "\n .endr\n"          \
                 "dec %0\n jnz 1b\n vzeroupper"                                                  \
                 : "+r"(iterations) :                                                            \
                 : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", \
                   "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15");                \
  }
  // clang-format on
  using octet::Isa;
  return {
      {Isa::Avx2, "fp32", 8, OCTET_LOOP("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\n")},
      {Isa::Avx512, "fp32", 16, OCTET_LOOP("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\n")},
      // The exact way: vpmaddubsw does twice as much, but saturates.
      {Isa::Avx2, "int8", 16,
       OCTET_LOOP("vpmaddwd %%ymm14, %%ymm15, %%ymm13\n vpaddd %%ymm13, %%ymm\\n, %%ymm\\n")},
      {Isa::AvxVnni, "int8", 32, OCTET_LOOP("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\n")},
      {Isa::Avx512Vnni, "int8", 64, OCTET_LOOP("vpdpbusd %%zmm14, %%zmm15, %%zmm\\n")},
      {Isa::Amx, "int8", 16 * 16 * 64, multiply_tiles, 10'000},
  };
#elif defined(__aarch64__)
// clang-format off
#define OCTET_LOOP(body)                                                                         \
  [](long iterations) {                                                                          \
    asm volatile(".arch armv8.2-a+dotprod+i8mm\n 1:\n"                                           \
                 ".irp n,16,17,18,19,20,21,22,23,24,25,26,27\n" body "\n .endr\n"                \
                 "subs %0, %0, 1\n b.ne 1b"                                                      \
                 : "+r"(iterations) :                                                            \
                 : "cc", "v16", "v17", "v18", "v19", "v20", "v21", "v22", "v23", "v24", "v25",   \
                   "v26", "v27");                                                                \
  }
  // clang-format on
  using octet::Isa;
  return {
      {Isa::Neon, "fp32", 4, OCTET_LOOP("fmla v\\n\\().4s, v0.4s, v1.4s")},
      {Isa::Neon, "int8", 4, OCTET_LOOP("smlal v\\n\\().4s, v0.4h, v1.4h")},
      {Isa::NeonDot, "int8", 16, OCTET_LOOP("sdot v\\n\\().4s, v0.16b, v1.16b")},
      {Isa::NeonI8mm, "int8", 32, OCTET_LOOP("usmmla v\\n\\().4s, v0.16b, v1.16b")},
  };
#else
  return {};
#endif
}

double rate(const Loop& loop, int threads) {
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> others;
    for (int i = 1; i < threads; ++i) others.emplace_back(loop.run, loop.iterations);
    loop.run(loop.iterations);
  }
  const std::chrono::duration<double, std::nano> time = std::chrono::steady_clock::now() - start;
  const long work = threads * loop.iterations * kAccumulators * loop.multiply_adds;
  return static_cast<double>(work) / time.count();
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc == 2 ? std::atoi(argv[1]) : 0;
  if (threads < 1) {
    std::fputs("usage: bench_peak THREADS\n", stderr);
    return 2;
  }
  const std::vector<octet::Isa> supported = octet::supported_isas();
  std::vector<Loop> runnable = loops();
  std::erase_if(runnable, [&](const Loop& loop) {
    return std::find(supported.begin(), supported.end(), loop.isa) == supported.end();
  });
  // In rotation, so that a slow spell of the machine cannot cover all of one loop's attempts.
  std::vector<double> best(runnable.size());
  for (int attempt = 0; attempt < 40; ++attempt) {
    for (size_t i = 0; i < best.size(); ++i)
      best[i] = std::max(best[i], rate(runnable[i], threads));
  }
  for (size_t i = 0; i < best.size(); ++i) {
    std::printf("%s %s %.1f\n", to_string(runnable[i].isa).c_str(), runnable[i].type, best[i]);
  }
}
