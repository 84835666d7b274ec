// The pass across gathers pixels, which no compiler vectorises. Here each half of a vector holds
// one row's pixel, so that both halves take the same weights.

#include <immintrin.h>

#include "vision/row_loops.h"

namespace octet::vision {
namespace {

struct Avx2 {};
using Loops = RowLoops<Avx2>;

/// Outputs made together, which fill a half as bytes.
constexpr int kGroup = 4;

/// The shuffle that gives each channel of pixels `first` and `first + 1` as neighbouring words.
__m256i pair_shuffle(const PixelLayout& layout, int first) {
  constexpr auto kZero = static_cast<int32_t>(0x80808080);
  const auto channel = [&](int c) {
    const int byte = first * layout.bytes + layout.channels[c];
    return static_cast<int32_t>(0x80008000) | byte | (byte + layout.bytes) << 16;
  };
  return _mm256_broadcastsi128_si256(_mm_setr_epi32(channel(0), channel(1), channel(2), kZero));
}

__m256i load_halves(const uint8_t* low, const uint8_t* high) {
  return _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(high),
                             reinterpret_cast<const __m128i*>(low));
}

void store_halves(void* low, void* high, __m256i values) {
  _mm256_storeu2_m128i(static_cast<__m128i*>(high), static_cast<__m128i*>(low), values);
}

/// For each channel, two pixels times two 16-bit weights.
__m256i weigh(__m256i pair, const int16_t* weights) {
  int32_t both = 0;
  __builtin_memcpy(&both, weights, sizeof both);
  return _mm256_madd_epi16(pair, _mm256_set1_epi32(both));
}

/// `kTaps` is the job's, so that the loop over them unrolls; or 0 for any.
template <int kTaps>
void pillow_across_with(const Across& given, const uint8_t* const rows[2], uint8_t* const to[2]) {
  const Across job = given;
  const int64_t taps = kTaps > 0 ? kTaps : job.taps;
  const uint8_t* const upper = rows[0];
  const uint8_t* const lower = rows[1];
  const __m256i first_pair = pair_shuffle(job.layout, 0);
  const __m256i second_pair = pair_shuffle(job.layout, 2);
  const int64_t outputs = job.loadable_outputs / kGroup * kGroup;
  const auto output = [&](int64_t x) {
    const int16_t* weights = job.split_weights + 2 * x * taps;
    int64_t at = job.runs[x].first * job.layout.bytes;
    __m256i low = _mm256_set1_epi32(Loops::kHalf);
    __m256i high = _mm256_setzero_si256();
    const auto add = [&](__m256i pair) {
      low = _mm256_add_epi32(low, weigh(pair, weights));
      high = _mm256_add_epi32(high, weigh(pair, weights + 2));
      weights += 4;
    };
    for (int64_t load = 0; load < taps / kLoadedPixels; ++load) {
      const __m256i pixels = load_halves(upper + at, lower + at);
      add(_mm256_shuffle_epi8(pixels, first_pair));
      add(_mm256_shuffle_epi8(pixels, second_pair));
      at += int64_t{kLoadedPixels} * job.layout.bytes;
    }
    if (taps % kLoadedPixels != 0)
      add(_mm256_shuffle_epi8(load_halves(upper + at, lower + at), first_pair));
    const __m256i sum = _mm256_add_epi32(low, _mm256_slli_epi32(high, kLowBits));
    return _mm256_srai_epi32(sum, kPillowPrecision);
  };
  for (int64_t x = 0; x < outputs; x += kGroup) {
    const __m256i left = _mm256_packs_epi32(output(x), output(x + 1));
    const __m256i right = _mm256_packs_epi32(output(x + 2), output(x + 3));
    store_halves(to[0] + x * kPixelValues, to[1] + x * kPixelValues,
                 _mm256_packus_epi16(left, right));
  }
  for (int row = 0; row < 2; ++row) Loops::row_across(job, outputs, rows[row], to[row]);
}

void pillow_across(const Across& job, const uint8_t* const rows[2], uint8_t* const to[2]) {
  switch (job.taps) {
    case 2: return pillow_across_with<2>(job, rows, to);
    case 4: return pillow_across_with<4>(job, rows, to);
    case 6: return pillow_across_with<6>(job, rows, to);
    case 8: return pillow_across_with<8>(job, rows, to);
    default: return pillow_across_with<0>(job, rows, to);
  }
}

/// Written out because a compiler widens the bytes in two steps, which takes twice as long.
void pillow_down(const uint8_t* const* rows, const int32_t* weights, int64_t count, int64_t values,
                 uint8_t* to) {
  constexpr int64_t kLanes = 8;
  static_assert(kRowBlock == 4 * kLanes);
  const __m256i unpacked_order = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  for (int64_t start = 0; start < values; start += kRowBlock) {
    __m256i sums[4];
    for (__m256i& sum : sums) sum = _mm256_set1_epi32(Loops::kHalf);
    for (int64_t tap = 0; tap < count; ++tap) {
      const __m256i weight = _mm256_set1_epi32(weights[tap]);
      for (int i = 0; i < 4; ++i) {
        const __m256i bytes = _mm256_cvtepu8_epi32(
            _mm_loadl_epi64(reinterpret_cast<const __m128i*>(rows[tap] + start + i * kLanes)));
        sums[i] = _mm256_add_epi32(sums[i], _mm256_mullo_epi32(bytes, weight));
      }
    }
    for (__m256i& sum : sums) sum = _mm256_srai_epi32(sum, kPillowPrecision);
    const __m256i bytes = _mm256_packus_epi16(_mm256_packs_epi32(sums[0], sums[1]),
                                              _mm256_packs_epi32(sums[2], sums[3]));
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + start),
                        _mm256_permutevar8x32_epi32(bytes, unpacked_order));
  }
}

void opencv_across(const Across& given, const uint8_t* const rows[2], int16_t* const to[2]) {
  static_assert(kOpenCvPrecision < kLowBits, "a weight is its own low part");
  const Across job = given;
  const uint8_t* const upper = rows[0];
  const uint8_t* const lower = rows[1];
  const __m256i shuffle = pair_shuffle(job.layout, 0);
  const int64_t outputs = job.loadable_outputs / kGroup * kGroup;
  const auto output = [&](int64_t x) {
    const int64_t at = job.runs[x].first * job.layout.bytes;
    const __m256i pair = _mm256_shuffle_epi8(load_halves(upper + at, lower + at), shuffle);
    return _mm256_srai_epi32(weigh(pair, job.split_weights + 4 * x), Loops::kOpenCvShift);
  };
  for (int64_t x = 0; x < outputs; x += 2) {
    store_halves(to[0] + x * kPixelValues, to[1] + x * kPixelValues,
                 _mm256_packs_epi32(output(x), output(x + 1)));
  }
  for (int row = 0; row < 2; ++row) Loops::row_across(job, outputs, rows[row], to[row]);
}

}  // namespace

const RowKernels kAvx2RowKernels = {pillow_across, pillow_down, opencv_across, Loops::opencv_down,
                                    Loops::from_nv12};

}  // namespace octet::vision
