#pragma once

// From image files and frames to a model's input, and from its output to class names.
//
//     octet::Session session("resnet18.onnx");
//     octet::Tensor input = octet::preprocess("cat.jpg", octet::preprocessing_for(session));
//     auto outputs = session.run({{session.inputs()[0].name, input}});
//     int64_t best = octet::top_classes(outputs[0], 1)[0].index;

#include <octet/error.h>
#include <octet/export.h>
#include <octet/samples.h>
#include <octet/session.h>
#include <octet/tensor.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace octet {

struct ImageOptions {
  /// Turns the picture upright, as the orientation in its EXIF or XMP data says.
  bool exif_orientation = true;
  /// A larger image is refused before it is decoded.
  int64_t max_pixels = int64_t{1} << 28;
};

/// Decodes a JPEG, PNG, WebP or BMP file, whatever its name, to uint8 RGB of shape height x width
/// x 3. Alpha is dropped, and 16-bit samples keep their high byte.
OCTET_API Tensor load_image(const std::filesystem::path& path, const ImageOptions& options = {});

/// As `load_image`, from memory.
OCTET_API Tensor decode_image(std::span<const std::byte> bytes, const ImageOptions& options = {});

struct ImageSize {
  int height = 0;
  int width = 0;
  bool operator==(const ImageSize&) const = default;
};

enum class ResizeMode {
  Cover,    ///< Keeps the aspect ratio; the short side reaches the size.
  Fit,      ///< Keeps the aspect ratio; the long side reaches the size.
  Stretch,  ///< Both sides reach the size.
  /// Keeps the aspect ratio, as DETR does; the short side reaches the smaller of the size's two
  /// numbers, unless the long side would then pass the larger.
  Bounded,
  None,  ///< The image keeps its own size.
};
/// The first four are Pillow's. `OpenCv` is OpenCV's INTER_LINEAR, which does not antialias.
enum class ResizeFilter { Nearest, Bilinear, Bicubic, Lanczos, OpenCv };
/// Where a centre crop starts when its margin is odd.
enum class CropRounding {
  Even,   ///< As in torchvision and timm.
  Floor,  ///< As in Hugging Face's image processors.
};
enum class ImageChannels { Rgb, Bgr, Gray };
enum class ImageLayout { Nchw, Nhwc };

/// As a recipe's crop, keeps the whole resized image, so that the input's size follows the image's.
inline constexpr ImageSize kNoCrop = {0, 0};

/// How an image becomes an input: resize, centre crop, then (pixel / divisor - mean) / std.
/// The defaults are torchvision's for ImageNet, and the result is torchvision's on a Pillow image.
struct Preprocessing {
  ImageSize resize = {256, 256};
  ResizeMode resize_mode = ResizeMode::Cover;
  ResizeFilter filter = ResizeFilter::Bilinear;
  ImageSize crop = {224, 224};
  CropRounding crop_rounding = CropRounding::Even;
  /// The RGB colour of any part of the crop that lies outside the resized image.
  std::array<uint8_t, 3> fill = {0, 0, 0};
  ImageChannels channels = ImageChannels::Rgb;
  float divisor = 255;
  /// In the order of `channels`. Gray uses the first of each.
  std::array<float, 3> mean = {0.485f, 0.456f, 0.406f};
  std::array<float, 3> std = {0.229f, 0.224f, 0.225f};
  ImageLayout layout = ImageLayout::Nchw;
  ImageOptions decoding = {};

  // The next four describe the model's input, and are left out of a stored recipe.

  /// Float32, Float16 or Float64; or UInt8, which gives the pixels without normalising them.
  DataType type = DataType::Float32;
  /// Copies of the image, for a model whose batch size is fixed.
  int batch = 1;
  /// False for an input of three dimensions.
  bool batch_axis = true;
  /// The sides that the model fixes; 0 where it takes any.
  ImageSize input_size = {};

  /// With `kNoCrop`, each resized side is rounded to the nearest multiple of this.
  int multiple = 1;
  /// With `kNoCrop`, the image is then centred in `fill` up to the next multiple of this.
  int pad_multiple = 1;

  /// Nobody has stated the divisor, mean or std, so they are ImageNet's. It is not stored.
  bool guessed = false;
};

/// The input for one uint8 image of shape height x width x 3.
OCTET_API Tensor preprocess(const Tensor& image, const Preprocessing& recipe = {});

/// The input for one image file.
OCTET_API Tensor preprocess(const std::filesystem::path& image, const Preprocessing& recipe = {});

/// Bytes in memory order. Alpha is ignored. NV12 is a plane of luma and a half-size plane of U, V
/// pairs, in video range, with BT.601's colours as in OpenCV or with BT.709's as in HD video.
enum class PixelFormat { Rgb, Bgr, Rgba, Bgra, Gray, Nv12, Nv12Bt709 };

/// An image in the caller's memory, which is read in place.
struct Frame {
  const void* data = nullptr;  ///< The top row.
  ImageSize size = {};
  PixelFormat format = PixelFormat::Rgb;
  /// Bytes from one row to the next, negative if they lie bottom up; 0 if they are packed.
  std::ptrdiff_t stride = 0;
  /// NV12's second plane; null if it follows the first.
  const void* chroma = nullptr;
  /// 0 if it is `stride`.
  std::ptrdiff_t chroma_stride = 0;
};

/// Where an image lies in the input. A point (x, y) of the input, in pixels, is the image's
/// ((x - offset_x) / scale_x, (y - offset_y) / scale_y).
struct Placement {
  double scale_x = 1;
  double scale_y = 1;
  double offset_x = 0;
  double offset_y = 0;
};

struct PreparedFrames {
  Tensor input;
  std::vector<Placement> placements;  ///< One for each frame.
};

/// One input that holds the frames as a batch. The last is repeated to fill a fixed batch.
/// If `into` is given, it must have the input's type and shape, and becomes the input.
OCTET_API PreparedFrames preprocess_frames(const std::vector<Frame>& frames,
                                           const Preprocessing& recipe, Tensor into = {});

/// Told of something in a recipe that is ignored, such as an unknown key.
using RecipeWarning = std::function<void(const std::string& message)>;

/// The key in a model's metadata under which `to_json` of its recipe is stored.
inline constexpr const char* kPreprocessingKey = "octet.preprocessing";

/// The recipe stored in the model; without one, the default fitted to the size, layout and
/// channels of the model's input. Throws unless the model has one input, which can be an image,
/// and at most a `pixel_mask` besides.
OCTET_API Preprocessing preprocessing_for(const Session& session,
                                          const RecipeWarning& warn = nullptr);

/// The crop for a recipe whose resize has been changed with no word about the crop. A stretch or a
/// fit is kept whole, and a bounded or absent resize uncropped, as far as the model's input allows.
OCTET_API ImageSize crop_after_resize(const Preprocessing& recipe);

/// Reasons to think that a recipe is not the one that the model was trained with, to show the user.
OCTET_API std::vector<std::string> preprocessing_doubts(const Session& session,
                                                        const Preprocessing& recipe);

/// A preprocessed image under its input's name, followed by ones for DETR's `pixel_mask` if that
/// is among the inputs.
OCTET_API Feeds image_feeds(const std::vector<TensorSpec>& inputs, const Tensor& image);

/// The recipe as versioned JSON.
OCTET_API std::string to_json(const Preprocessing& recipe);

/// Reads what `to_json` wrote, a Hugging Face image processor's file or timm's `config.json`.
/// Whatever the text does not settle comes from `base`.
OCTET_API Preprocessing parse_preprocessing(std::string_view json, const Preprocessing& base = {},
                                            const RecipeWarning& warn = nullptr);

/// As `parse_preprocessing`, from a file.
OCTET_API Preprocessing load_preprocessing(const std::filesystem::path& path,
                                           const Preprocessing& base = {},
                                           const RecipeWarning& warn = nullptr);

struct Label {
  std::string name;  ///< Such as "tench, Tinca tinca".
  std::string wnid;  ///< Such as "n01440764", or empty.
};

/// Reads class names: UTF-8 text with one a line, after an optional index or WordNet id; or JSON
/// with a list, an object keyed by index, or a Hugging Face or timm `config.json`. Indices decide
/// the order. The file may be a pipe.
OCTET_API std::vector<Label> load_labels(const std::filesystem::path& path);

struct Prediction {
  int64_t index = 0;
  float probability = 0;
};

/// The `count` likeliest classes for the first item in a classifier's output, best first.
/// Applies softmax, unless the scores are probabilities already.
OCTET_API std::vector<Prediction> top_classes(const Tensor& scores, size_t count);

/// The image files under a folder, at any depth, sorted. Hidden and other files are passed over.
OCTET_API std::vector<std::filesystem::path> find_images(const std::filesystem::path& folder);

struct LabelledImage {
  std::filesystem::path path;
  int64_t index = 0;  ///< Of its class among the labels.
};

/// The images in a folder that has one subfolder for each of some classes, named by WordNet id or
/// class name. Throws if a subfolder with images matches no label, or several.
OCTET_API std::vector<LabelledImage> find_labelled_images(const std::filesystem::path& folder,
                                                          const std::vector<Label>& labels);

/// Told about an image that cannot be read, each time that it is tried. The error names the file.
using UnreadableImage = std::function<void(const std::filesystem::path& file, const Error& error)>;

/// Image files as samples for the named input. An unreadable image throws, unless there is an
/// `on_unreadable` to tell; then it is passed over.
OCTET_API Samples image_samples(std::vector<std::filesystem::path> images, std::string input,
                                const Preprocessing& recipe,
                                UnreadableImage on_unreadable = nullptr);

/// The same for a model's inputs, as `image_feeds` fills them.
OCTET_API Samples image_samples(std::vector<std::filesystem::path> images,
                                const std::vector<TensorSpec>& inputs, const Preprocessing& recipe,
                                UnreadableImage on_unreadable = nullptr);

/// The `.npy` files under a folder as samples; none if it has no such file. With one input, each
/// file is a sample. With several, each subfolder is one, and holds "<input>.npy" for every input.
/// A `.npz` file is a sample too, with an array under each input's name.
OCTET_API Samples npy_samples(const std::filesystem::path& folder,
                              const std::vector<TensorSpec>& inputs);

}  // namespace octet
