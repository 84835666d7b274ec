// Recipes as JSON: octet's own form, and the configurations that model hubs publish.

#include <octet/vision.h>

#include <algorithm>
#include <cmath>

#include "runtime/formats/json_fields.h"
#include "vision/parse_file.h"
#include "vision/recipe.h"

namespace octet {
namespace {

constexpr int kVersion = 1;

const Choices<ResizeMode> kResizeModes = {
    {"cover", ResizeMode::Cover}, {"fit", ResizeMode::Fit}, {"stretch", ResizeMode::Stretch}};
const Choices<ResizeMode> kTimmCropModes = {
    {"center", ResizeMode::Cover}, {"border", ResizeMode::Fit}, {"squash", ResizeMode::Stretch}};
const Choices<ResizeFilter> kFilters = {{"nearest", ResizeFilter::Nearest},
                                        {"bilinear", ResizeFilter::Bilinear},
                                        {"bicubic", ResizeFilter::Bicubic},
                                        {"lanczos", ResizeFilter::Lanczos}};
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

/// The bound keeps every later conversion to int defined.
double small_number(const char* key, const Json& value) {
  const auto number = Fields::convert<double>(key, value);
  if (std::abs(number) > 1e6) Fields::refuse(key, "below a million");
  return number;
}

double read_number(const Fields& fields, const char* key, double otherwise) {
  return fields.has(key) ? small_number(key, *fields.find(key)) : otherwise;
}

/// A list of `N` numbers, or one number that stands for them all.
template <typename T, size_t N>
void read_numbers(const Fields& fields, const char* key, std::array<T, N>& target) {
  const Json* field = fields.find(key);
  if (field == nullptr) return;
  if (field->size() != 1 && field->size() != N) {
    Fields::refuse(key, fmt::format("1 or {} numbers", N));
  }
  for (size_t i = 0; i < N; ++i) {
    const double value =
        small_number(key, field->is_array() ? (*field)[i % field->size()] : *field);
    if (std::is_integral_v<T> && value != std::floor(value)) Fields::refuse(key, "whole numbers");
    if (std::is_same_v<T, uint8_t> && (value < 0 || value > 255)) {
      Fields::refuse(key, "from 0 to 255");
    }
    target[i] = static_cast<T>(value);
  }
}

void read_size(const Fields& fields, const char* key, ImageSize& target) {
  std::array sides = {target.height, target.width};
  read_numbers(fields, key, sides);
  target = {sides[0], sides[1]};
}

void read_own(const Fields& fields, Preprocessing& recipe) {
  if (const double version = read_number(fields, "version", 0); version != kVersion) {
    fail(ErrorCode::Unsupported, "the recipe has version {}, but this octet reads version {}",
         version, kVersion);
  }
  read_size(fields, "resize", recipe.resize);
  fields.read("resize_mode", recipe.resize_mode, kResizeModes);
  fields.read("filter", recipe.filter, kFilters);
  read_size(fields, "crop", recipe.crop);
  fields.read("crop_rounding", recipe.crop_rounding, kRoundings);
  read_numbers(fields, "fill", recipe.fill);
  fields.read("channels", recipe.channels, kChannels);
  recipe.divisor = static_cast<float>(read_number(fields, "divisor", recipe.divisor));
  read_numbers(fields, "mean", recipe.mean);
  read_numbers(fields, "std", recipe.std);
  fields.read("layout", recipe.layout, kLayouts);
  recipe.decoding.exif_orientation = fields.get("exif", recipe.decoding.exif_orientation);
}

/// The size to resize to, so that the crop keeps the share of it that "crop_pct" gives.
ImageSize size_before_crop(ImageSize crop, const Fields& fields) {
  const double share = read_number(fields, "crop_pct", 0.875);
  if (share < 0.01) Fields::refuse("crop_pct", "at least 0.01");
  return {static_cast<int>(crop.height / share), static_cast<int>(crop.width / share)};
}

void read_timm(const Fields& fields, Preprocessing& recipe) {
  std::array size = {3, 224, 224};
  read_numbers(fields, "input_size", size);
  if (size[0] != 1 && size[0] != 3) Fields::refuse("input_size", "of 1 or 3 channels");
  recipe.channels = size[0] == 1 ? ImageChannels::Gray : ImageChannels::Rgb;
  recipe.crop = {size[1], size[2]};
  recipe.resize = size_before_crop(recipe.crop, fields);
  fields.read("crop_mode", recipe.resize_mode, kTimmCropModes);
  fields.read("interpolation", recipe.filter, kFilters);
  read_numbers(fields, "mean", recipe.mean);
  read_numbers(fields, "std", recipe.std);
  if (recipe.resize_mode != ResizeMode::Fit) return;
  for (size_t i = 0; i < 3; ++i) {
    recipe.fill[i] = static_cast<uint8_t>(std::lrint(255 * std::clamp(recipe.mean[i], 0.f, 1.f)));
  }
}

/// What one of Hugging Face's image processor classes does where its configuration is silent.
struct Processor {
  std::string_view family;
  ResizeMode mode;  ///< How a size given as one number is meant.
  int size;
  int crop;  ///< 0 if it does not crop.
  ResizeFilter filter;
  std::array<float, 3> mean = {0.5f, 0.5f, 0.5f};
  std::array<float, 3> std = {0.5f, 0.5f, 0.5f};
};

constexpr std::array kClipMean = {0.48145466f, 0.4578275f, 0.40821073f};
constexpr std::array kClipStd = {0.26862954f, 0.26130258f, 0.27577711f};

constexpr Processor kProcessors[] = {
    {"Beit", ResizeMode::Stretch, 256, 224, ResizeFilter::Bicubic},
    {"Bit", ResizeMode::Cover, 224, 224, ResizeFilter::Bicubic, kClipMean, kClipStd},
    {"CLIP", ResizeMode::Cover, 224, 224, ResizeFilter::Bicubic, kClipMean, kClipStd},
    {"ConvNext", ResizeMode::Cover, 384, 0, ResizeFilter::Bilinear},
    {"DeiT", ResizeMode::Stretch, 256, 224, ResizeFilter::Bicubic},
    {"MobileNetV1", ResizeMode::Cover, 256, 224, ResizeFilter::Bilinear},
    {"MobileNetV2", ResizeMode::Cover, 256, 224, ResizeFilter::Bilinear},
    {"MobileViT", ResizeMode::Cover, 224, 256, ResizeFilter::Bilinear},
    {"Siglip", ResizeMode::Stretch, 224, 0, ResizeFilter::Bicubic},
    {"ViT", ResizeMode::Stretch, 224, 0, ResizeFilter::Bilinear},
};

/// Other classes are refused: several give the same fields another meaning.
const Processor& find_processor(const std::string& name) {
  for (const Processor& processor : kProcessors) {
    for (const char* suffix : {"ImageProcessor", "ImageProcessorFast", "FeatureExtractor"}) {
      if (name == std::string(processor.family) + suffix) return processor;
    }
  }
  fail(ErrorCode::Unsupported, "octet does not know the steps of the image processor '{}'", name);
}

/// Reads a number, {shortest_edge} or {height, width}, and returns how it is meant.
ResizeMode read_hub_size(const Fields& fields, const char* key, ImageSize& size, ResizeMode usual) {
  const Json* field = fields.find(key);
  if (field == nullptr || !field->is_object()) {
    read_size(fields, key, size);
    return field != nullptr && field->is_array() ? ResizeMode::Stretch : usual;
  }
  const Fields sides(*field);
  if (sides.has("shortest_edge")) {
    read_size(sides, "shortest_edge", size);
    return ResizeMode::Cover;
  }
  size = {static_cast<int>(read_number(sides, "height", 0)),
          static_cast<int>(read_number(sides, "width", 0))};
  return ResizeMode::Stretch;
}

void read_hub_geometry(const Fields& fields, const Processor& processor, Preprocessing& recipe) {
  recipe.resize = {processor.size, processor.size};
  recipe.resize_mode = read_hub_size(fields, "size", recipe.resize, processor.mode);
  recipe.crop = recipe.resize;
  recipe.crop_rounding = CropRounding::Floor;
  if (!fields.get("do_resize", true)) Fields::refuse("do_resize", "true");
  if (processor.family == "ConvNext") {
    if (recipe.crop.height < 384) {
      recipe.resize = size_before_crop(recipe.crop, fields);
    } else {
      recipe.resize_mode = ResizeMode::Stretch;
    }
  } else if (processor.crop != 0 && fields.get("do_center_crop", true)) {
    recipe.crop = {processor.crop, processor.crop};
    read_hub_size(fields, "crop_size", recipe.crop, ResizeMode::Stretch);
  } else if (recipe.resize_mode == ResizeMode::Cover) {
    Fields::refuse("do_center_crop", "true, so that every input has the same size");
  }
}

void read_hub(const Fields& fields, const Processor& processor, Preprocessing& recipe) {
  read_hub_geometry(fields, processor, recipe);

  recipe.filter = processor.filter;
  if (fields.has("resample")) {
    constexpr std::array kPillowFilters = {ResizeFilter::Nearest, ResizeFilter::Lanczos,
                                           ResizeFilter::Bilinear, ResizeFilter::Bicubic};
    const double code = read_number(fields, "resample", 0);
    if (code < 0 || code > 3) Fields::refuse("resample", "from 0 to 3");
    recipe.filter = kPillowFilters[static_cast<size_t>(code)];
  }

  const double factor = read_number(fields, "rescale_factor", 1.0 / 255);
  if (factor < 1e-6) Fields::refuse("rescale_factor", "positive");
  recipe.divisor = fields.get("do_rescale", true) ? static_cast<float>(1 / factor) : 1;

  const bool is_mobilevit = processor.family == "MobileViT";
  if (is_mobilevit && fields.get("do_flip_channel_order", true)) {
    recipe.channels = ImageChannels::Bgr;
  }
  const bool normalises = !is_mobilevit && fields.get("do_normalize", true);
  recipe.mean = normalises ? processor.mean : std::array{0.f, 0.f, 0.f};
  recipe.std = normalises ? processor.std : std::array{1.f, 1.f, 1.f};
  if (normalises) {
    read_numbers(fields, "image_mean", recipe.mean);
    read_numbers(fields, "image_std", recipe.std);
  }
}

/// The usual recipe, keeping only what describes the model or the caller's choices.
Preprocessing without_steps(const Preprocessing& base) {
  return {.channels = base.channels == ImageChannels::Gray ? base.channels : ImageChannels::Rgb,
          .layout = base.layout,
          .decoding = base.decoding,
          .type = base.type,
          .batch = base.batch};
}

/// The double that prints as a float's shortest spelling: 0.485, and not 0.48500001430511475.
Json shortest(float value) { return Json::parse(fmt::format("{}", value)); }

Json shortest(const std::array<float, 3>& values) {
  return {shortest(values[0]), shortest(values[1]), shortest(values[2])};
}

}  // namespace

std::string to_json(const Preprocessing& recipe) {
  vision::check_recipe(recipe);
  Json json;
  json["version"] = kVersion;
  json["resize"] = {recipe.resize.height, recipe.resize.width};
  json["resize_mode"] = name_of(recipe.resize_mode, kResizeModes);
  json["filter"] = name_of(recipe.filter, kFilters);
  json["crop"] = {recipe.crop.height, recipe.crop.width};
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

Preprocessing parse_preprocessing(std::string_view text, const Preprocessing& base) {
  const Json json = parse_json(text);
  const Fields fields(json);
  const std::string processor = fields.get<std::string>(
      "image_processor_type", fields.get<std::string>("feature_extractor_type", ""));
  Preprocessing recipe = without_steps(base);
  if (!processor.empty()) {
    read_hub(fields, find_processor(processor), recipe);
  } else if (const Json* config = fields.find("pretrained_cfg"); config && config->is_object()) {
    read_timm(Fields(*config), recipe);
  } else if (fields.has("input_size")) {
    read_timm(fields, recipe);
  } else if (fields.has("version")) {
    recipe = base;
    read_own(fields, recipe);
  } else {
    fail(ErrorCode::InvalidArgument,
         "expected an octet recipe (with 'version'), a Hugging Face preprocessor_config.json or "
         "timm's config.json");
  }
  vision::check_recipe(recipe);
  return recipe;
}

Preprocessing load_preprocessing(const std::filesystem::path& path, const Preprocessing& base) {
  return vision::parse_file(path, vision::kMaxTextBytes,
                            [&](std::string_view text) { return parse_preprocessing(text, base); });
}

}  // namespace octet
