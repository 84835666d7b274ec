#include <octet/vision.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "runtime/aligned.h"
#include "runtime/fail.h"
#include "runtime/memory_budget.h"
#include "vision/frame.h"
#include "vision/geometry.h"
#include "vision/input_writer.h"
#include "vision/recipe.h"
#include "vision/resize.h"

namespace octet {
namespace {

Shape input_shape(int64_t frames, const vision::Geometry& geometry, const Preprocessing& recipe) {
  if (frames > recipe.batch && (recipe.batch > 1 || !recipe.batch_axis)) {
    fail(ErrorCode::InvalidArgument, "there are {} frames, but the model takes {} at a time",
         frames, recipe.batch);
  }
  const int64_t channels = recipe.channels == ImageChannels::Gray ? 1 : 3;
  const int64_t height = geometry.rows.crop;
  const int64_t width = geometry.columns.crop;
  const Shape one = recipe.layout == ImageLayout::Nchw ? Shape{channels, height, width}
                                                       : Shape{height, width, channels};
  if (!recipe.batch_axis) return one;
  return {std::max<int64_t>(frames, recipe.batch), one[0], one[1], one[2]};
}

/// Not a new `Tensor`, whose zeros would take as long to write as the image.
Tensor unwritten_tensor(DataType type, const Shape& shape) {
  const size_t bytes = shape.elements() * element_size(type);
  size_t room = bytes + kAlignment;
  const auto block = std::make_shared<Charged<std::unique_ptr<char[]>>>(room, new char[room]);
  void* data = block->storage.get();
  return Tensor::view(type, shape, std::align(kAlignment, bytes, data, room), block);
}

Placement placement_of(const vision::Geometry& geometry) {
  const auto scale = [](const vision::AxisGeometry& axis) {
    return static_cast<double>(axis.resized) / static_cast<double>(axis.source);
  };
  return {.scale_x = scale(geometry.columns),
          .scale_y = scale(geometry.rows),
          .offset_x = static_cast<double>(-geometry.columns.offset),
          .offset_y = static_cast<double>(-geometry.rows.offset)};
}

void write_image(const Frame& frame, const vision::Geometry& geometry, const Preprocessing& recipe,
                 std::byte* input) {
  const auto writer = vision::make_input_writer(recipe, geometry, input);
  vision::resize(frame, geometry, recipe.filter, vision::best_row_kernels(),
                 [&](int64_t y, const uint8_t* pixels) { writer->write_row(y, pixels); });
}

}  // namespace

PreparedFrames preprocess_frames(const std::vector<Frame>& frames, const Preprocessing& recipe,
                                 Tensor into) {
  vision::check_recipe(recipe);
  if (frames.empty()) fail(ErrorCode::InvalidArgument, "there are no frames");
  std::vector<Frame> complete;
  std::vector<vision::Geometry> geometries;
  PreparedFrames prepared;
  Shape shape;
  for (const Frame& frame : frames) {
    complete.push_back(vision::completed(frame));
    geometries.push_back(vision::geometry_of(frame.size, recipe));
    prepared.placements.push_back(placement_of(geometries.back()));
    const Shape own = input_shape(std::ssize(frames), geometries.back(), recipe);
    if (geometries.size() > 1 && own != shape) {
      fail(ErrorCode::InvalidArgument,
           "the frames need inputs of {} and of {}; to share a batch they need a crop",
           to_string(shape), to_string(own));
    }
    shape = own;
  }
  if (into.defined() && (into.type() != recipe.type || into.shape() != shape)) {
    fail(ErrorCode::InvalidArgument, "the input is {} {}, but the tensor for it is {} {}",
         to_string(recipe.type), to_string(shape), to_string(into.type()), to_string(into.shape()));
  }

  prepared.input = into.defined() ? std::move(into) : unwritten_tensor(recipe.type, shape);
  const size_t images = recipe.batch_axis ? shape[0] : 1;
  const size_t bytes = prepared.input.size_bytes() / images;
  auto* image = static_cast<std::byte*>(prepared.input.data());
  for (size_t i = 0; i < images; ++i, image += bytes) {
    if (i < frames.size()) {
      write_image(complete[i], geometries[i], recipe, image);
    } else {
      std::memcpy(image, image - bytes, bytes);
    }
  }
  return prepared;
}

Tensor preprocess(const Tensor& image, const Preprocessing& recipe) {
  const Shape& shape = image.shape();
  if (image.type() != DataType::UInt8 || shape.size() != 3 || shape[2] != 3 || image.size() == 0 ||
      std::max(shape[0], shape[1]) > INT_MAX) {
    fail(ErrorCode::InvalidArgument,
         "expected a uint8 image of shape height x width x 3, but got {} of shape {}",
         to_string(image.type()), to_string(shape));
  }
  const Frame frame = {image.data(), {static_cast<int>(shape[0]), static_cast<int>(shape[1])}};
  return preprocess_frames({frame}, recipe).input;
}

Tensor preprocess(const std::filesystem::path& image, const Preprocessing& recipe) {
  vision::check_recipe(recipe);
  const Tensor pixels = load_image(image, recipe.decoding);
  try {
    return preprocess(pixels, recipe);
  } catch (const Error& error) {
    fail_within(image.string(), error);
  }
}

}  // namespace octet
