#include "vision/row_loops.h"

namespace octet::vision {
namespace {

struct Portable {};
using Loops = RowLoops<Portable>;

template <typename T>
void across(const Across& job, const uint8_t* const rows[2], T* const to[2]) {
  for (int row = 0; row < 2; ++row) Loops::row_across(job, 0, rows[row], to[row]);
}

void pillow_down(const uint8_t* const* rows, const int32_t* weights, int64_t count, int64_t values,
                 uint8_t* __restrict to) {
  constexpr int64_t kBlock = 1024;
  int32_t sums[kBlock];
  for (int64_t start = 0; start < values; start += kBlock) {
    const int64_t size = values - start < kBlock ? values - start : kBlock;
    for (int64_t i = 0; i < size; ++i) sums[i] = Loops::kHalf;
    for (int64_t tap = 0; tap < count; ++tap) {
      const uint8_t* row = rows[tap] + start;
      const int32_t weight = weights[tap];
      for (int64_t i = 0; i < size; ++i) sums[i] += row[i] * weight;
    }
    for (int64_t i = 0; i < size; ++i) {
      to[start + i] = static_cast<uint8_t>(Loops::clamp_to_byte(sums[i] >> kPillowPrecision));
    }
  }
}

}  // namespace

const RowKernels kPortableRowKernels = {across<uint8_t>, pillow_down, across<int16_t>,
                                        Loops::opencv_down, Loops::from_nv12};

}  // namespace octet::vision
