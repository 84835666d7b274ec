// The recipe that suits a model's input.

#include <octet/vision.h>

#include <algorithm>
#include <climits>

#include "runtime/fail.h"
#include "vision/recipe.h"

namespace octet {
namespace {

/// The input with which DETR and its kin are told which pixels of a batch are padding.
constexpr std::string_view kMask = "pixel_mask";

const TensorSpec& image_input(const std::vector<TensorSpec>& inputs) {
  if (inputs.size() == 1 || (inputs.size() == 2 && inputs[1].name == kMask)) return inputs[0];
  if (inputs.size() == 2 && inputs[0].name == kMask) return inputs[1];
  fail(ErrorCode::InvalidArgument, "the model has {} inputs, so an image alone cannot feed it",
       inputs.size());
}

bool is_channels(int64_t dim) { return dim == 1 || dim == 3; }

/// The input's shape with a batch axis. Throws unless it can be an image's.
Shape batched_shape(const TensorSpec& input) {
  const auto types = {DataType::Float32, DataType::Float16, DataType::Float64, DataType::UInt8};
  const Shape given = input.shape.value_or(Shape{-1, -1, -1, -1});
  const bool has_batch = given.size() != 3;
  const Shape shape = has_batch ? given : Shape{1, given[0], given[1], given[2]};
  // Of three axes, a dynamic one is more likely a batch or a length.
  const auto may_be_channels = [&](int64_t dim) {
    return is_channels(dim) || (has_batch && dim < 0);
  };
  if (std::ranges::count(types, input.type) == 0 || shape.size() != 4 ||
      !(may_be_channels(shape[1]) || may_be_channels(shape[3]))) {
    fail(ErrorCode::InvalidArgument,
         "input '{}' is {} {}, but images need a float or uint8 NCHW, NHWC, CHW or HWC input with "
         "1 or 3 channels",
         input.name, to_string(input.type), to_string(given));
  }
  return shape;
}

int fixed_or(int64_t dim, int otherwise) {
  return dim > 0 ? static_cast<int>(std::min<int64_t>(dim, INT_MAX / 2)) : otherwise;
}

/// torchvision's recipe, with the same margin around a crop of the input's size.
Preprocessing default_recipe(const TensorSpec& input) {
  const Shape shape = batched_shape(input);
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
  recipe.batch_axis = !input.shape || input.shape->size() == 4;
  recipe.input_size = {fixed_or(shape[height_axis], 0), fixed_or(shape[height_axis + 1], 0)};
  recipe.guessed = true;
  return recipe;
}

/// Whether an output is one row of class scores for each image. An embedding has the same shape,
/// but its width is nearly always a multiple of 64, and a count of classes seldom is.
bool looks_like_scores(const TensorSpec& output) {
  if (!output.shape || output.shape->empty()) return false;
  const size_t first = output.shape->size() > 1 ? 1 : 0;
  int64_t width = 1;
  for (size_t axis = first; axis < output.shape->size(); ++axis) {
    const int64_t dim = (*output.shape)[axis];
    if (dim < 0 || (dim > 1 && width > 1)) return false;
    width = std::max(width, dim);
  }
  return width < 128 || width % 64 != 0;
}

bool has_same_geometry(const Preprocessing& a, const Preprocessing& b) {
  return a.resize == b.resize && a.resize_mode == b.resize_mode && a.crop == b.crop;
}

Tensor mask_of_ones(const TensorSpec& mask, const Shape& image) {
  Shape shape = {image[0], image[image.size() - 2], image.back()};
  for (size_t axis = 0; mask.shape && axis < std::min(shape.size(), mask.shape->size()); ++axis) {
    if ((*mask.shape)[axis] >= 0) shape[axis] = (*mask.shape)[axis];
  }
  Tensor ones(mask.type, shape);
  switch (mask.type) {
    case DataType::Int64: std::ranges::fill(ones.values<int64_t>(), 1); break;
    case DataType::Int32: std::ranges::fill(ones.values<int32_t>(), 1); break;
    case DataType::Float32: std::ranges::fill(ones.values<float>(), 1.f); break;
    case DataType::Bool: std::ranges::fill(ones.values<bool>(), true); break;
    default:
      fail(ErrorCode::InvalidArgument, "cannot make a '{}' of {}", kMask, to_string(mask.type));
  }
  return ones;
}

}  // namespace

Preprocessing preprocessing_for(const Session& session, const RecipeWarning& warn) {
  const Preprocessing guess = default_recipe(image_input(session.inputs()));
  const auto stored = session.metadata().find(kPreprocessingKey);
  if (stored == session.metadata().end()) return guess;
  const std::string source = fmt::format("the model's metadata '{}'", kPreprocessingKey);
  try {
    Preprocessing recipe =
        parse_preprocessing(stored->second, guess, vision::warning_within(source, warn));
    // A guess is still one after `quantize` has stored it.
    recipe.guessed |= has_same_geometry(recipe, guess) && recipe.divisor == guess.divisor &&
                      recipe.mean == guess.mean && recipe.std == guess.std;
    return recipe;
  } catch (const Error& error) {
    fail_within(source, error);
  }
}

ImageSize crop_after_resize(const Preprocessing& recipe) {
  const ImageSize fixed = recipe.input_size;
  if (recipe.crop == kNoCrop || recipe.resize_mode == ResizeMode::Cover) return recipe.crop;
  if (recipe.resize_mode == ResizeMode::Stretch || recipe.resize_mode == ResizeMode::Fit) {
    return {fixed.height > 0 ? recipe.crop.height : recipe.resize.height,
            fixed.width > 0 ? recipe.crop.width : recipe.resize.width};
  }
  return fixed.height > 0 && fixed.width > 0 ? recipe.crop : kNoCrop;
}

std::vector<std::string> preprocessing_doubts(const Session& session, const Preprocessing& recipe) {
  std::vector<std::string> doubts;
  const Preprocessing guess = default_recipe(image_input(session.inputs()));
  const bool is_classifier = std::ranges::all_of(session.outputs(), looks_like_scores);
  const bool is_whole_guess = has_same_geometry(recipe, guess);
  if (!is_classifier && recipe.guessed && (is_whole_guess || recipe.type != DataType::UInt8)) {
    doubts.push_back(fmt::format(
        "{} only a guess, the usual one for ImageNet, and this model does not look like a "
        "classifier; give the preprocessing that it was trained with",
        is_whole_guess ? "the preprocessing is" : "the divisor, mean and std are"));
  }
  // Published recipes keep at least three quarters of a side.
  const auto is_cut = [](int crop, int side, int fixed) {
    return fixed == 0 && 4 * crop < 3 * side;
  };
  if (recipe.crop == guess.crop && recipe.resize_mode != ResizeMode::None &&
      (is_cut(recipe.crop.height, recipe.resize.height, guess.input_size.height) ||
       is_cut(recipe.crop.width, recipe.resize.width, guess.input_size.width))) {
    doubts.push_back(fmt::format(
        "images are resized to {}x{} and then cropped to {}x{}, though the model takes other "
        "sizes; give a larger crop, or none",
        recipe.resize.height, recipe.resize.width, recipe.crop.height, recipe.crop.width));
  }
  return doubts;
}

Feeds image_feeds(const std::vector<TensorSpec>& inputs, const Tensor& image) {
  Feeds feeds = {{image_input(inputs).name, image}};
  for (const TensorSpec& input : inputs) {
    if (input.name == feeds[0].name) continue;
    if (image.shape().size() != 4) {
      fail(ErrorCode::InvalidArgument, "a '{}' goes with an NCHW image, not one of shape {}", kMask,
           to_string(image.shape()));
    }
    feeds.push_back({input.name, mask_of_ones(input, image.shape())});
  }
  return feeds;
}

}  // namespace octet
