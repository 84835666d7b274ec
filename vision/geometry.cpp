#include "vision/geometry.h"

#include <algorithm>
#include <cmath>

#include "runtime/aligned.h"
#include "runtime/fail.h"
#include "vision/recipe.h"

namespace octet::vision {
namespace {

/// Height and width.
using Sides = std::pair<int64_t, int64_t>;

/// Rounds as transformers' `get_size_with_aspect_ratio` does.
Sides bounded_size(int64_t height, int64_t width, ImageSize bounds) {
  const auto shorter = static_cast<double>(std::min(height, width));
  const auto longer = static_cast<double>(std::max(height, width));
  const double most = std::max(bounds.height, bounds.width);
  double exact = std::min(bounds.height, bounds.width);
  if (longer / shorter * exact > most) exact = most * shorter / longer;
  const int64_t to_shorter = std::max<int64_t>(1, std::llrint(exact));
  const auto to_longer = std::max<int64_t>(1, static_cast<int64_t>(exact * longer / shorter));
  if (to_shorter == std::min(height, width) && exact >= 0.5) return {height, width};
  return width < height ? Sides{to_longer, to_shorter} : Sides{to_shorter, to_longer};
}

Sides resized_size(int64_t height, int64_t width, const Preprocessing& recipe) {
  if (recipe.resize_mode == ResizeMode::None) return {height, width};
  if (recipe.resize_mode == ResizeMode::Bounded) return bounded_size(height, width, recipe.resize);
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

AxisGeometry axis_geometry(int64_t source, int64_t resized, int64_t crop,
                           const Preprocessing& recipe) {
  if (recipe.crop == kNoCrop) {
    const int64_t steps = std::llrint(static_cast<double>(resized) / recipe.multiple);
    resized = std::max<int64_t>(steps, 1) * recipe.multiple;
    crop = round_up(resized, recipe.pad_multiple);
  }
  return {source, resized, crop, crop_offset(resized, crop, recipe.crop_rounding)};
}

}  // namespace

Geometry geometry_of(ImageSize image, const Preprocessing& recipe) {
  const auto [height, width] = resized_size(image.height, image.width, recipe);
  const AxisGeometry rows = axis_geometry(image.height, height, recipe.crop.height, recipe);
  const AxisGeometry columns = axis_geometry(image.width, width, recipe.crop.width, recipe);
  if (rows.crop > kMaxInputPixels / recipe.batch / columns.crop) {
    fail(ErrorCode::LimitExceeded,
         "an image of {}x{} would become an input of {}x{}, past the limit of {} pixels",
         image.height, image.width, rows.crop, columns.crop, kMaxInputPixels / recipe.batch);
  }
  return {rows, columns};
}

}  // namespace octet::vision
