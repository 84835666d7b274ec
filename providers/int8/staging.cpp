#include "providers/int8/staging.h"

#include <algorithm>
#include <cstring>

#include "runtime/aligned.h"

namespace octet::int8 {

int64_t Staging::bytes_for(int64_t first_output_row, int64_t end_output_row) const {
  const int64_t rows =
      first_row_of(end_output_row - 1) + y.reach() - first_row_of(first_output_row);
  return round_up(rows * row_bytes(), kAlignment) + int64_t{kAlignment};
}

void Staging::copy_pixels(const Kernels& kernels, Rows<const uint8_t> from, int64_t count,
                          Rows<uint8_t> to) const {
  if (widen) {
    kernels.widen({count, channels}, from, {reinterpret_cast<int16_t*>(to.data), to.stride / 2});
  } else {
    kernels.map({count, channels}, from, to, nullptr);
  }
}

void Staging::copy(const ProductRun& run, int64_t first_output_row, int64_t end_output_row,
                   uint8_t* scratch) const {
  const auto copy_from = [&](int64_t first, int64_t count, uint8_t* to) {
    copy_pixels(run.destination.kernels, from(run.input, first), count, {to, pixel_bytes()});
  };
  const auto fill_pixels = [&](int64_t count, uint8_t* to) {
    if (widen) {
      std::fill_n(reinterpret_cast<int16_t*>(to), count * channels, run.input_zero_point);
    } else if (count > 0) {
      std::memset(to, run.input_zero_point, count * channels);
    }
  };

  const int64_t first = first_row_of(first_output_row);
  const int64_t end = first_row_of(end_output_row - 1) + y.reach();
  const int64_t height = y.padded();
  const int64_t width = x.padded();
  const bool whole_rows = x.pad == 0 && width == x.input;
  if (whole_rows && y.pad == 0 && height == y.input) {
    return copy_from(first * width, (end - first) * width, scratch);
  }
  const int64_t left = std::min(x.pad, width);
  const int64_t inside = std::min(x.input, width - left);
  for (int64_t row = first; row < end; ++row, scratch += row_bytes()) {
    if (y.kernel == 1 && row % height % y.stride != 0) continue;
    const int64_t source = row % height - y.pad;
    if (source < 0 || source >= y.input) {
      fill_pixels(width, scratch);
      continue;
    }
    const int64_t pixel = (row / height * y.input + source) * x.input;
    if (whole_rows && y.kernel > 1) {
      // A signal has rows of one pixel, which are far too short to copy one by one.
      const int64_t rows = std::min({end - row, y.input - source, height - row % height});
      copy_from(pixel, rows * width, scratch);
      row += rows - 1;
      scratch += (rows - 1) * row_bytes();
      continue;
    }
    fill_pixels(left, scratch);
    copy_from(pixel, inside, scratch + left * pixel_bytes());
    fill_pixels(width - left - inside, scratch + (left + inside) * pixel_bytes());
  }
}

std::vector<int32_t> window_origins(const ProductShape& shape, bool padded) {
  const int64_t height = padded ? shape.y.padded() : shape.y.input;
  const int64_t width = padded ? shape.x.padded() : shape.x.input;
  std::vector<int32_t> origins;
  origins.reserve(shape.output_pixels());
  for (int64_t image = 0; image < shape.batch; ++image) {
    for (int64_t y = 0; y < shape.y.output; ++y) {
      const int64_t row = (image * height + y * shape.y.stride) * width;
      for (int64_t x = 0; x < shape.x.output; ++x) {
        origins.push_back(static_cast<int32_t>(row + x * shape.x.stride));
      }
    }
  }
  return origins;
}

bool has_small_offsets(const ProductShape& shape) {
  const auto extent = [](const WindowAxis& axis) {
    return static_cast<double>(std::max(axis.padded(), axis.input));
  };
  const double pixels = static_cast<double>(shape.batch) * extent(shape.y) * extent(shape.x);
  const double window = static_cast<double>(shape.y.reach()) * extent(shape.x) *
                        static_cast<double>(2 * shape.input_channels);
  return std::max(pixels, window) < 0x1p31;
}

}  // namespace octet::int8
