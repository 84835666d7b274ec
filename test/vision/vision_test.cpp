// Decoding and resizing are tested against Pillow, in test/python/test_images.py.

#include <doctest/doctest.h>
#include <fmt/core.h>
#include <octet/vision.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "runtime/tensor_values.h"
#include "vision/image_file.h"
#include "vision/labels.h"

namespace octet {
namespace {

using namespace std::string_view_literals;

/// Checks that `call` throws an `Error` whose message holds `cause`.
void check_refused(const std::function<void()>& call, std::string_view cause) {
  std::string message = "(nothing thrown)";
  try {
    call();
  } catch (const Error& error) {
    message = error.what();
  }
  CHECK_MESSAGE(message.find(cause) != std::string::npos, message);
}

std::string listed(std::string_view file) {
  std::string text;
  for (const Label& label : vision::parse_labels(file)) text += label.wnid + "<" + label.name + ">";
  return text;
}

TEST_CASE("labels read the same however they were saved") {
  for (const std::string file : {
           "tench, Tinca\ncafé",
           "tench, Tinca\r\ncafé\r\n\r\n",
           "tench, Tinca\rcafé\r",
           "\xEF\xBB\xBF tench, Tinca\t\n\ncafé \n \n",
           "0: tench, Tinca\n1: café\n",
           "0\ttench, Tinca\n1\tcafé\n",
           "1: café\n0: tench, Tinca\n",
           "1 café\n0 tench, Tinca\n",
           "2. café\n1. tench, Tinca\n",
           "01 - café\n00 - tench, Tinca\n",
           "0\u00A0tench,\u00A0Tinca\u00A0\n1:\u202Fcafé\n",
           "\"tench, Tinca\",\ncafé,\n,,\n",
           "0,\"tench, Tinca\",\n1,café,\n",
           "0 \"tench, Tinca\"\n1 'café'\n",
           "sep=;\n\"id\";\"name\"\n\"1\";\"café\"\n;\n\"0\";\"tench, Tinca\"\n",
           "Classes\n,Index,mid,Display Name,note\n,1,/m/1,café,x\n,0,/m/0,\"tench, Tinca\",\n",
           "id,label\n0,tench, Tinca\n1,café\n",
           "number\twhat\n0\ttench, Tinca\n1\tcafé\n",
           "café,1\ntench, Tinca,0\n",
           "name,id\ncafé,1\n\"tench, Tinca\",0\n",
           "{0: 'tench, Tinca',\n 1: \"café\"}\n",
           R"(["tench, Tinca", "caf\u00e9"])",
           "\xEF\xBB\xBF[\r\n\"tench, Tinca\", \"café\"]",
           R"({"1": "café", "0": "tench, Tinca"})",
           R"({"café": 1, "tench, Tinca": 0})",
           R"({"depths": [2], "id2label": {"0": "tench, Tinca", "1": "café"}})",
           R"({"num_classes": 2, "label_names": ["tench, Tinca", "café"]})",
       }) {
    CAPTURE(file);
    CHECK(listed(file) == "<tench, Tinca><café>");
  }
}

TEST_CASE("a WordNet id is kept apart from the name") {
  for (const char* file :
       {"n01440764 tench", "N01440764\ttench", "n01440764,tench", "0 n01440764 tench",
        "n01440764\u00A0tench", R"("n01440764","tench",)", R"({"0": ["n01440764", "tench"]})"}) {
    CHECK(listed(file) == "n01440764<tench>");
  }
  CHECK(listed("n01440764") == "n01440764<n01440764>");
}

TEST_CASE("names that only look like indices or JSON stay whole") {
  CHECK(listed("0\n1") == "<0><1>");
  CHECK(listed("0 mph\n20 mph") == "<0 mph><20 mph>");
  CHECK(listed("[background]\ncat") == "<[background]><cat>");
  CHECK(listed("1 star\n2 stars") == "<1 star><2 stars>");
  CHECK(listed("16:9\n4:3") == "<16:9><4:3>");
  CHECK(listed("Grade: 1\nGrade: 0") == "<Grade: 1><Grade: 0>");
  CHECK(listed("Ford, 2012\nAudi, 2007") == "<Ford, 2012><Audi, 2007>");
  CHECK(listed(",\n\"\n#\n'tis\nthe \"big\" one") == "<,><\"><#><'tis><the \"big\" one>");
  CHECK(listed("0 __background__\n1,\"12\"\" ruler\"") == "<__background__><12\" ruler>");
}

TEST_CASE("indices decide the order of lines that were sorted as text") {
  std::vector<std::string> lines;
  for (int i = 0; i < 120; ++i) lines.push_back(fmt::format("{0}: class{0}\n", i));
  std::ranges::sort(lines);
  const auto labels =
      vision::parse_labels(std::accumulate(lines.begin(), lines.end(), std::string()));
  REQUIRE(labels.size() == 120);
  for (int i = 0; i < 120; ++i) CHECK(labels[i].name == fmt::format("class{}", i));
}

TEST_CASE("JSON keys are ordered as numbers") {
  std::string file = R"({"10": "last")";
  for (int i = 0; i < 10; ++i) file += ", \"" + std::to_string(i) + "\": \"other\"";
  CHECK(vision::parse_labels(file + "}").back().name == "last");
}

TEST_CASE("bad labels name their fault") {
  for (const auto& [file, cause] : {std::pair{" \n"sv, "no labels"},
                                    {"\xFF\xFEx\0"sv, "UTF-16"},
                                    {"a\ncaf\xE9", "class 1 is not UTF-8"},
                                    {"0: a\r\n\r\n2: b", "line 3 has 2 where 1"},
                                    {"0,a\n1,b\n1,c", "line 3 has 1 where 2"},
                                    {"0: a\n1: b\nc", "line 3 ('c')"},
                                    {"a\n1: b\n2: c", "line 1 ('a')"},
                                    {"```json\n[\"a\"]\n```", "line 1 is JSON or a Markdown fence"},
                                    {"// Classes\n{\"0\": \"a\"}", "line 2 is JSON"},
                                    {"2 b\n1 a", "out of order"},
                                    {R"(["a", )", "not valid JSON"},
                                    {R"(["a", 7])", "class 1"},
                                    {R"({"1": "a", "2": "b"})", "'2' is class 2"},
                                    {R"({"a": 0, "b": 0})", "repeats"},
                                    {R"({"architecture": "resnet18"})", "id2label"}}) {
    check_refused([text = file] { vision::parse_labels(text); }, cause);
  }
}

TEST_CASE("a recipe survives JSON") {
  const Preprocessing recipe = {.resize = {30, 40},
                                .resize_mode = ResizeMode::Fit,
                                .filter = ResizeFilter::Lanczos,
                                .crop = {10, 20},
                                .crop_rounding = CropRounding::Floor,
                                .fill = {1, 2, 3},
                                .channels = ImageChannels::Bgr,
                                .divisor = 127.5f,
                                .mean = {0.1f, 0.2f, 1.f / 3},
                                .std = {0.4f, 0.5f, 0.6f},
                                .layout = ImageLayout::Nhwc,
                                .decoding = {.exif_orientation = false}};
  // Stored in users' models, so this text must stay readable.
  const std::string stored =
      R"({"channels":"bgr","crop":[10,20],"crop_rounding":"floor","divisor":127.5,"exif":false,)"
      R"("fill":[1,2,3],"filter":"lanczos","layout":"nhwc","mean":[0.1,0.2,0.33333334],)"
      R"("resize":[30,40],"resize_mode":"fit","std":[0.4,0.5,0.6],"version":1})";
  CHECK(to_json(recipe) == stored);
  CHECK(to_json(parse_preprocessing(stored)) == stored);
}

TEST_CASE("a recipe without a crop survives JSON") {
  const Preprocessing read = parse_preprocessing(to_json({.resize_mode = ResizeMode::Bounded,
                                                          .filter = ResizeFilter::OpenCv,
                                                          .crop = kNoCrop,
                                                          .multiple = 14,
                                                          .pad_multiple = 32}));
  CHECK(read.resize_mode == ResizeMode::Bounded);
  CHECK(read.filter == ResizeFilter::OpenCv);
  CHECK(read.crop == kNoCrop);
  CHECK(read.multiple == 14);
  CHECK(read.pad_multiple == 32);
}

TEST_CASE("a size means what its image processor takes it to") {
  const auto read = [](const std::string& family, const std::string& size) {
    return parse_preprocessing(R"({"image_processor_type": ")" + family +
                               R"(ImageProcessor", "size": )" + size + "}");
  };
  CHECK(read("ViT", "224").resize_mode == ResizeMode::Stretch);
  CHECK(read("ViT", R"({"height": 20, "width": 30})").crop == ImageSize{20, 30});
  CHECK(read("ConvNext", "224").resize == ImageSize{256, 256});
  CHECK(read("ConvNext", "384").resize_mode == ResizeMode::Stretch);
  const Preprocessing mobilevit = read("MobileViT", "288");
  CHECK(mobilevit.crop == ImageSize{256, 256});
  CHECK(mobilevit.channels == ImageChannels::Bgr);
  CHECK(mobilevit.std[0] == 1);
}

TEST_CASE("timm's border mode pads with the mean") {
  const Preprocessing recipe = parse_preprocessing(
      R"({"input_size": [3, 64, 64], "crop_mode": "border", "mean": [0, 0.2, 1]})");
  CHECK(recipe.resize_mode == ResizeMode::Fit);
  CHECK(recipe.fill == std::array<uint8_t, 3>{0, 51, 255});
}

TEST_CASE("a bad recipe names its fault") {
  for (const auto& [text, cause] :
       {std::pair{"", "not valid JSON"},
        {"[1]", "expected an octet recipe"},
        {R"({"version": 2})", "version 2"},
        {R"({"version": 1, "crop": [0, 5]})", "crop size is 0x5"},
        {R"({"version": 1, "crop": 0})", "crop size is 0x0"},
        {R"({"version": 1, "crop": "none", "multiple": 0})", "multiple"},
        {R"({"image_processor_type": "ViTImageProcessor", "do_center_crop": true})", "'crop_size'"},
        {R"({"image_processor_type": "DetrImageProcessor", "size": {"max_height": 9}})", "'size'"},
        {R"({"image_processor_type": "DetrImageProcessor", "pad_size": 9})", "'pad_size'"},
        {R"({"version": 1, "crop": 1e30})", "'crop'"},
        {R"({"version": 1, "mean": [1, 2]})", "'mean' must be 1 or 3"},
        {R"({"version": 1, "filter": "box"})", "'bicubic'"},
        {R"({"input_size": [3, 8, 8], "crop_pct": 0})", "'crop_pct'"},
        {R"({"image_processor_type": "DonutImageProcessor"})", "DonutImageProcessor"}}) {
    check_refused([json = text] { parse_preprocessing(json); }, cause);
  }
}

TEST_CASE("preprocess takes only an RGB image") {
  check_refused([] { preprocess(Tensor(DataType::UInt8, {3, 8, 8})); }, "3x8x8");
  check_refused([] { preprocess(Tensor(DataType::UInt8, {0, 8, 3})); }, "0x8x3");
  check_refused([] { preprocess(Tensor(DataType::Float32, {8, 8, 3})); }, "float32");
}

TEST_CASE("frames that make no sense are refused") {
  const std::array<uint8_t, 64> bytes = {};
  const Frame good = {bytes.data(), {2, 4}};
  const auto refused = [](const std::vector<Frame>& frames, const Preprocessing& recipe,
                          std::string_view cause) {
    check_refused([&] { preprocess_frames(frames, recipe); }, cause);
  };
  refused({}, {}, "no frames");
  refused({{nullptr, {2, 4}}}, {}, "null");
  refused({{bytes.data(), {0, 4}}}, {}, "0x4");
  refused({{bytes.data(), {2, 4}, PixelFormat::Bgra, 15}}, {}, "stride is only 15");
  refused({{bytes.data(), {2, 3}, PixelFormat::Nv12}}, {}, "even");
  refused({good, good, good}, {.batch = 2}, "takes 2");
  refused({good, good}, {.batch_axis = false}, "takes 1");
  refused({good, {bytes.data(), {4, 2}}}, {.crop = kNoCrop}, "need a crop");
  refused({{bytes.data(), {1, 20}}}, {.resize = {8000, 8000}, .crop = kNoCrop}, "past the limit");
  check_refused(
      [&] {
        preprocess_frames({good}, {}, Tensor(DataType::Float32, {1, 3, 8, 8}));
      },
      "1x3x8x8");
}

TEST_CASE("EXIF data that is cut short counts as upright") {
  const std::string_view jpeg =
      "\xFF\xD8\xFF\xE1\x00\x1E"
      "Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0"sv;
  for (size_t size = 0; size <= jpeg.size(); ++size) {
    const std::vector<char> copy(jpeg.begin(), jpeg.begin() + size);
    CHECK(vision::exif_orientation(vision::ImageFormat::Jpeg, {copy.data(), size}) ==
          (size + 2 >= jpeg.size() ? 6 : 1));
  }
}

TEST_CASE("top classes are ranked, with ties in index order") {
  const auto top = top_classes(make_tensor<float>({2, 4, 1}, {-900, 5, -800, 5, 9, 9, 9, 9}), 10);
  REQUIRE(top.size() == 4);
  CHECK(std::vector{top[0].index, top[1].index, top[2].index} == std::vector<int64_t>{1, 3, 2});
  CHECK(top[0].probability == 0.5f);
}

TEST_CASE("softmax is applied to logits only") {
  const auto best = [](const Tensor& scores) { return top_classes(scores, 1)[0].probability; };
  CHECK(best(make_tensor<float>({2}, {0.25f, 0.75f})) == 0.75f);
  CHECK(best(make_tensor<float>({2}, {0.1f, 0.1f})) == 0.5f);
  CHECK(best(make_tensor<float>({2}, {std::log(0.2f), std::log(0.8f)})) == doctest::Approx(0.8));
  CHECK(best(make_tensor<uint8_t>({2}, {64, 192})) == 0.75f);

  // An 8-bit softmax rounds its long tail to zero, so it sums to well under one.
  std::vector<float> rounded(1000);
  rounded[7] = 0.625f;
  CHECK(best(make_tensor<float>({1, 1000}, rounded)) == 0.625f);
}

TEST_CASE("scores that cannot be ranked are refused") {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  check_refused([&] { top_classes(make_tensor<float>({2}, {1, nan}), 1); }, "NaN");
  check_refused([] { top_classes(Tensor(DataType::Float32, {1, 1}), 1); }, "1x1");
  check_refused([] { top_classes(Tensor(DataType::Float32, {0, 5}), 1); }, "0x5");
}

}  // namespace
}  // namespace octet
