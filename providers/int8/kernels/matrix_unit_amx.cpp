// The dense product on AMX. One instruction multiplies a tile of 16 pixels, up to 64 bytes deep, by
// 16 columns of weights that lie as VNNI's do. Its sums are exact, so the bytes are the same.

#include "providers/int8/kernels/gemm.h"
#include "providers/int8/kernels/matrix_unit.h"
#include "providers/int8/kernels/vector_512.h"

namespace octet::int8 {
namespace {

struct V : Vector512<V> {};
using O = Ops<V>;
using I = V::I;

constexpr int kTileHeight = 16;
constexpr int kTileBytes = 64;

/// The eight registers: sums for two tiles of pixels times two of weights, and those four.
enum Tile { Sums00, Sums01, Sums10, Sums11, Pixels0, Pixels1, Weights0, Weights1 };

template <int kTile>
OCTET_INLINE void load_tile(const void* from, int64_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile));
}
template <int kTile>
OCTET_INLINE void zero_tile() {
  asm volatile("tilezero %%tmm%c0" : : "i"(kTile));
}
template <int kTile>
OCTET_INLINE void store_tile(void* to, int64_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
}
template <int kSums, int kPixels, int kWeights>
OCTET_INLINE void multiply_tiles() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kPixels), "i"(kWeights));
}

/// Other code on this thread may have reshaped the tiles, and looking is cheaper than setting.
OCTET_INLINE void shape_tiles(int height, int depth) {
  constexpr V::B kPalette = {1};
  constexpr V::B kOfSums = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, 0, 1, 0, 1};
  V::B wanted = kPalette + kOfSums * kTileBytes, current;
  for (int tile = Pixels0; tile <= Weights1; ++tile) {
    wanted[16 + 2 * tile] = static_cast<uint8_t>(tile < Weights0 ? depth : kTileBytes);
  }
  for (int tile = Sums00; tile <= Weights1; ++tile) {
    wanted[48 + tile] = static_cast<uint8_t>(tile < Weights0 ? height : depth / 4);
  }
  asm volatile("sttilecfg %0" : "=m"(current) : : "memory");
  if (_mm512_cmpneq_epi8_mask((V::Raw)wanted, (V::Raw)current) != 0) {
    asm volatile("ldtilecfg %0" : : "m"(wanted));
  }
}

/// How much of a run one tile takes. All tiles are equally deep, and vector code does what is left
/// of each run, at half a tile's cost for every 4 bytes.
int tile_depth(int length) {
  if (length % kTileBytes == 0) return kTileBytes;
  const auto cost = [length](int depth) { return length / depth * 2 + length % depth / 4; };
  const int fewest = (length + kTileBytes - 1) / kTileBytes;
  const int even = length / 4 / fewest * 4;
  return cost(kTileBytes) < cost(even) && length > kTileBytes ? kTileBytes : even;
}

/// Pixels that one tile holds. A tile's rows are evenly spaced in memory, so where a convolution
/// steps over padding it has rows that belong to no pixel.
struct Window {
  const uint8_t* input = nullptr;
  int64_t first_row = 0;
  uint32_t used = 0;  ///< A bit for each row of the tile.
};

class Windows {
 public:
  explicit Windows(const GemmArgs& args)
      : args_(args),
        step_(O::min(args.origins[1] - args.origins[0], args.origins[2] - args.origins[1])),
        last_(args.origins[args.rows - 1]),
        // With room to move any window back by whole steps, so that it ends by the last pixel.
        height_(O::min(kTileHeight, (last_ - args.origins[0]) / step_ + (step_ == 1))) {}

  int height() const { return height_; }
  int64_t stride() const { return step_ * args_.pixel_bytes; }
  bool done() const { return row_ == args_.rows; }

  OCTET_INLINE Window next() {
    int32_t origin = args_.origins[row_];
    const int32_t excess = (height_ - 1) * step_ - (last_ - origin);
    if (excess > 0) origin -= (excess + step_ - 1) / step_ * step_;
    Window window{args_.input + (origin - args_.origin_base) * args_.pixel_bytes, row_};
    for (int slot = 0; slot < height_ && !done();) {
      const int32_t distance = args_.origins[row_] - origin;
      slot = step_ == 1 ? distance : distance % step_ == 0 ? distance / step_ : height_;
      if (slot >= height_) break;
      const int count = O::min(evenly_spaced(), height_ - slot);
      window.used |= ((1U << count) - 1) << slot;
      slot += count;
      row_ += count;
    }
    return window;
  }

 private:
  /// How many pixels from here on are a step apart, up to a tile's.
  OCTET_INLINE int evenly_spaced() const {
    constexpr V::U kSlots = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    const int32_t* origins = args_.origins + row_;
    const auto found = O::load_up_to<V::U>(origins, (args_.rows - row_) * 4);
    const V::U even = kSlots * static_cast<uint32_t>(step_) + static_cast<uint32_t>(origins[0]);
    return __builtin_ctz(~uint32_t{_mm512_cmpeq_epi32_mask((V::Raw)found, (V::Raw)even)});
  }

  const GemmArgs& args_;
  int32_t step_;
  int32_t last_;
  int height_;
  int64_t row_ = 0;
};

template <int kVectors>
class TiledProduct {
 public:
  TiledProduct(const GemmArgs& args, const TileGate<V, kVectors>* gate)
      : args_(args),
        gate_(gate),
        windows_(args),
        depth_(tile_depth(args.runs->end - args.runs->begin)),
        prefetched_(static_cast<const char*>(args.prefetch.start)),
        prefetch_goal_(prefetched_) {
    for (const DepthRun* run = args.runs; run != args.runs + args.run_count; ++run) {
      has_rest_ |= (run->end - run->begin) % depth_ != 0;
    }
  }

  /// Each pair of windows is written out while the matrix unit works on the next.
  const void* run() {
    shape_tiles(windows_.height(), depth_);
    for (int turn = 0; !windows_.done(); turn ^= 1) {
      Pending* now = pending_[turn];
      Pending* before = pending_[turn ^ 1];
      now[0].window = windows_.next();
      if (windows_.done()) {
        multiply<1>(now, before);
      } else {
        now[1].window = windows_.next();
        multiply<2>(now, before);
      }
    }
    for (auto& pair : pending_) {
      for (Pending& pending : pair) write(pending);
    }
    return prefetch_goal_;
  }

 private:
  static constexpr int kRowsAtOnce = 4;
  static constexpr int kPasses = (kVectors + 1) / 2;
  static constexpr int64_t kStepBytes = kVectors * sizeof(I);

  struct Pending {
    Window window;
    I sums[kTileHeight][kVectors];
  };

  template <int kWindows>
  OCTET_INLINE void multiply(Pending* now, Pending* before) {
    const int rows = __builtin_popcount(now[0].window.used | now[1].window.used << kTileHeight);
    const int64_t prefetch_bytes =
        (args_.prefetch.step * (depth_ / 4) * rows + V::kTileRows - 1) / (V::kTileRows * kPasses);
    Rows<int32_t> to[kWindows];
    OCTET_EACH (i, kWindows) to[i] = destination(now[i]);
    accumulate<kWindows, kVectors == 1 ? 1 : 2>(now, 0, prefetch_bytes);
    write(before[0]);
    if constexpr (kPasses == 2) {
      store<kWindows, 2>(to, 0);
      accumulate<kWindows, kVectors - 2>(now, 2, prefetch_bytes);
    }
    write(before[1]);
    store<kWindows, 2 - kVectors % 2>(to, 2 * (kPasses - 1));
  }

  /// Sums that need nothing more go straight to the output, and leave nothing pending.
  OCTET_INLINE Rows<int32_t> destination(Pending& pending) const {
    const SumOutput& output = args_.output;
    Window& window = pending.window;
    if (output.multipliers || has_rest_ || args_.row_bias ||
        window.used != (1U << windows_.height()) - 1) {
      return {reinterpret_cast<int32_t*>(pending.sums), kVectors * V::kLanes};
    }
    window.used = 0;
    return {static_cast<int32_t*>(output.data) + window.first_row * output.stride, output.stride};
  }

  /// Loading a tile is slower than zeroing it, so pending sums get their bias when they are
  /// written.
  template <int kTile, int kColumns>
  OCTET_INLINE void start(const Pending& pending, int vector) const {
    if (pending.window.used != 0) {
      zero_tile<kTile>();
      if (kColumns == 2) zero_tile<kTile + 1>();
    } else {
      load_tile<kTile>(args_.bias + vector * V::kLanes, 0);
      if (kColumns == 2) load_tile<kTile + 1>(args_.bias + (vector + 1) * V::kLanes, 0);
    }
  }

  template <int kWindows, int kColumns>
  OCTET_INLINE void accumulate(const Pending* pair, int vector, int64_t prefetch_bytes) {
    start<Sums00, kColumns>(pair[0], vector);
    if (kWindows == 2) start<Sums10, kColumns>(pair[1], vector);
    const uint8_t* upper = pair[0].window.input;
    const uint8_t* lower = pair[1].window.input;
    const int64_t stride = windows_.stride();
    // A longer step goes down a column of a matrix, whose other lines are not wanted.
    const int64_t line_step = O::max<int64_t>(args_.prefetch.step, 64);
    const I* weights = static_cast<const I*>(args_.weights) + vector;
    for (const DepthRun* run = args_.runs; run != args_.runs + args_.run_count; ++run) {
      int64_t at = run->begin;
      for (; at + depth_ <= run->end; at += depth_, weights += depth_ / 4 * kVectors) {
        load_tile<Pixels0>(upper + at, stride);
        load_tile<Weights0>(weights, kStepBytes);
        multiply_tiles<Sums00, Pixels0, Weights0>();
        if (kColumns == 2) load_tile<Weights1>(weights + 1, kStepBytes);
        if (kColumns == 2) multiply_tiles<Sums01, Pixels0, Weights1>();
        if (kWindows == 2) load_tile<Pixels1>(lower + at, stride);
        if (kWindows == 2) multiply_tiles<Sums10, Pixels1, Weights0>();
        if (kWindows == 2 && kColumns == 2) multiply_tiles<Sums11, Pixels1, Weights1>();
        for (prefetch_goal_ += prefetch_bytes; prefetched_ < prefetch_goal_;
             prefetched_ += line_step) {
          __builtin_prefetch(prefetched_, 0, 2);
        }
      }
      weights += (run->end - at) / 4 * kVectors;
    }
  }

  template <int kWindows, int kColumns>
  OCTET_INLINE static void store(const Rows<int32_t>* to, int vector) {
    const int column = vector * V::kLanes;
    store_tile<Sums00>(to[0].data + column, to[0].stride * 4);
    if (kColumns == 2) store_tile<Sums01>(to[0].data + column + V::kLanes, to[0].stride * 4);
    if constexpr (kWindows == 2) {
      store_tile<Sums10>(to[1].data + column, to[1].stride * 4);
      if (kColumns == 2) store_tile<Sums11>(to[1].data + column + V::kLanes, to[1].stride * 4);
    }
  }

  __attribute__((noinline)) void write(Pending& pending) const {
    uint32_t left = pending.window.used;
    if (left == 0) return;
    pending.window.used = 0;
    const SumOutput output = args_.output;  // A copy, which the stores cannot alias.
    const TileWriter<V, 1, kVectors> one_row(output, args_.columns, gate_);
    const TileWriter<V, kRowsAtOnce, kVectors> several_rows(output, args_.columns, gate_);
    V::U bias[kVectors];
    OCTET_EACH (v, kVectors) bias[v] = O::load<V::U>(args_.bias + v * V::kLanes);
    for (int64_t row = pending.window.first_row; left != 0;) {
      int slot = __builtin_ctz(left);
      const int end = slot + __builtin_ctz(~(left >> slot));
      left &= ~0U << end;
      if (has_rest_ || args_.row_bias) complete(pending, slot, end - slot, row);
      const auto write_rows = [&](const auto& writer, int count) OCTET_INLINE_LAMBDA {
        for (; slot + count <= end; slot += count, row += count) {
          I sums[kRowsAtOnce][kVectors];
          OCTET_EACH (r, count)
            OCTET_EACH (v, kVectors) sums[r][v] = (I)((V::U)pending.sums[slot + r][v] + bias[v]);
          writer.write(row, sums);
        }
      };
      write_rows(several_rows, kRowsAtOnce);
      write_rows(one_row, 1);
    }
  }

  /// Adds the rows' biases, and the products at the end of each run that fill no tile.
  void complete(Pending& pending, int first_slot, int count, int64_t row) const {
    for (int slot = first_slot; slot < first_slot + count; ++slot, ++row) {
      const auto term = static_cast<uint32_t>(args_.row_bias ? args_.row_bias[row * V::kLanes] : 0);
      OCTET_EACH (v, kVectors) pending.sums[slot][v] = (I)((V::U)pending.sums[slot][v] + term);
    }
    const auto* weights = static_cast<const I*>(args_.weights);
    for (const DepthRun* run = args_.runs; has_rest_ && run != args_.runs + args_.run_count;
         ++run) {
      const int tiled = (run->end - run->begin) / depth_ * depth_;
      weights += tiled / 4 * kVectors;
      for (int at = run->begin + tiled; at < run->end; at += 4, weights += kVectors) {
        for (int slot = first_slot; slot < first_slot + count; ++slot) {
          const I inputs =
              I{} + O::load<int32_t>(pending.window.input + slot * windows_.stride() + at);
          I* sums = pending.sums[slot];
          OCTET_EACH (v, kVectors) sums[v] = V::dot_bytes(sums[v], inputs, weights[v]);
        }
      }
    }
  }

  const GemmArgs& args_;
  const TileGate<V, kVectors>* gate_;
  Windows windows_;
  const int depth_;
  bool has_rest_ = false;
  const char* prefetched_;
  const char* prefetch_goal_;
  Pending pending_[2][2];
};

template <int kVectors>
__attribute__((noinline)) const void* multiply_panel(const GemmArgs& args) {
  return with_gate<V, slots_of(kVectors)>(args.output, [&](const auto* gate) OCTET_INLINE_LAMBDA {
    return TiledProduct<kVectors>(args, gate).run();
  });
}

}  // namespace

// Tuned on Sapphire Rapids: for less, storing the tiles costs what multiplying them saves.
bool suits_matrix_unit(int64_t rows, const DepthRun* runs, int64_t run_count) {
  const int64_t length = runs->end - runs->begin;
  return rows >= 8 && length >= 24 && length * run_count >= 56;
}

const void* multiply_on_matrix_unit(const GemmArgs& args) {
  if (!suits_matrix_unit(args.rows, args.runs, args.run_count)) {
    return kAvx512VnniKernels.gemm.run(args);
  }
  switch ((args.columns + V::kLanes - 1) / V::kLanes) {
    case 1: return multiply_panel<1>(args);
    case 2: return multiply_panel<2>(args);
    case 3: return multiply_panel<3>(args);
    default: return multiply_panel<4>(args);
  }
}

}  // namespace octet::int8
