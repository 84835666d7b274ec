// The dense product with usmmla, which multiplies two pixels by two columns, eight bytes deep. The
// weights lie as sdot wants them, so a chunk of them is rearranged once for many pixels.

#include "providers/int8/kernels/gemm.h"
#include "providers/int8/kernels/matrix_unit.h"
#include "providers/int8/kernels/vector_neon.h"

namespace octet::int8 {
namespace {

struct V : VectorNeon<V> {
  static constexpr int kDepth = 4;
};
using O = Ops<V>;
using I = V::I;

constexpr int kStepBytes = 8;
/// A chunk's weights take 16 KB and a block's sums 6, which leaves room in L1 for the pixels.
constexpr int kChunkSteps = 128;
constexpr int64_t kBlockPairs = 48;
constexpr int kTilePairs = 3;

template <int kVectors>
class PairedProduct {
 public:
  explicit PairedProduct(const GemmArgs& args) : args_(args) {}

  OCTET_INLINE void run(const TileGate<V, kVectors>* gate) {
    const int64_t pairs = (args_.rows + 1) / 2;
    const int64_t blocks = (pairs + kBlockPairs - 1) / kBlockPairs;
    bool is_one_chunk = false;
    for (int64_t block = 0; block < blocks; ++block) {
      const int64_t first = pairs * block / blocks, count = pairs * (block + 1) / blocks - first;
      Place place{args_.runs, args_.runs->begin, static_cast<const I*>(args_.weights)};
      for (bool is_first = true, is_last = false; !is_last; is_first = false) {
        is_last = is_one_chunk || take_chunk(place);
        is_one_chunk = is_first && is_last;
        int64_t done = 0;
        for (; done + kTilePairs <= count; done += kTilePairs)
          multiply<kTilePairs>(first + done, sums_ + done, is_first);
        if (count - done == 2) multiply<2>(first + done, sums_ + done, is_first);
        if (count - done == 1) multiply<1>(first + done, sums_ + done, is_first);
      }
      write(first, count, gate);
    }
  }

 private:
  /// Each vector has two columns: of weights, or of the sums of two pixels.
  using Columns = I[2 * kVectors];

  struct Place {
    const DepthRun* run;
    int32_t at;
    const I* weights;
  };

  /// Returns whether it is the last. A run's odd four bytes share a step with the four before
  /// them, which meet zeros.
  bool take_chunk(Place& place) {
    for (steps_ = 0; steps_ < kChunkSteps;) {
      const bool whole = place.at + kStepBytes <= place.run->end;
      OCTET_EACH (v, kVectors) {
        const I low = whole ? place.weights[v] : I{};
        const I high = place.weights[whole ? kVectors + v : v];
        weights_[steps_][2 * v] = vzip1q_s32(low, high);
        weights_[steps_][2 * v + 1] = vzip2q_s32(low, high);
      }
      place.weights += whole ? 2 * kVectors : kVectors;
      place.at += whole ? kStepBytes : 4;
      offsets_[steps_++] = place.at - kStepBytes;
      if (place.at < place.run->end) continue;
      if (++place.run == args_.runs + args_.run_count) return true;
      place.at = place.run->begin;
    }
    return false;
  }

  template <int kPairs>
  __attribute__((noinline)) void multiply(int64_t pair, Columns* kept, bool is_first) const {
    const uint8_t* pixels[2 * kPairs];
    OCTET_EACH (r, 2 * kPairs) {
      const int32_t origin = args_.origins[O::min(2 * pair + r, args_.rows - 1)];
      pixels[r] = args_.input + (origin - args_.origin_base) * args_.pixel_bytes;
      asm("" : "+r"(pixels[r]));  // Or g++ adds the input's address again at every step.
    }
    I sums[kPairs][2 * kVectors] = {};
    if (!is_first) {
      OCTET_EACH (p, kPairs)
        OCTET_EACH (c, 2 * kVectors) sums[p][c] = kept[p][c];
    }
    const Columns* weights = weights_;
    const int64_t* offset = offsets_;
    do {
      uint8x16_t inputs[kPairs];
      OCTET_EACH (p, kPairs)
        inputs[p] =
            vcombine_u8(vld1_u8(pixels[2 * p] + *offset), vld1_u8(pixels[2 * p + 1] + *offset));
      OCTET_EACH (c, 2 * kVectors) {
        OCTET_EACH (p, kPairs)
          sums[p][c] = vusmmlaq_s32(sums[p][c], inputs[p], (int8x16_t)(*weights)[c]);
      }
      ++weights;
    } while (++offset != offsets_ + steps_);
    OCTET_EACH (p, kPairs)
      OCTET_EACH (c, 2 * kVectors) kept[p][c] = sums[p][c];
  }

  void write(int64_t first, int64_t count, const TileGate<V, kVectors>* gate) const {
    const SumOutput output = args_.output;  // A copy, which the stores cannot alias.
    const TileWriter<V, 1, kVectors> one_row(output, args_.columns, gate);
    const TileWriter<V, 2, kVectors> two_rows(output, args_.columns, gate);
    for (int64_t pair = 0; pair < count; ++pair) {
      const int64_t row = 2 * (first + pair);
      I sums[2][kVectors];
      OCTET_EACH (r, 2) {
        const int64_t own = O::min(row + r, args_.rows - 1);
        const int32_t term = args_.row_bias ? args_.row_bias[own * V::kLanes] : 0;
        OCTET_EACH (v, kVectors) {
          const auto left = (uint64x2_t)sums_[pair][2 * v],
                     right = (uint64x2_t)sums_[pair][2 * v + 1];
          sums[r][v] =
              (I)((V::U)(r == 0 ? vzip1q_u64(left, right) : vzip2q_u64(left, right)) +
                  O::load<V::U>(args_.bias + v * int64_t{V::kLanes}) + static_cast<uint32_t>(term));
        }
      }
      if (row + 1 < args_.rows) {
        two_rows.write(row, sums);
      } else {
        one_row.write(row, sums);
      }
    }
  }

  const GemmArgs& args_;
  int steps_ = 0;
  int64_t offsets_[kChunkSteps];  ///< Of each step's bytes, from a pixel's origin.
  Columns weights_[kChunkSteps];
  Columns sums_[kBlockPairs];
};

template <int kVectors = V::kTileVectors>
void multiply_panel(const GemmArgs& args) {
  if constexpr (kVectors > 1) {
    if (args.columns <= (kVectors - 1) * V::kLanes) return multiply_panel<kVectors - 1>(args);
  }
  with_gate<V, slots_of(kVectors)>(args.output, [&](const auto* gate) OCTET_INLINE_LAMBDA {
    PairedProduct<kVectors>(args).run(gate);
  });
}

}  // namespace

// For fewer rows, rearranging the weights takes more instructions than it saves.
bool suits_matrix_unit(int64_t rows, const DepthRun* runs, int64_t run_count) {
  for (int64_t i = 0; i < run_count; ++i) {
    if (runs[i].end - runs[i].begin < kStepBytes && runs[i].end - kStepBytes < runs->begin)
      return false;
  }
  return rows >= 8;
}

const void* multiply_on_matrix_unit(const GemmArgs& args) {
  if (!suits_matrix_unit(args.rows, args.runs, args.run_count))
    return kNeonDotKernels.gemm.run(args);
  multiply_panel(args);
  return args.prefetch.start;
}

}  // namespace octet::int8
