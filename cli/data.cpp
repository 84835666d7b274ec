#include "data.h"

#include <fmt/core.h>

#include <algorithm>
#include <climits>

#include "arguments.h"
#include "console.h"

namespace octet::cli {
namespace {

/// "224", or "HEIGHTxWIDTH".
Shape parse_sides(std::string_view flag, const std::string& text) {
  const Shape sides = parse_dimensions(flag, text);
  const auto in_range = [](int64_t side) { return side > 0 && side < SHRT_MAX; };
  if (sides.size() > 2 || !std::ranges::all_of(sides, in_range)) {
    throw UsageError(fmt::format("{} takes a size such as 224 or 240x320, not '{}'", flag, text));
  }
  return sides;
}

ImageSize to_size(const Shape& sides) {
  return {static_cast<int>(sides[0]), static_cast<int>(sides.back())};
}

std::array<float, 3> parse_colour(std::string_view flag, const std::string& text) {
  const std::vector<float> values = parse_numbers(flag, text);
  if (values.size() == 1) return {values[0], values[0], values[0]};
  if (values.size() == 3) return {values[0], values[1], values[2]};
  throw UsageError(fmt::format("{} takes 1 or 3 numbers, not {}", flag, values.size()));
}

void apply_geometry(const PreprocessingOptions& options, Preprocessing& recipe) {
  if (!options.crop.empty()) {
    // The margin that the crop cuts off stays the same share of the image.
    const ImageSize crop = to_size(parse_sides("--crop", options.crop));
    const auto scale = [](int64_t side, int to, int from) {
      return static_cast<int>(side * to / from);
    };
    recipe.resize = {scale(recipe.resize.height, crop.height, recipe.crop.height),
                     scale(recipe.resize.width, crop.width, recipe.crop.width)};
    recipe.crop = crop;
  }
  if (!options.resize.empty()) {
    // As in torchvision, one number is the short side and two are the exact size.
    const Shape sides = parse_sides("--resize", options.resize);
    recipe.resize = to_size(sides);
    recipe.resize_mode = sides.size() == 1 ? ResizeMode::Cover : ResizeMode::Stretch;
  }
  recipe.resize_mode = options.resize_mode.value_or(recipe.resize_mode);
  recipe.filter = options.filter.value_or(recipe.filter);
  if (!options.fill.empty()) {
    const std::array<float, 3> fill = parse_colour("--fill", options.fill);
    for (size_t i = 0; i < fill.size(); ++i) {
      if (!(fill[i] >= 0 && fill[i] <= 255)) throw UsageError("--fill takes numbers from 0 to 255");
      recipe.fill[i] = static_cast<uint8_t>(fill[i]);
    }
  }
}

void check_fits(const Preprocessing& recipe, const TensorSpec& input) {
  const Shape shape = preprocess(Tensor(DataType::UInt8, {1, 1, 3}), recipe).shape();
  const auto fits = [](int64_t declared, int64_t dim) { return declared < 0 || declared == dim; };
  if (input.shape && !std::equal(input.shape->begin(), input.shape->end(), shape.begin(), fits)) {
    refuse("preprocessing gives {}, but input '{}' is {}; see --crop, --layout and --channels",
           to_string(shape), input.name, to_string(*input.shape));
  }
}

}  // namespace

Preprocessing resolve_recipe(const Session& session, const PreprocessingOptions& options) {
  Preprocessing recipe = preprocessing_for(session);
  if (!options.config.empty()) recipe = load_preprocessing(options.config, recipe);
  apply_geometry(options, recipe);
  if (!options.mean.empty()) recipe.mean = parse_colour("--mean", options.mean);
  if (!options.std.empty()) recipe.std = parse_colour("--std", options.std);
  recipe.divisor = options.divisor.value_or(recipe.divisor);
  recipe.channels = options.channels.value_or(recipe.channels);
  recipe.layout = options.layout.value_or(recipe.layout);
  recipe.decoding.exif_orientation = options.exif.value_or(recipe.decoding.exif_orientation);
  recipe.decoding.max_pixels = options.max_pixels.value_or(recipe.decoding.max_pixels);
  check_fits(recipe, session.inputs().front());
  return recipe;
}

SampleFolder open_samples(const std::string& folder, const Session& session,
                          const PreprocessingOptions& options) {
  std::vector<std::filesystem::path> images = find_images(folder);
  const Samples tensors = npy_samples(folder, session.inputs());
  if (images.empty() && tensors.size() == 0) {
    refuse("{} holds no images or .npy files", folder);
  }
  if (!images.empty() && tensors.size() > 0) {
    refuse("{} holds both images ({}) and .npy files ({}); keep one kind", folder,
           images.front().string(), tensors.name(0));
  }

  const auto skipped = std::make_shared<std::set<std::string>>();
  if (images.empty()) {
    if (options != PreprocessingOptions()) warn("preprocessing flags do not apply to .npy files");
    return {tensors, std::nullopt, skipped};
  }
  const Preprocessing recipe = resolve_recipe(session, options);
  const auto skip = [skipped](const std::filesystem::path& file, const Error& error) {
    if (skipped->insert(file.string()).second) warn(fmt::format("skipped {}", error.what()));
  };
  return {image_samples(std::move(images), session.inputs().front().name, recipe, skip), recipe,
          skipped};
}

}  // namespace octet::cli
