#include "recipe.h"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>
#include <climits>
#include <set>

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

bool is_none(std::string_view text) {
  return std::ranges::equal(text, std::string_view("none"), {},
                            [](unsigned char c) { return std::tolower(c); });
}

void apply_crop(const PreprocessingOptions& options, Preprocessing& recipe) {
  const bool has_multiple = options.multiple || options.pad_multiple;
  if (is_none(options.crop) || (options.crop.empty() && has_multiple)) {
    recipe.crop = kNoCrop;
    recipe.multiple = options.multiple.value_or(recipe.multiple);
    recipe.pad_multiple = options.pad_multiple.value_or(recipe.pad_multiple);
    return;
  }
  if (options.crop.empty()) return;
  if (has_multiple) throw UsageError("--multiple and --pad-multiple take the place of --crop");
  const ImageSize crop = to_size(parse_sides("--crop", options.crop));
  if (recipe.crop != kNoCrop) {
    // The margin that the crop cuts off stays the same share of the image.
    const auto scale = [](int64_t side, int to, int from) {
      return static_cast<int>(side * to / from);
    };
    recipe.resize = {scale(recipe.resize.height, crop.height, recipe.crop.height),
                     scale(recipe.resize.width, crop.width, recipe.crop.width)};
  }
  recipe.crop = crop;
}

void apply_resize(const PreprocessingOptions& options, Preprocessing& recipe) {
  if (is_none(options.resize)) {
    recipe.resize_mode = ResizeMode::None;
  } else if (!options.resize.empty()) {
    // As in torchvision, one number is the short side and two are the exact size.
    const Shape sides = parse_sides("--resize", options.resize);
    recipe.resize = to_size(sides);
    recipe.resize_mode = sides.size() == 1 ? ResizeMode::Cover : ResizeMode::Stretch;
  }
  recipe.resize_mode = options.resize_mode.value_or(recipe.resize_mode);
  recipe.filter = options.filter.value_or(recipe.filter);
  const bool is_given = !options.resize.empty() || recipe.resize_mode == ResizeMode::None;
  if (is_given && options.crop.empty()) recipe.crop = crop_after_resize(recipe);
}

std::array<uint8_t, 3> parse_fill(const std::string& text) {
  const std::array<float, 3> values = parse_colour("--fill", text);
  std::array<uint8_t, 3> fill = {};
  for (size_t i = 0; i < fill.size(); ++i) {
    if (!(values[i] >= 0 && values[i] <= 255))
      throw UsageError("--fill takes numbers from 0 to 255");
    fill[i] = static_cast<uint8_t>(values[i]);
  }
  return fill;
}

void apply_values(const PreprocessingOptions& options, Preprocessing& recipe) {
  if (!options.fill.empty()) recipe.fill = parse_fill(options.fill);
  if (!options.mean.empty()) recipe.mean = parse_colour("--mean", options.mean);
  if (!options.std.empty()) recipe.std = parse_colour("--std", options.std);
  recipe.divisor = options.divisor.value_or(recipe.divisor);
  recipe.channels = options.channels.value_or(recipe.channels);
  recipe.layout = options.layout.value_or(recipe.layout);
  recipe.decoding.exif_orientation = options.exif.value_or(recipe.decoding.exif_orientation);
  recipe.decoding.max_pixels = options.max_pixels.value_or(recipe.decoding.max_pixels);
  if (!options.mean.empty() || !options.std.empty() || options.divisor) recipe.guessed = false;
}

/// Without a crop the input's shape follows the image's, so a wide and a tall one are tried.
void check_fits(const Preprocessing& recipe, const std::vector<TensorSpec>& inputs) {
  // Images that keep their own size may well all have the model's.
  const bool keeps_size = recipe.resize_mode == ResizeMode::None;
  const ImageSize fixed = keeps_size ? recipe.input_size : ImageSize();
  const auto fits = [](int64_t declared, int64_t dim) { return declared < 0 || declared == dim; };
  for (const ImageSize size : {ImageSize{3, 4}, ImageSize{4, 3}}) {
    const Tensor image(DataType::UInt8,
                       {std::max(size.height, fixed.height), std::max(size.width, fixed.width), 3});
    const NamedTensor feed = image_feeds(inputs, preprocess(image, recipe)).front();
    const std::optional<Shape>& declared =
        std::ranges::find(inputs, feed.name, &TensorSpec::name)->shape;
    if (declared && !std::ranges::equal(*declared, feed.tensor.shape(), fits)) {
      refuse("preprocessing gives {}, but input '{}' is {}; see --crop, --layout and --channels",
             to_string(feed.tensor.shape()), feed.name, to_string(*declared));
    }
    if (recipe.crop != kNoCrop) break;
  }
}

std::string describe_size(ImageSize size) { return fmt::format("{}x{}", size.height, size.width); }

template <typename T>
std::string describe_colour(const std::array<T, 3>& values, bool is_gray) {
  if (is_gray || std::ranges::count(values, values[0]) == 3) return fmt::format("{}", values[0]);
  return fmt::format("{},{},{}", values[0], values[1], values[2]);
}

std::string describe_resize(const Preprocessing& recipe) {
  constexpr std::array kFilters = {"nearest", "bilinear", "bicubic", "lanczos", "opencv"};
  constexpr std::array kModes = {"cover", "fit", "exactly", "the bounds"};
  const bool is_rounded = recipe.crop == kNoCrop && recipe.multiple > 1;
  const bool keeps_size = recipe.resize_mode == ResizeMode::None;
  if (keeps_size && !is_rounded) return "no resize";
  std::string text = fmt::format("{} resize", kFilters.at(static_cast<size_t>(recipe.filter)));
  if (!keeps_size) {
    text += fmt::format(" to {} {}", kModes.at(static_cast<size_t>(recipe.resize_mode)),
                        describe_size(recipe.resize));
  }
  return is_rounded ? fmt::format("{} in multiples of {}", text, recipe.multiple) : text;
}

/// Such as "bilinear resize to cover 256x256, crop 224x224, rgb, nchw, (pixel / 255 - 0.5) / 0.5".
std::string describe(const Preprocessing& recipe) {
  constexpr std::array kChannels = {"rgb", "bgr", "gray"};
  const bool crops = recipe.crop != kNoCrop;
  const bool is_gray = recipe.channels == ImageChannels::Gray;
  std::vector<std::string> steps = {describe_resize(recipe),
                                    crops ? "crop " + describe_size(recipe.crop) : "no crop"};
  const bool pads = !crops && recipe.pad_multiple > 1;
  if (pads) steps.push_back(fmt::format("pad to multiples of {}", recipe.pad_multiple));
  if (pads || (crops && recipe.resize_mode == ResizeMode::Fit)) {
    steps.push_back("fill " + describe_colour(recipe.fill, false));
  }
  steps.emplace_back(kChannels.at(static_cast<size_t>(recipe.channels)));
  steps.emplace_back(recipe.layout == ImageLayout::Nchw ? "nchw" : "nhwc");
  steps.push_back(recipe.type == DataType::UInt8
                      ? "pixels as they are"
                      : fmt::format("(pixel / {} - {}) / {}", recipe.divisor,
                                    describe_colour(recipe.mean, is_gray),
                                    describe_colour(recipe.std, is_gray)));
  return join(steps, ", ");
}

std::string describe_source(const Session& session, const PreprocessingOptions& options) {
  const bool is_stored = session.metadata().contains(kPreprocessingKey);
  const std::string base = !options.config.empty() ? "from " + options.config
                           : is_stored             ? "stored in the model"
                                                   : "ImageNet's by default";
  PreprocessingOptions no_flags;
  no_flags.config = options.config;
  return options == no_flags ? base : base + ", with flags";
}

/// A command resolves its recipe again for each folder that it opens.
bool is_new(const std::string& message) {
  static std::set<std::string> said;
  return said.insert(message).second;
}

void warn_once(const std::string& message) {
  if (is_new(message)) warn(message);
}

}  // namespace

Preprocessing resolve_recipe(const Session& session, const PreprocessingOptions& options,
                             bool announce) {
  Preprocessing recipe = preprocessing_for(session, warn_once);
  if (!options.config.empty()) recipe = load_preprocessing(options.config, recipe, warn_once);
  apply_crop(options, recipe);
  apply_resize(options, recipe);
  apply_values(options, recipe);
  check_fits(recipe, session.inputs());

  const std::string line =
      fmt::format("preprocessing ({}): {}", describe_source(session, options), describe(recipe));
  if (announce && is_new(line)) fmt::print(stderr, "{}\n", printable(line));
  for (const std::string& doubt : preprocessing_doubts(session, recipe)) {
    warn_once(doubt + " (see 'Preprocessing' in --help)");
  }
  return recipe;
}

}  // namespace octet::cli
