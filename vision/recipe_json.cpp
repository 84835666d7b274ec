// Recipes as JSON. Whatever was added to version 1 hangs on a value that earlier releases refuse,
// such as a crop of "none", so that none of them misreads a newer recipe.

#include <octet/vision.h>

#include <algorithm>

#include "vision/parse_file.h"
#include "vision/recipe.h"
#include "vision/recipe_fields.h"

namespace octet::vision {
namespace {

constexpr int kVersion = 1;

constexpr std::array<std::string_view, 15> kKeys = {
    "version",       "resize",   "resize_mode",  "filter", "crop",
    "crop_rounding", "multiple", "pad_multiple", "fill",   "channels",
    "divisor",       "mean",     "std",          "layout", "exif"};

const Choices<ResizeMode> kResizeModes = {{"cover", ResizeMode::Cover},
                                          {"fit", ResizeMode::Fit},
                                          {"stretch", ResizeMode::Stretch},
                                          {"bounded", ResizeMode::Bounded},
                                          {"none", ResizeMode::None}};
const Choices<CropRounding> kRoundings = {{"even", CropRounding::Even},
                                          {"floor", CropRounding::Floor}};
const Choices<ImageChannels> kChannels = {
    {"rgb", ImageChannels::Rgb}, {"bgr", ImageChannels::Bgr}, {"gray", ImageChannels::Gray}};
const Choices<ImageLayout> kLayouts = {{"nchw", ImageLayout::Nchw}, {"nhwc", ImageLayout::Nhwc}};

template <typename T>
std::string_view name_of(T value, Choices<T> choices) {
  for (const auto& [name, choice] : choices) {
    if (choice == value) return name;
  }
  fail(ErrorCode::InvalidArgument, "the recipe holds a value that is not in its enumeration");
}

void read_crop(const Fields& fields, Preprocessing& recipe) {
  if (const Json* crop = fields.find("crop"); crop != nullptr && crop->is_string()) {
    if (*crop != "none") Fields::refuse("crop", "1 or 2 numbers, or 'none'");
    recipe.crop = kNoCrop;
  } else if (crop != nullptr) {
    read_size(fields, "crop", recipe.crop);
    check_size("crop", recipe.crop);
  }
  if (recipe.crop != kNoCrop) return;
  recipe.multiple = fields.get("multiple", recipe.multiple);
  recipe.pad_multiple = fields.get("pad_multiple", recipe.pad_multiple);
}

void read_own(const Fields& fields, Preprocessing& recipe) {
  if (const double version = read_number(fields, "version", 0); version != kVersion) {
    fail(ErrorCode::Unsupported, "the recipe has version {}, but this octet reads version {}",
         version, kVersion);
  }
  read_size(fields, "resize", recipe.resize);
  fields.read("resize_mode", recipe.resize_mode, kResizeModes);
  fields.read("filter", recipe.filter, kFilters);
  read_crop(fields, recipe);
  fields.read("crop_rounding", recipe.crop_rounding, kRoundings);
  read_numbers(fields, "fill", recipe.fill);
  fields.read("channels", recipe.channels, kChannels);
  recipe.divisor = static_cast<float>(read_number(fields, "divisor", recipe.divisor));
  read_numbers(fields, "mean", recipe.mean);
  read_numbers(fields, "std", recipe.std);
  fields.read("layout", recipe.layout, kLayouts);
  recipe.decoding.exif_orientation = fields.get("exif", recipe.decoding.exif_orientation);
  if (fields.has("divisor") || fields.has("mean") || fields.has("std")) recipe.guessed = false;
}

void report_ignored_keys(const Json& json, const Preprocessing& recipe, const RecipeWarning& warn) {
  for (const auto& field : json.items()) {
    const std::string& key = field.key();
    if (std::ranges::find(kKeys, key) == kKeys.end()) {
      std::string known;
      for (const std::string_view name : kKeys) known += fmt::format(" {}", name);
      warn(fmt::format("the key '{}' is unknown and has no effect; a recipe's keys are{}", key,
                       known));
    } else if (key.ends_with("multiple") && recipe.crop != kNoCrop) {
      warn(fmt::format("the key '{}' has no effect unless 'crop' is 'none'", key));
    }
  }
}

/// The double that prints as a float's shortest spelling: 0.485, and not 0.48500001430511475.
Json shortest(float value) { return Json::parse(fmt::format("{}", value)); }

Json shortest(const std::array<float, 3>& values) {
  return {shortest(values[0]), shortest(values[1]), shortest(values[2])};
}

}  // namespace
}  // namespace octet::vision

namespace octet {

std::string to_json(const Preprocessing& recipe) {
  using namespace vision;
  check_recipe(recipe);
  Json json;
  json["version"] = kVersion;
  json["resize"] = {recipe.resize.height, recipe.resize.width};
  json["resize_mode"] = name_of(recipe.resize_mode, kResizeModes);
  json["filter"] = name_of(recipe.filter, kFilters);
  json["crop"] = {recipe.crop.height, recipe.crop.width};
  if (recipe.crop == kNoCrop) {
    json["crop"] = "none";
    json["multiple"] = recipe.multiple;
    json["pad_multiple"] = recipe.pad_multiple;
  }
  json["crop_rounding"] = name_of(recipe.crop_rounding, kRoundings);
  json["fill"] = recipe.fill;
  json["channels"] = name_of(recipe.channels, kChannels);
  json["divisor"] = shortest(recipe.divisor);
  json["mean"] = shortest(recipe.mean);
  json["std"] = shortest(recipe.std);
  json["layout"] = name_of(recipe.layout, kLayouts);
  json["exif"] = recipe.decoding.exif_orientation;
  return json.dump();
}

Preprocessing parse_preprocessing(std::string_view text, const Preprocessing& base,
                                  const RecipeWarning& warn) {
  const Json json = parse_json(text);
  const Fields fields(json);
  std::optional<Preprocessing> recipe = vision::read_hub_recipe(fields, base);
  if (!recipe) {
    if (!fields.has("version")) {
      fail(ErrorCode::InvalidArgument,
           "expected an octet recipe (with 'version'), a Hugging Face preprocessor_config.json or "
           "timm's config.json");
    }
    vision::read_own(fields, recipe.emplace(base));
    if (warn) vision::report_ignored_keys(json, *recipe, warn);
  }
  vision::check_recipe(*recipe);
  return *recipe;
}

Preprocessing load_preprocessing(const std::filesystem::path& path, const Preprocessing& base,
                                 const RecipeWarning& warn) {
  return vision::parse_text_file(path, [&](std::string_view text) {
    return parse_preprocessing(text, base, vision::warning_within(path.string(), warn));
  });
}

}  // namespace octet
