// The recipe that suits a model's input.

#include <octet/vision.h>

#include <algorithm>
#include <climits>

#include "runtime/fail.h"

namespace octet {
namespace {

const TensorSpec& image_input(const Session& session) {
  if (session.inputs().size() != 1) {
    fail(ErrorCode::InvalidArgument, "the model has {} inputs, so an image alone cannot feed it",
         session.inputs().size());
  }
  const TensorSpec& input = session.inputs().front();
  const auto types = {DataType::Float32, DataType::Float16, DataType::Float64, DataType::UInt8};
  const auto may_be_channels = [](int64_t dim) { return dim == 1 || dim == 3 || dim < 0; };
  const Shape shape = input.shape.value_or(Shape{-1, -1, -1, -1});
  if (std::find(types.begin(), types.end(), input.type) == types.end() || shape.size() != 4 ||
      !(may_be_channels(shape[1]) || may_be_channels(shape[3]))) {
    fail(ErrorCode::InvalidArgument,
         "input '{}' is {} {}, but images need a float or uint8 NCHW or NHWC input with 1 or 3 "
         "channels",
         input.name, to_string(input.type), to_string(shape));
  }
  return input;
}

int fixed_or(int64_t dim, int otherwise) {
  return dim > 0 ? static_cast<int>(std::min<int64_t>(dim, INT_MAX / 2)) : otherwise;
}

/// torchvision's recipe, with the same margin around a crop of the input's size.
Preprocessing default_recipe(const TensorSpec& input) {
  const Shape shape = input.shape.value_or(Shape{-1, -1, -1, -1});
  const auto is_channels = [](int64_t dim) { return dim == 1 || dim == 3; };
  const bool channels_last = !is_channels(shape[1]) && (is_channels(shape[3]) || shape[1] > 0);
  const size_t height_axis = channels_last ? 1 : 2;

  Preprocessing recipe;
  const auto with_margin = [&recipe](int side) {
    return static_cast<int>(int64_t{side} * recipe.resize.height / recipe.crop.height);
  };
  const ImageSize crop = {fixed_or(shape[height_axis], recipe.crop.height),
                          fixed_or(shape[height_axis + 1], recipe.crop.width)};
  recipe.resize = {with_margin(crop.height), with_margin(crop.width)};
  recipe.crop = crop;
  recipe.layout = channels_last ? ImageLayout::Nhwc : ImageLayout::Nchw;
  if (shape[channels_last ? 3 : 1] == 1) recipe.channels = ImageChannels::Gray;
  recipe.type = input.type;
  recipe.batch = fixed_or(shape[0], 1);
  return recipe;
}

}  // namespace

Preprocessing preprocessing_for(const Session& session) {
  const Preprocessing recipe = default_recipe(image_input(session));
  const auto stored = session.metadata().find(kPreprocessingKey);
  if (stored == session.metadata().end()) return recipe;
  try {
    return parse_preprocessing(stored->second, recipe);
  } catch (const Error& error) {
    fail_within(fmt::format("the model's metadata '{}'", kPreprocessingKey), error);
  }
}

}  // namespace octet
