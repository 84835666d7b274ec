// Whole resizes are tested against Pillow and OpenCV, in test/python and test/package.

#include <doctest/doctest.h>
#include <octet/vision.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "test/support/guarded_buffer.h"
#include "vision/frame.h"
#include "vision/resize.h"
#include "vision/taps.h"

namespace octet::vision {
namespace {

using Bytes = std::vector<uint8_t>;

/// One channel of one pixel of a completed frame, worked out alone.
int sample(const Frame& frame, int64_t y, int64_t x, int channel) {
  const PixelLayout layout = layout_of(frame.format);
  const uint8_t* row = static_cast<const uint8_t*>(frame.data) + y * frame.stride;
  if (!is_nv12(frame.format)) return row[x * layout.bytes + layout.channels[channel]];
  const uint8_t* pair =
      static_cast<const uint8_t*>(frame.chroma) + y / 2 * frame.chroma_stride + x / 2 * 2;
  const int u = pair[0] - 128;
  const int v = pair[1] - 128;
  const int tints[] = {1673527 * v, -409993 * u - 852492 * v, 2116026 * u};
  return std::clamp((std::max(row[x] - 16, 0) * 1220542 + tints[channel] + (1 << 19)) >> 20, 0,
                    255);
}

/// Sums each output's taps directly, with no ring, pairs or vectors.
Bytes reference(const Frame& frame, const Geometry& geometry, ResizeFilter filter) {
  const Taps across = taps_across(geometry.columns, filter);
  const Taps down = taps_down(geometry.rows, filter);
  const bool is_opencv = filter == ResizeFilter::OpenCv;
  const auto to_byte = [](int64_t sum) {
    return std::clamp<int64_t>((sum + (1 << 21)) >> 22, 0, 255);
  };
  const auto in_row = [&](int64_t y, size_t x, int channel) {
    int64_t sum = 0;
    for (int64_t i = 0; i < across.runs[x].count; ++i) {
      sum += int64_t{across.weights[x * across.stride + i]} *
             sample(frame, std::clamp<int64_t>(y, 0, frame.size.height - 1),
                    across.runs[x].first + i, channel);
    }
    return is_opencv ? sum >> 4 : to_byte(sum);
  };
  Bytes result;
  for (size_t y = 0; y < down.runs.size(); ++y) {
    for (size_t value = 0; value < 3 * across.runs.size(); ++value) {
      int64_t sum = 0;
      for (int64_t i = 0; i < down.runs[y].count; ++i) {
        const int64_t term = down.weights[y * down.stride + i] *
                             in_row(down.runs[y].first + i, value / 3, static_cast<int>(value % 3));
        sum += is_opencv ? term >> 16 : term;
      }
      result.push_back(static_cast<uint8_t>(is_opencv ? (sum + 2) >> 2 : to_byte(sum)));
    }
  }
  return result;
}

Bytes resized(const Frame& frame, const Geometry& geometry, ResizeFilter filter,
              const RowKernels& kernels) {
  Bytes result;
  resize(frame, geometry, filter, kernels, [&](int64_t /*y*/, const uint8_t* pixels) {
    for (int64_t x = 0; x < geometry.columns.count(); ++x, pixels += kPixelValues) {
      result.insert(result.end(), pixels, pixels + 3);
    }
  });
  return result;
}

TEST_CASE("every set of row kernels gives the reference's bytes and stays inside the frame") {
  std::mt19937 random(1);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  for (int trial = 0; trial < 300; ++trial) {
    CAPTURE(trial);
    const auto format = static_cast<PixelFormat>(trial % 6);
    const auto filter = static_cast<ResizeFilter>(trial / 6 % 5);
    const int unit = is_nv12(format) ? 2 : 1;
    const ImageSize size = {unit * up_to(12 / unit), unit * up_to(70 / unit)};
    const int row_bytes = size.width * layout_of(format).bytes;
    const int stride = row_bytes + (trial % 4 == 0 ? up_to(9) : 0);
    const int rows = size.height + (unit == 2 ? size.height / 2 : 0);
    const test::GuardedBuffer memory((rows - 1) * stride + row_bytes);
    const bool is_extreme = up_to(2) == 1;
    for (uint8_t& byte : memory.as<uint8_t>())
      byte = static_cast<uint8_t>(is_extreme ? random() % 2 * 255 : random());
    const Frame frame = completed(
        up_to(4) == 1 ? Frame{memory.data() + ptrdiff_t{rows - 1} * stride, size, format, -stride}
                      : Frame{memory.data(), size, format, stride});

    // A whole ratio gives weights of zero, which are dropped.
    const ImageSize to = trial % 7 == 0 ? ImageSize{3 * size.height, (size.width + 2) / 3}
                                        : ImageSize{up_to(14), up_to(50)};
    const Geometry geometry = geometry_of(
        size, {.resize = to, .resize_mode = ResizeMode::Stretch, .crop = {up_to(30), up_to(60)}});
    const Bytes expected = reference(frame, geometry, filter);
    CHECK(resized(frame, geometry, filter, kPortableRowKernels) == expected);
    CHECK(resized(frame, geometry, filter, best_row_kernels()) == expected);
  }
}

constexpr Preprocessing kUntouched = {.resize_mode = ResizeMode::None,
                                      .crop = kNoCrop,
                                      .layout = ImageLayout::Nhwc,
                                      .type = DataType::UInt8};

Bytes bytes_of(const Tensor& tensor) {
  const auto values = tensor.values<uint8_t>();
  return {values.begin(), values.end()};
}

TEST_CASE("each pixel format names its bytes in memory order") {
  const Bytes bytes = {10, 20, 30, 40};
  const auto pixel = [&](PixelFormat format) {
    return bytes_of(preprocess_frames({{bytes.data(), {1, 1}, format}}, kUntouched).input);
  };
  CHECK(pixel(PixelFormat::Rgb) == Bytes{10, 20, 30});
  CHECK(pixel(PixelFormat::Bgr) == Bytes{30, 20, 10});
  CHECK(pixel(PixelFormat::Rgba) == Bytes{10, 20, 30});
  CHECK(pixel(PixelFormat::Bgra) == Bytes{30, 20, 10});
  CHECK(pixel(PixelFormat::Gray) == Bytes{10, 10, 10});
}

TEST_CASE("NV12 in two planes comes back to the colour that each standard encoded") {
  const std::array<double, 3> colour = {200, 90, 40};
  for (const auto& [format, red, blue] :
       {std::tuple{PixelFormat::Nv12, 0.299, 0.114}, {PixelFormat::Nv12Bt709, 0.2126, 0.0722}}) {
    const double y = red * colour[0] + (1 - red - blue) * colour[1] + blue * colour[2];
    const auto encoded = [](double base, double level) {
      return static_cast<uint8_t>(std::lround(base + level / 255));
    };
    const Bytes luma(4, encoded(16, 219 * y));
    const Bytes chroma = {encoded(128, 112 * (colour[2] - y) / (1 - blue)),
                          encoded(128, 112 * (colour[0] - y) / (1 - red))};
    const Frame frame = {luma.data(), {2, 2}, format, 0, chroma.data()};
    const Bytes pixels = bytes_of(preprocess_frames({frame}, kUntouched).input);
    for (size_t i = 0; i < pixels.size(); ++i) CHECK(std::abs(pixels[i] - colour[i % 3]) <= 2);
  }
}

TEST_CASE("a batch is letterboxed into the caller's tensor, and its last frame fills the rest") {
  const Bytes wide(16, 50);
  const Bytes tall(8, 200);
  const Preprocessing recipe = {.resize = {4, 4},
                                .resize_mode = ResizeMode::Fit,
                                .crop = {4, 4},
                                .fill = {7, 7, 7},
                                .channels = ImageChannels::Gray,
                                .type = DataType::UInt8,
                                .batch = 3};
  const Tensor into(DataType::UInt8, {3, 1, 4, 4});
  const PreparedFrames prepared = preprocess_frames(
      {{wide.data(), {2, 8}, PixelFormat::Gray}, {tall.data(), {4, 2}, PixelFormat::Gray}}, recipe,
      into);
  CHECK(prepared.input.data() == into.data());
  Bytes expected(16, 7);
  std::fill_n(&expected[4], 4, 50);
  for (int row = 0; row < 8; ++row) expected.insert(expected.end(), {7, 200, 200, 7});
  CHECK(bytes_of(into) == expected);

  const auto numbers = [](const Placement& p) {
    return std::array{p.scale_x, p.scale_y, p.offset_x, p.offset_y};
  };
  REQUIRE(prepared.placements.size() == 2);
  CHECK(numbers(prepared.placements[0]) == std::array<double, 4>{0.5, 0.5, 0, 1});
  CHECK(numbers(prepared.placements[1]) == std::array<double, 4>{1, 1, 1, 0});
}

}  // namespace
}  // namespace octet::vision
