#pragma once

// Depthwise convolution; `DepthwiseArgs` describes the method.

#include "providers/int8/kernels/gate.h"

namespace octet::int8 {

enum class DepthwiseResult { Sums, Scaled, Gated };

template <typename V>
constexpr bool kDepthwiseSlides = V::kRegisters == 32 && V::kDepth == 4;

template <typename V, int kFold, DepthwiseResult kResult>
class Depthwise {
 public:
  OCTET_INLINE Depthwise(const DepthwiseArgs& args, const GateRounder<V, 4>* gate)
      : args_(args),
        gate_(gate),
        padded_width_((args.output_width - 1) * args.stride_x +
                      (args.kernel_width - 1) * args.dilation_x + 1),
        padding_(B{} + args.input_zero_point) {
    OCTET_UNROLL
    for (int i = 0; i < kFold; ++i) parts_[i] = V::part(i * kBytes<V> / kFold, args.channels);
    O::store(padding_pixel_, padding_);
  }

  OCTET_INLINE void run() const {
    if constexpr (kDepthwiseSlides<V> && kResult != DepthwiseResult::Gated) {
      if (args_.slides) return args_.stride_x == 1 ? slide<1>() : slide<2>();
    }
    for (int64_t row = args_.first_row; row < args_.end_row; row += kFold * args_.pass_rows) {
      for (int64_t group = 0; group < args_.row_groups; ++group) interleave(row, group);
      for (int r = 0; r < args_.pass_rows && row + r < args_.end_row; ++r) {
        const I* weights = static_cast<const I*>(args_.weights) + r * taps() * 4;
        any_taps(weights, target_for(row + r));
      }
    }
  }

 private:
  using O = Ops<V>;
  using I = typename V::I;
  using F = typename V::F;
  using B = typename V::B;
  static constexpr int kDepth = V::kDepth;
  static constexpr int kPixels = V::kRegisters == 32 ? 4 : 2;
  static constexpr bool kRawSums = kResult == DepthwiseResult::Sums;
  static constexpr int64_t kElementBytes = kRawSums ? 4 : 1;

  /// The output row of each folded part.
  struct Target {
    uint8_t* rows[kFold];
    int64_t pixel_bytes;
  };

  /// The dot products in each sum.
  OCTET_INLINE int64_t taps() const { return args_.terms * args_.row_groups * args_.kernel_width; }

  /// A part that would pass the last row takes the first part's row, and is written before it.
  OCTET_INLINE int64_t row_of_part(int64_t row, int part) const {
    const int64_t own = row + part * args_.pass_rows;
    return own < args_.end_row ? own : row;
  }

  OCTET_INLINE Target target_for(int64_t row) const {
    Target target;
    target.pixel_bytes = args_.output.stride * kElementBytes;
    OCTET_UNROLL
    for (int i = 0; i < kFold; ++i) {
      target.rows[i] =
          static_cast<uint8_t*>(args_.output.data) +
          (row_of_part(row, i) - args_.first_row) * args_.output_width * target.pixel_bytes;
    }
    return target;
  }

  /// The input rows of each folded part. One in the padding has a step of 0.
  template <int kRows>
  struct Sources {
    const uint8_t* pixels[kRows][kFold];
    int64_t steps[kRows][kFold];
    bool inside = true;
  };

  template <int kRows>
  OCTET_INLINE Sources<kRows> sources_for(int64_t row, int64_t group) const {
    Sources<kRows> sources;
    OCTET_EACH (d, kRows) {
      OCTET_EACH (i, kFold) {
        const int64_t y = row_of_part(row, i) * args_.stride_y - args_.pad_top +
                          (group * kDepth + d) * args_.dilation_y;
        const bool exists = y >= 0 && y < args_.input_height;
        sources.steps[d][i] = exists ? args_.input.stride : 0;
        sources.pixels[d][i] =
            exists ? args_.input.data + y * args_.input_width * args_.input.stride : padding_pixel_;
        sources.inside &= exists;
      }
    }
    return sources;
  }

  OCTET_INLINE void interleave(int64_t row, int64_t group) const {
    const Sources<kDepth> sources = sources_for<kDepth>(row, group);
    I* out = static_cast<I*>(args_.scratch) + group * padded_width_ * 4;
    const int64_t left = O::min(args_.pad_left, padded_width_);
    const int64_t width = O::min(args_.input_width, padded_width_ - left);
    const I padding = O::flipped((I)padding_ & (kDepth == 4 ? -1 : 0x00ff00ff));
    for (int64_t i = 0; i < left * 4; ++i) out[i] = padding;
    for (int64_t i = (left + width) * 4; i < padded_width_ * 4; ++i) out[i] = padding;
    out += left * 4;
    const int64_t stride = args_.input.stride;
    if (sources.inside) {
      interleave_pixels(width, out,
                        [&](int d, int i, int64_t x) { return sources.pixels[d][i] + x * stride; });
    } else {
      interleave_pixels(width, out, [&](int d, int i, int64_t x) {
        return sources.pixels[d][i] + x * sources.steps[d][i];
      });
    }
  }

  template <typename Source>
  OCTET_INLINE void interleave_pixels(int64_t width, I* out, const Source& source) const {
    typename V::Part parts[kFold];
    OCTET_UNROLL
    for (int i = 0; i < kFold; ++i) parts[i] = parts_[i];
    for (int64_t x = 0; x < width; ++x, out += 4) {
      I mixed[4];
      interleave_pixel<kDepth>(parts, mixed,
                               [&](int d, int i) OCTET_INLINE_LAMBDA { return source(d, i, x); });
      OCTET_EACH (v, 4) out[v] = mixed[v];
    }
  }

  /// Rows past `kRows` are zeros.
  template <int kRows, typename Source>
  static OCTET_INLINE void interleave_pixel(const typename V::Part* parts, I* mixed,
                                            const Source& source) {
    B rows[kDepth] = {};
    OCTET_EACH (d, kRows) {
      OCTET_EACH (i, kFold) rows[d] = V::load_part(rows[d], source(d, i), parts[i]);
      if (kRawSums) rows[d] = V::scatter_packed(rows[d]);
    }
    O::interleave_rows(rows, mixed);
    OCTET_EACH (v, 4) mixed[v] = O::arranged(O::flipped(mixed[v]));
  }

  /// What the loops over a row keep in registers.
  struct Writer {
    OCTET_INLINE Writer(const Depthwise& kernel, const I* weights, const Target& target_rows)
        : rounder(kernel.args_.output.rounding), gate(kernel.gate_), target(target_rows) {
      OCTET_UNROLL
      for (int v = 0; v < 4; ++v) {
        bias[v] = O::with_lack(O::template load<I>(kernel.args_.bias + v * V::kLanes), weights + v,
                               kernel.taps(), 4);
        if (kResult != DepthwiseResult::Scaled) continue;
        multipliers[v] = O::template load<F>(kernel.args_.output.multipliers + v * V::kLanes);
      }
      OCTET_UNROLL
      for (int i = 0; i < kFold; ++i) parts[i] = kernel.parts_[i];
    }

    /// Four sums for each of `kCount` pixels.
    template <int kCount>
    OCTET_INLINE void write(int64_t x, const I* sums) const {
      constexpr int kAtOnce =
          kResult == DepthwiseResult::Gated && kCount > 1 && V::kRegisters == 32 ? 2 : 1;
      B bytes[kAtOnce];
      if constexpr (kResult == DepthwiseResult::Gated) {
        (*gate)(sums, bytes);
      } else if constexpr (kResult == DepthwiseResult::Scaled) {
        F scaled[4];
        OCTET_EACH (v, 4) scaled[v] = O::to_float(sums[v]) * multipliers[v];
        bytes[0] = rounder(scaled);
      }
      OCTET_EACH (p, kAtOnce) {
        const int64_t at = (x + p) * target.pixel_bytes;
        if constexpr (kRawSums) {
          OCTET_UNROLL
          for (int v = 3; v >= 0; --v) {
            O::store(target.rows[v * kFold / 4] + at + v % (4 / kFold) * kBytes<V>, sums[v]);
          }
        } else {
          OCTET_UNROLL
          for (int i = kFold - 1; i >= 0; --i)
            V::store_part(target.rows[i] + at, bytes[p], parts[i]);
        }
      }
      if constexpr (kCount > kAtOnce) write<kCount - kAtOnce>(x + kAtOnce, sums + 4 * kAtOnce);
    }

    Rounder<V> rounder;
    const GateRounder<V, 4>* gate;
    Target target;
    I bias[4];
    F multipliers[4] = {};
    typename V::Part parts[kFold];
  };

  /// A 3x3 filter without scratch. Its weights fit the registers, and so do the sums that each
  /// column of input adds to.
  template <int kStride>
  __attribute__((noinline)) void slide() const {
    const auto* packed = static_cast<const I*>(args_.weights);
    Writer writer(*this, packed, {});
    I weights[12];
    OCTET_EACH (i, 12) weights[i] = packed[i];
    const I padding = O::flipped((I)padding_);
    const int64_t width = args_.input_width, output_width = args_.output_width;
    for (int64_t row = args_.first_row; row < args_.end_row; row += kFold) {
      writer.target = target_for(row);
      Sources<3> sources = sources_for<3>(row, 0);
      int64_t column = -args_.pad_left;
      I inputs[4];
      const auto next_column = [&]() OCTET_INLINE_LAMBDA {
        if (__builtin_expect(column >= 0 && column < width, 1)) {
          interleave_pixel<3>(writer.parts, inputs, [&](int d, int i) OCTET_INLINE_LAMBDA {
            const uint8_t* pixel = sources.pixels[d][i];
            sources.pixels[d][i] += sources.steps[d][i];
            return pixel;
          });
        } else {
          OCTET_EACH (v, 4) inputs[v] = padding;
        }
        ++column;
      };
      const auto add = [&](I* sums, const I* before, int tap) OCTET_INLINE_LAMBDA {
        OCTET_EACH (v, 4) sums[v] = V::dot_bytes(before[v], inputs[v], weights[4 * tap + v]);
      };
      I one[4], two[4], three[4];  // Sums of so many taps.
      next_column();
      add(one, writer.bias, 0);
      if constexpr (kStride == 1) {
        next_column();
        add(two, one, 1);
        add(one, writer.bias, 0);
      }
      for (int64_t x = 0; x < output_width; ++x) {
        if constexpr (kStride == 2) {
          next_column();
          add(two, one, 1);
        }
        next_column();
        add(three, two, 2);
        if constexpr (kStride == 1) add(two, one, 1);
        add(one, writer.bias, 0);
        writer.template write<1>(x, three);
      }
    }
  }

  OCTET_INLINE void any_taps(const I* weights, const Target& target) const {
    const Writer writer(*this, weights, target);
    if constexpr ((V::kRegisters == 32 || V::kLanes == 8) && kFold == 1 && !kRawSums) {
      constexpr int kOtherWidth = V::kRegisters == 32 ? 7 : 3;
      if (args_.stride_x == 1 && args_.dilation_x == 1 && args_.output_width >= 6) {
        if (args_.kernel_width == 5) return known_taps<5>(weights, writer);
        if (args_.kernel_width == kOtherWidth) return known_taps<kOtherWidth>(weights, writer);
      }
    }
    int64_t x = 0;
    for (; x + kPixels <= args_.output_width; x += kPixels) pixels<kPixels>(x, weights, writer);
    const int64_t rest = args_.output_width - x;
    if constexpr (kPixels == 4) {
      if (rest == 3) pixels<3>(x, weights, writer);
      if (rest == 2) pixels<2>(x, weights, writer);
    }
    if (rest == 1) pixels<1>(x, weights, writer);
  }

  /// Not inlined, so that the writer stays in memory and leaves the registers to the inputs.
  template <int kTaps>
  __attribute__((noinline)) void known_taps(const I* weights, const Writer& writer) const {
    int64_t x = 0;
    for (; (args_.output_width - x) % kPixels != 0; x += kPixels - 1)
      pixels<kPixels - 1, kTaps>(x, weights, writer);
    for (; x < args_.output_width; x += kPixels) pixels<kPixels, kTaps>(x, weights, writer);
  }

  /// Loads each input once, where the plain loop is bound by a load for every product.
  template <int kCount, int kTaps>
  static OCTET_INLINE void add_neighbouring_taps(const I* inputs, const I* weights, I* sums) {
    OCTET_EACH (v, 4) {
      I window[kCount + kTaps - 1];
      OCTET_EACH (i, kCount - 1) window[i] = inputs[4 * i + v];
      OCTET_EACH (tap, kTaps) {
        window[tap + kCount - 1] = inputs[4 * (tap + kCount - 1) + v];
        const I column = O::arranged(weights[4 * tap + v]);
        OCTET_EACH (p, kCount)
          sums[4 * p + v] = O::template dot<kDepth>(sums[4 * p + v], window[p + tap], column);
      }
    }
  }

  /// `kTaps` is the width of a filter with a stride and a dilation of 1, or 0 for any filter.
  template <int kCount, int kTaps = 0>
  OCTET_INLINE void pixels(int64_t x, const I* weights, const Writer& writer) const {
    I sums[kCount * 4];
    OCTET_EACH (i, kCount * 4) sums[i] = writer.bias[i % 4];
    const int64_t pixel_step = args_.stride_x * 4;
    const I* first_group = static_cast<const I*>(args_.scratch) + x * pixel_step;
    const I* end_group = first_group + args_.row_groups * padded_width_ * 4;
    const I* group = first_group;
    int64_t groups = args_.terms * args_.row_groups;
    do {
      const I* inputs = group;
      if constexpr (kTaps > 0) {
        add_neighbouring_taps<kCount, kTaps>(inputs, weights, sums);
        weights += 4 * kTaps;
      } else {
        int64_t taps = args_.kernel_width;
        do {
          OCTET_EACH (v, 4) {
            const I column = O::arranged(weights[v]);
            OCTET_EACH (p, kCount) {
              sums[4 * p + v] =
                  O::template dot<kDepth>(sums[4 * p + v], inputs[p * pixel_step + v], column);
            }
          }
          weights += 4;
          inputs += args_.dilation_x * 4;
        } while (--taps > 0);
      }
      group += padded_width_ * 4;
      if (group == end_group) group = first_group;
    } while (--groups > 0);
    writer.template write<kCount>(x, sums);
  }

  const DepthwiseArgs args_;
  const GateRounder<V, 4>* gate_;
  int64_t padded_width_;
  B padding_;
  typename V::Part parts_[kFold];
  uint8_t padding_pixel_[kBytes<V>];
};

template <typename V, int kFold, DepthwiseResult kResult>
__attribute__((noinline)) void depthwise_folded(const DepthwiseArgs& args,
                                                const GateRounder<V, 4>* gate) {
  Depthwise<V, kFold, kResult>(args, gate).run();
}

/// A part of a folded vector is at least 128 bits.
template <typename V, int kFold = V::kLanes / 4>
void depthwise(const DepthwiseArgs& args) {
  if constexpr (kFold > 1) {
    if (args.fold < kFold) return depthwise<V, kFold / 2>(args);
  }
  with_gate<V, 4>(args.output, [&](const auto* gate) OCTET_INLINE_LAMBDA {
    (gate                      ? depthwise_folded<V, kFold, DepthwiseResult::Gated>
     : args.output.multipliers ? depthwise_folded<V, kFold, DepthwiseResult::Scaled>
                               : depthwise_folded<V, kFold, DepthwiseResult::Sums>)(args, gate);
  });
}

}  // namespace octet::int8
