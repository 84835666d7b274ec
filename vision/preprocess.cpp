#include <octet/vision.h>

#include <algorithm>
#include <cmath>

#include "runtime/fail.h"
#include "runtime/half.h"
#include "vision/recipe.h"
#include "vision/resize.h"

namespace octet {
namespace {

constexpr int kMaxSide = 8192;
constexpr int64_t kMaxBatchPixels = int64_t{kMaxSide} * kMaxSide;

void check_size(std::string_view field, ImageSize size) {
  if (std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > kMaxSide) {
    fail(ErrorCode::InvalidArgument, "the {} size is {}x{}, but each side must be from 1 to {}",
         field, size.height, size.width, kMaxSide);
  }
}

/// Height and width after the resize.
std::pair<int64_t, int64_t> resized_size(int64_t height, int64_t width,
                                         const Preprocessing& recipe) {
  const auto [to_height, to_width] = recipe.resize;
  const bool is_wider = width * to_height > height * to_width;
  if (recipe.resize_mode == ResizeMode::Cover) {
    if (is_wider) return {to_height, to_height * width / height};
    return {to_width * height / width, to_width};
  }
  if (recipe.resize_mode == ResizeMode::Fit) {
    const double ratio =
        std::max(static_cast<double>(height) / to_height, static_cast<double>(width) / to_width);
    const auto scaled = [&](int64_t side) {
      return std::max<int64_t>(1, std::llrint(static_cast<double>(side) / ratio));
    };
    return {scaled(height), scaled(width)};
  }
  return {to_height, to_width};
}

/// Where a centred crop starts along an axis; negative if the crop is the longer.
int64_t crop_offset(int64_t length, int64_t crop, CropRounding rounding) {
  const int64_t margin = length - crop;
  if (rounding == CropRounding::Floor) return margin >> 1;
  return margin > 0 && margin % 4 == 3 ? margin / 2 + 1 : margin / 2;
}

Tensor pad(const Tensor& image, int64_t top, int64_t left, const Preprocessing& recipe) {
  Tensor padded(DataType::UInt8, {recipe.crop.height, recipe.crop.width, 3});
  const std::span<uint8_t> to = padded.values<uint8_t>();
  for (size_t i = 0; i < to.size(); ++i) to[i] = recipe.fill[i % 3];
  const int64_t row_bytes = image.shape()[1] * 3;
  for (int64_t y = 0; y < image.shape()[0]; ++y) {
    std::copy_n(&image.values<uint8_t>()[y * row_bytes], row_bytes,
                &to[((top + y) * recipe.crop.width + left) * 3]);
  }
  return padded;
}

Tensor resize_and_crop(const Tensor& image, const Preprocessing& recipe) {
  const auto [height, width] = resized_size(image.shape()[0], image.shape()[1], recipe);
  const int64_t top = crop_offset(height, recipe.crop.height, recipe.crop_rounding);
  const int64_t left = crop_offset(width, recipe.crop.width, recipe.crop_rounding);
  const auto axis = [](int64_t length, int64_t offset, int64_t crop) {
    return vision::ResizedAxis{length, std::max<int64_t>(offset, 0), std::min(length, crop)};
  };
  Tensor window = vision::resize_window(image, axis(height, top, recipe.crop.height),
                                        axis(width, left, recipe.crop.width), recipe.filter);
  if (height >= recipe.crop.height && width >= recipe.crop.width) return window;
  return pad(window, std::max<int64_t>(-top, 0), std::max<int64_t>(-left, 0), recipe);
}

/// Puts each pixel's brightness in its red byte, with Pillow's fixed-point ITU-R 601 weights.
void turn_gray(std::span<uint8_t> rgb) {
  for (size_t i = 0; i < rgb.size(); i += 3) {
    rgb[i] = (rgb[i] * 19595 + rgb[i + 1] * 38470 + rgb[i + 2] * 7471 + 0x8000) >> 16;
  }
}

/// The input's value for each byte of one channel.
template <typename T>
std::array<T, 256> channel_table(const Preprocessing& recipe, int channel) {
  std::array<T, 256> table;
  for (int byte = 0; byte < 256; ++byte) {
    const auto value = static_cast<float>(byte);
    table[byte] = T(std::is_same_v<T, uint8_t>
                        ? value
                        : (value / recipe.divisor - recipe.mean[channel]) / recipe.std[channel]);
  }
  return table;
}

template <typename T>
Tensor to_input(std::span<const uint8_t> rgb, const Preprocessing& recipe) {
  const int channels = recipe.channels == ImageChannels::Gray ? 1 : 3;
  const auto [height, width] = recipe.crop;
  const bool planar = recipe.layout == ImageLayout::Nchw;
  Tensor input(kDataTypeOf<T>, planar ? Shape{recipe.batch, channels, height, width}
                                      : Shape{recipe.batch, height, width, channels});
  T* values = input.values<T>().data();
  const size_t pixels = rgb.size() / 3;
  const size_t step = planar ? 1 : channels;
  for (int channel = 0; channel < channels; ++channel) {
    const std::array<T, 256> table = channel_table<T>(recipe, channel);
    const uint8_t* from = &rgb[recipe.channels == ImageChannels::Bgr ? 2 - channel : channel];
    T* to = values + (planar ? channel * pixels : channel);
    for (size_t i = 0; i < pixels; ++i) to[i * step] = table[from[i * 3]];
  }
  for (int copy = 1; copy < recipe.batch; ++copy) {
    std::copy_n(values, pixels * channels, values + copy * pixels * channels);
  }
  return input;
}

}  // namespace

void vision::check_recipe(const Preprocessing& recipe) {
  check_size("crop", recipe.crop);
  check_size("resize", recipe.resize);
  const auto is_positive = [](float value) { return std::isfinite(value) && value > 0; };
  if (!is_positive(recipe.divisor) || !std::ranges::all_of(recipe.std, is_positive)) {
    fail(ErrorCode::InvalidArgument, "the divisor and std must be positive numbers");
  }
  for (const float mean : recipe.mean) {
    if (!std::isfinite(mean) || mean > 256 / recipe.divisor) {
      fail(ErrorCode::InvalidArgument,
           "a mean of {} does not suit pixels divided by {}; a mean and std in the range 0 to 255 "
           "need a divisor of 1",
           mean, recipe.divisor);
    }
  }
  if (recipe.batch < 1 || recipe.batch > kMaxBatchPixels / recipe.crop.height / recipe.crop.width) {
    fail(ErrorCode::InvalidArgument, "cannot make a batch of {} images of {}x{}", recipe.batch,
         recipe.crop.height, recipe.crop.width);
  }
}

Tensor preprocess(const Tensor& image, const Preprocessing& recipe) {
  vision::check_recipe(recipe);
  const Shape& shape = image.shape();
  if (image.type() != DataType::UInt8 || shape.size() != 3 || shape[2] != 3 || image.size() == 0) {
    fail(ErrorCode::InvalidArgument,
         "expected a uint8 image of shape height x width x 3, but got {} of shape {}",
         to_string(image.type()), to_string(shape));
  }
  Tensor cropped = resize_and_crop(image, recipe);
  const std::span<uint8_t> rgb = cropped.values<uint8_t>();
  if (recipe.channels == ImageChannels::Gray) turn_gray(rgb);
  switch (recipe.type) {
    case DataType::Float32: return to_input<float>(rgb, recipe);
    case DataType::Float16: return to_input<Float16>(rgb, recipe);
    case DataType::Float64: return to_input<double>(rgb, recipe);
    case DataType::UInt8: return to_input<uint8_t>(rgb, recipe);
    default:
      fail(ErrorCode::InvalidArgument, "an image cannot be made into {}", to_string(recipe.type));
  }
}

Tensor preprocess(const std::filesystem::path& image, const Preprocessing& recipe) {
  return preprocess(load_image(image, recipe.decoding), recipe);
}

}  // namespace octet
