// The preprocessing that model hubs publish: timm's, and Hugging Face's as in transformers 5.

#include <algorithm>

#include "vision/recipe_fields.h"

namespace octet::vision {
namespace {

const Choices<ResizeMode> kTimmCropModes = {
    {"center", ResizeMode::Cover}, {"border", ResizeMode::Fit}, {"squash", ResizeMode::Stretch}};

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

/// Whether a class obeys `do_center_crop`, and what it does without that field.
enum class Crops { Never, IfAsked, ByDefault };

struct Statistics {
  std::array<float, 3> mean;
  std::array<float, 3> std;
};

constexpr Statistics kHalves = {{0.5f, 0.5f, 0.5f}, {0.5f, 0.5f, 0.5f}};
constexpr Statistics kImageNet = {Preprocessing().mean, Preprocessing().std};
constexpr Statistics kClip = {{0.48145466f, 0.4578275f, 0.40821073f},
                              {0.26862954f, 0.26130258f, 0.27577711f}};

/// What one of Hugging Face's image processor classes does where its configuration is silent.
struct Processor {
  std::string_view family;
  ResizeMode mode;  ///< That of its own size, and of one given as a number.
  int size;
  Crops crops;
  int crop;  ///< 0 if it has none of its own.
  ResizeFilter filter;
  Statistics statistics = kHalves;
  bool normalises = true;
};

constexpr int kDetrLongSide = 1333;
constexpr ResizeFilter kLinear = ResizeFilter::Bilinear;
constexpr ResizeFilter kCubic = ResizeFilter::Bicubic;

constexpr Processor kProcessors[] = {
    {"Beit", ResizeMode::Stretch, 224, Crops::IfAsked, 224, kCubic},
    {"Bit", ResizeMode::Cover, 224, Crops::ByDefault, 224, kCubic, kClip},
    {"Blip", ResizeMode::Stretch, 384, Crops::IfAsked, 0, kCubic, kClip},
    {"CLIP", ResizeMode::Cover, 224, Crops::ByDefault, 224, kCubic, kClip},
    {"ConditionalDetr", ResizeMode::Bounded, 800, Crops::Never, 0, kLinear, kImageNet},
    {"ConvNext", ResizeMode::Cover, 384, Crops::IfAsked, 0, kCubic},
    {"DeformableDetr", ResizeMode::Bounded, 800, Crops::Never, 0, kLinear, kImageNet},
    {"DeiT", ResizeMode::Stretch, 256, Crops::ByDefault, 224, kCubic},
    {"Detr", ResizeMode::Bounded, 800, Crops::Never, 0, kLinear, kImageNet},
    {"MobileNetV1", ResizeMode::Cover, 256, Crops::ByDefault, 224, kLinear},
    {"MobileNetV2", ResizeMode::Cover, 256, Crops::ByDefault, 224, kLinear},
    {"MobileViT", ResizeMode::Cover, 224, Crops::ByDefault, 256, kCubic},
    {"RTDetr", ResizeMode::Stretch, 640, Crops::Never, 0, kLinear, kImageNet, false},
    {"Segformer", ResizeMode::Stretch, 512, Crops::Never, 0, kLinear, kImageNet},
    {"Siglip", ResizeMode::Stretch, 224, Crops::IfAsked, 0, kCubic},
    {"ViT", ResizeMode::Stretch, 224, Crops::IfAsked, 0, kLinear},
};

/// Other classes are refused: several give the same fields another meaning.
const Processor& find_processor(const std::string& name) {
  for (const Processor& processor : kProcessors) {
    for (const char* suffix :
         {"ImageProcessor", "ImageProcessorFast", "ImageProcessorPil", "FeatureExtractor"}) {
      if (name == std::string(processor.family) + suffix) return processor;
    }
  }
  fail(ErrorCode::Unsupported, "octet does not know the steps of the image processor '{}'", name);
}

/// Reads a number, a pair or an object of sides, and returns how it is meant.
ResizeMode read_hub_size(const Fields& fields, const char* key, ImageSize& size, ResizeMode usual) {
  const Json* field = fields.find(key);
  if (field == nullptr || !field->is_object()) {
    read_size(fields, key, size);
    if (field != nullptr && field->is_array()) return ResizeMode::Stretch;
    if (usual == ResizeMode::Bounded) {
      size.width = static_cast<int>(read_number(fields, "max_size", kDetrLongSide));
    }
    return usual;
  }
  const Fields sides(*field);
  const auto side = [&](const char* name) { return static_cast<int>(read_number(sides, name, 0)); };
  if (sides.has("shortest_edge")) {
    const bool is_bounded = sides.has("longest_edge");
    size = {side("shortest_edge"), side(is_bounded ? "longest_edge" : "shortest_edge")};
    size.height = std::min(size.height, size.width);
    return is_bounded ? ResizeMode::Bounded : ResizeMode::Cover;
  }
  if (!sides.has("height") || !sides.has("width")) {
    Fields::refuse(key, "a number, or hold 'height' and 'width', or hold 'shortest_edge'");
  }
  size = {side("height"), side("width")};
  return ResizeMode::Stretch;
}

void read_hub_geometry(const Fields& fields, const Processor& processor, Preprocessing& recipe) {
  recipe.resize = {processor.size, processor.size};
  recipe.resize_mode = read_hub_size(fields, "size", recipe.resize, processor.mode);
  if (!fields.get("do_resize", true)) recipe.resize_mode = ResizeMode::None;
  recipe.crop = recipe.resize_mode == ResizeMode::Stretch ? recipe.resize : kNoCrop;
  recipe.crop_rounding = CropRounding::Floor;
  if (processor.family == "ConvNext" && recipe.resize_mode != ResizeMode::None) {
    recipe.crop = {recipe.resize.height, recipe.resize.height};
    const bool is_small = recipe.crop.height < 384;
    recipe.resize = is_small ? size_before_crop(recipe.crop, fields) : recipe.crop;
    recipe.resize_mode = is_small ? ResizeMode::Cover : ResizeMode::Stretch;
  }

  if (processor.crops != Crops::Never &&
      fields.get("do_center_crop", processor.crops == Crops::ByDefault)) {
    if (processor.crop == 0 && !fields.has("crop_size")) Fields::refuse("crop_size", "given");
    ImageSize crop = {processor.crop, processor.crop};
    read_hub_size(fields, "crop_size", crop, ResizeMode::Stretch);
    if (processor.family == "ConvNext" && crop != recipe.crop) {
      Fields::refuse("crop_size", "the same as 'size', since octet crops only once");
    }
    recipe.crop = crop;
  }
  // Without a size, padding only evens out a batch.
  if (fields.has("pad_size") && fields.get("do_pad", true)) {
    Fields::refuse("pad_size", "null, since octet does not pad towards a corner");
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
  const bool normalises = !is_mobilevit && fields.get("do_normalize", processor.normalises);
  recipe.mean = normalises ? processor.statistics.mean : std::array{0.f, 0.f, 0.f};
  recipe.std = normalises ? processor.statistics.std : std::array{1.f, 1.f, 1.f};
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
          .batch = base.batch,
          .batch_axis = base.batch_axis,
          .input_size = base.input_size};
}

/// The object under a key, or else the whole.
Fields inner_or_whole(const Fields& fields, const char* key) {
  const Json* inner = fields.find(key);
  return inner != nullptr && inner->is_object() ? Fields(*inner) : fields;
}

}  // namespace

std::optional<Preprocessing> read_hub_recipe(const Fields& fields, const Preprocessing& base) {
  Preprocessing recipe = without_steps(base);
  const Fields settings = inner_or_whole(fields, "image_processor");
  const std::string processor = settings.get<std::string>(
      "image_processor_type", settings.get<std::string>("feature_extractor_type", ""));
  if (!processor.empty()) {
    read_hub(settings, find_processor(processor), recipe);
  } else if (const Json* timm = fields.find("pretrained_cfg");
             (timm != nullptr && timm->is_object()) || fields.has("input_size")) {
    read_timm(inner_or_whole(fields, "pretrained_cfg"), recipe);
  } else {
    return std::nullopt;
  }
  return recipe;
}

}  // namespace octet::vision
