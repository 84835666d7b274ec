#pragma once

#include <algorithm>
#include <optional>

#include "ops/params/window.h"
#include "providers/common/kernel_support.h"

namespace octet {

/// A sliding window along one axis.
struct WindowAxis {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad = 0;
  int64_t pad_end = 0;

  /// Where the first tap of an output falls; negative in the padding.
  int64_t start(int64_t index) const { return index * stride - pad; }
  int64_t position(int64_t index, int64_t tap) const { return start(index) + tap * dilation; }
  /// The input positions that so many neighbouring outputs cover.
  int64_t span(int64_t outputs) const {
    return (outputs - 1) * stride + (kernel - 1) * dilation + 1;
  }
  /// Those of one output, and of all, padding included.
  int64_t reach() const { return span(1); }
  int64_t padded() const { return span(output); }
  bool unpadded() const { return pad == 0 && padded() <= input; }
  /// The taps of an output that fall in [low, high).
  Range taps_within(int64_t index, int64_t low, int64_t high) const {
    const auto taps_before = [&](int64_t position) {
      const int64_t distance = std::max<int64_t>(0, position - start(index));
      return std::min(kernel, dilation == 1 ? distance : divide_up(distance, dilation));
    };
    return {taps_before(low), taps_before(high)};
  }
  Range taps_inside(int64_t index) const { return taps_within(index, 0, input); }
  /// The taps that an average divides by.
  int64_t taps_counted(int64_t index, bool with_padding) const {
    return (with_padding ? taps_within(index, -pad, input + pad_end) : taps_inside(index)).size();
  }
  /// Whether some output's window lies wholly in the padding.
  bool misses_input() const {
    // Without dilation, only the windows at the ends can.
    for (int64_t i = 0; i < output; i += dilation == 1 ? std::max<int64_t>(output - 1, 1) : 1) {
      if (taps_inside(i).size() == 0) return true;
    }
    return false;
  }
  bool is_identity() const { return kernel == 1 && stride == 1 && pad == 0 && output == input; }
};

/// A window over rows and columns. One of a single axis has one row.
struct PlaneWindow {
  WindowAxis y;
  WindowAxis x;

  int64_t taps() const { return y.kernel * x.kernel; }
  bool misses_input() const { return y.misses_input() || x.misses_input(); }
  int64_t input_pixels() const { return y.input * x.input; }
  int64_t output_pixels() const { return y.output * x.output; }
};

inline WindowAxis window_axis(const Window& window, size_t i) {
  return {window.input[i],     window.output[i],     window.kernel[i],  window.strides[i],
          window.dilations[i], window.pads_begin[i], window.pads_end[i]};
}

/// Nothing for more than two axes.
inline std::optional<PlaneWindow> plane_window(const Window& window) {
  if (window.input.size() == 1) return PlaneWindow{{}, window_axis(window, 0)};
  if (window.input.size() == 2) return PlaneWindow{window_axis(window, 0), window_axis(window, 1)};
  return std::nullopt;
}

}  // namespace octet
