// Recipes, images, frames and labels.

#include <nanobind/ndarray.h>

#include "bindings.h"

namespace octet::python {
namespace {

using Recipe = Preprocessing;
/// Rows x columns x bytes, in which only the rows may lie apart.
using Pixels = nb::ndarray<const uint8_t, nb::ndim<3>, nb::device::cpu>;

/// Needs the GIL.
void warn(const std::string& message) { nb::module_::import_("warnings").attr("warn")(message); }

Frame to_frame(const Pixels& pixels, PixelFormat format) {
  const bool is_nv12 = format == PixelFormat::Nv12 || format == PixelFormat::Nv12Bt709;
  const size_t height = is_nv12 ? pixels.shape(0) / 3 * 2 : pixels.shape(0);
  if (!std::in_range<int>(height) || !std::in_range<int>(pixels.shape(1))) {
    throw Error(ErrorCode::LimitExceeded, "the frame is too large");
  }
  return {.data = pixels.data(),
          .size = {static_cast<int>(height), static_cast<int>(pixels.shape(1))},
          .format = format,
          .stride = pixels.shape(0) > 1 ? pixels.stride(0) : 0};
}

nb::tuple from_frames(const Recipe& recipe, const std::vector<Pixels>& arrays, int format) {
  std::vector<Frame> frames;
  for (const Pixels& pixels : arrays) frames.push_back(to_frame(pixels, PixelFormat{format}));
  const PreparedFrames prepared = [&] {
    const nb::gil_scoped_release released;
    return preprocess_frames(frames, recipe);
  }();
  nb::list placements;
  for (const Placement& place : prepared.placements) {
    placements.append(nb::make_tuple(place.scale_x, place.scale_y, place.offset_x, place.offset_y));
  }
  return nb::make_tuple(nb::cast(prepared.input, nb::rv_policy::copy), placements);
}

void bind_recipe(nb::module_& module) {
  nb::class_<Recipe>(module, "Recipe")
      .def(nb::init<>())
      .def_static("of", [](const Session& session) { return preprocessing_for(session, warn); })
      .def("to_json", [](const Recipe& self) { return to_json(self); })
      .def("with_json", [](const Recipe& self,
                           std::string_view text) { return parse_preprocessing(text, self, warn); })
      .def("with_file", [](const Recipe& self,
                           const Path& file) { return load_preprocessing(file, self, warn); })
      .def("follow_resize", [](Recipe& self) { self.crop = crop_after_resize(self); })
      .def("doubts", [](const Recipe& self,
                        const Session& session) { return preprocessing_doubts(session, self); })
      .def_prop_rw(
          "max_pixels", [](const Recipe& self) { return self.decoding.max_pixels; },
          [](Recipe& self, int64_t pixels) { self.decoding.max_pixels = pixels; })
      .def(
          "from_file", [](const Recipe& self, const Path& file) { return preprocess(file, self); },
          WithoutGil())
      .def(
          "from_pixels",
          [](const Recipe& self, const Tensor& image) { return preprocess(image, self); },
          WithoutGil())
      .def("from_frames", from_frames)
      .def("from_bytes", [](const Recipe& self, const nb::bytes& file) {
        const std::span bytes(static_cast<const std::byte*>(file.data()), file.size());
        const nb::gil_scoped_release released;
        return preprocess(decode_image(bytes, self.decoding), self);
      });
}

}  // namespace

void bind_vision(nb::module_& module) {
  bind_recipe(module);
  module.def("image_feeds", [](const Session& session, const Tensor& image) {
    NamedTensors feeds;
    for (const NamedTensor& feed : image_feeds(session.inputs(), image))
      feeds.emplace_back(feed.name, feed.tensor);
    return feeds;
  });
  module.def("find_images", find_images, WithoutGil());
  module.def(
      "load_labels",
      [](const Path& file) {
        std::vector<std::string> names;
        for (const Label& label : load_labels(file)) names.push_back(label.name);
        return names;
      },
      WithoutGil());
  module.def("top_classes", [](const Tensor& scores, size_t count) {
    std::vector<std::pair<int64_t, float>> top;
    for (const auto [index, probability] : top_classes(scores, count))
      top.emplace_back(index, probability);
    return top;
  });
  module.attr("PREPROCESSING_KEY") = kPreprocessingKey;
}

}  // namespace octet::python
