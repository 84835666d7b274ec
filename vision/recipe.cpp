#include "vision/recipe.h"

#include <algorithm>
#include <cmath>

#include "runtime/fail.h"

namespace octet::vision {

void check_size(std::string_view field, ImageSize size) {
  if (std::min(size.height, size.width) < 1 || std::max(size.height, size.width) > kMaxSide) {
    fail(ErrorCode::InvalidArgument, "the {} size is {}x{}, but each side must be from 1 to {}",
         field, size.height, size.width, kMaxSide);
  }
}

void check_recipe(const Preprocessing& recipe) {
  if (recipe.crop != kNoCrop) check_size("crop", recipe.crop);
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
  if (std::min(recipe.multiple, recipe.pad_multiple) < 1 ||
      std::max(recipe.multiple, recipe.pad_multiple) > kMaxSide) {
    fail(ErrorCode::InvalidArgument, "a multiple must be from 1 to {}", kMaxSide);
  }
  const int pixels = std::max(recipe.crop.height * recipe.crop.width, 1);
  if (recipe.batch < 1 || recipe.batch > (recipe.batch_axis ? kMaxInputPixels / pixels : 1)) {
    fail(ErrorCode::InvalidArgument, "cannot make a batch of {} images of {}x{}", recipe.batch,
         recipe.crop.height, recipe.crop.width);
  }
  const auto types = {DataType::Float32, DataType::Float16, DataType::Float64, DataType::UInt8};
  if (std::ranges::count(types, recipe.type) == 0) {
    fail(ErrorCode::InvalidArgument, "an image cannot be made into {}", to_string(recipe.type));
  }
}

RecipeWarning warning_within(const std::string& context, const RecipeWarning& warn) {
  if (!warn) return nullptr;
  return [context, warn](const std::string& message) { warn(context + ": " + message); };
}

}  // namespace octet::vision
