#pragma once

#include "providers/int8/product.h"

namespace octet::int8 {

/// Copies bands of the input into scratch with their padding, so that kernels meet no borders.
/// Padded rows are numbered on through the batch.
struct Staging {
  WindowAxis y;
  WindowAxis x;
  int64_t channels = 0;
  bool widen = false;  ///< To int16.

  int64_t pixel_bytes() const { return channels * (widen ? 2 : 1); }
  int64_t row_bytes() const { return x.padded() * pixel_bytes(); }
  /// Bytes from a window's corner to one of its taps.
  int32_t tap_offset(int64_t tap) const {
    return static_cast<int32_t>(tap / x.kernel * y.dilation * row_bytes() +
                                tap % x.kernel * x.dilation * pixel_bytes());
  }
  /// The first padded row that an output row reads; output rows run through the batch too.
  int64_t first_row_of(int64_t output_row) const {
    return output_row / y.output * y.padded() + output_row % y.output * y.stride;
  }
  /// The scratch for some output rows, with room for kernels to read a vector too far.
  int64_t bytes_for(int64_t first_output_row, int64_t end_output_row) const;

  /// The stride of `to` counts bytes.
  void copy_pixels(const Kernels& kernels, Rows<const uint8_t> from, int64_t count,
                   Rows<uint8_t> to) const;
  void copy(const ProductRun& run, int64_t first_output_row, int64_t end_output_row,
            uint8_t* scratch) const;
};

/// The pixel at the corner of each output's window, in the padded input or in the input itself.
std::vector<int32_t> window_origins(const ProductShape& shape, bool padded);

/// Whether those origins and the taps' offsets fit int32.
bool has_small_offsets(const ProductShape& shape);

/// Remembers, during one run, which band each thread has in its scratch.
class StagedBands {
 public:
  explicit StagedBands(int threads) {
    for (int thread = 0; thread < threads; ++thread) bands_[thread] = -1;
  }

  bool is_first(int thread) const { return bands_[thread] < 0; }
  /// Whether the thread has to stage `band` now.
  bool advance(int thread, int64_t band) {
    if (bands_[thread] == band) return false;
    bands_[thread] = band;
    return true;
  }

 private:
  int64_t bands_[ThreadPool::kMaxThreads];
};

}  // namespace octet::int8
