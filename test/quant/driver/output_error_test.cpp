#include "quant/driver/output_error.h"

#include <doctest/doctest.h>
#include <octet/error.h>

#include <cmath>

#include "runtime/tensor_values.h"

namespace octet::quant {
namespace {

using Floats = std::vector<float>;

OutputError error_of(const Reading& reading, const Shape& shape, const Floats& expected,
                     const Floats& actual) {
  OutputError error(std::make_shared<Readings>(Readings{{reading}, {}}));
  error.add(0, {}, std::vector{make_tensor(shape, expected)},
            std::vector{make_tensor(shape, actual)});
  return error;
}

OutputFigures figures_of(const OutputError& error) { return error.outputs().at(0).figures; }

/// Each row is a box's corners, its score and its label.
OutputError error_of_boxes(const Floats& expected, const Floats& actual, bool suppressed) {
  const DetectionHead head{.boxes = {0, false, 0, 4},
                           .width = 6,
                           .scores = Columns{0, false, 4, 1},
                           .labels = Columns{0, false, 5, 1},
                           .suppressed = suppressed,
                           .ranked = suppressed};
  OutputError error(std::make_shared<Readings>(Readings{{{"y", OutputKind::Detections}}, {head}}));
  error.add(0, {}, std::vector{make_tensor({std::ssize(expected) / 6, 6}, expected)},
            std::vector{make_tensor({std::ssize(actual) / 6, 6}, actual)});
  return error;
}

const Reading logits{"y", OutputKind::Classes};
const Reading signal{"y", OutputKind::Signal};

}  // namespace

TEST_CASE("logits and probabilities give the same divergence") {
  const double wanted = 0.75 * std::log(0.75 / 0.4) + 0.25 * std::log(0.25 / 0.6);
  const Reading probabilities{"y", OutputKind::Classes, -1, Scale::Probabilities};
  CHECK(error_of(probabilities, {1, 2}, {0.75f, 0.25f}, {0.4f, 0.6f}).mean_kl() ==
        doctest::Approx(wanted));
  CHECK(error_of(logits, {1, 2}, {std::log(3.0f) + 9, 9}, {0, std::log(1.5f)}).mean_kl() ==
        doctest::Approx(wanted));
  const Reading decision{"y", OutputKind::Decisions};
  CHECK(error_of(decision, {1, 1}, {std::log(3.0f)}, {-std::log(1.5f)}).mean_kl() ==
        doctest::Approx(wanted));
}

TEST_CASE("agreement counts rows along the axis of the classes") {
  CHECK(error_of(logits, {2, 2}, {1, 2, 4, 3}, {1, 2, 3, 4}).top1_agreement() == 0.5);
  const Reading map{"y", OutputKind::Classes, 1};
  CHECK(error_of(map, {1, 2, 1, 2}, {1, 2, 4, 3}, {1, 2, 3, 4}).top1_agreement() == 1);
}

TEST_CASE("a mask's IoU does not count the background") {
  const Reading mask{"y", OutputKind::Decisions, 1, Scale::Probabilities};
  const OutputFigures figures =
      figures_of(error_of(mask, {1, 1, 1, 5}, {1, 0.6f, 0, 0, 0}, {1, 0.4f, 0.7f, 0, 0}));
  CHECK(*figures.agreement == doctest::Approx(0.6));
  CHECK(*figures.iou == doctest::Approx(1.0 / 3));
}

TEST_CASE("embeddings have cosines, and no agreement") {
  const OutputError error =
      error_of({"y", OutputKind::Embeddings}, {2, 2}, {1, 0, 0, 1}, {5, 0, 4, 3});
  CHECK(*figures_of(error).mean_cosine == doctest::Approx(0.8));
  CHECK(*figures_of(error).worst_cosine == doctest::Approx(0.6));
  CHECK(std::isnan(error.top1_agreement()));
  CHECK(error.against({.min_cosine = 0.9}).ratio == doctest::Approx(2));
  CHECK(error.against({.min_cosine = 0.7}).met());
  CHECK_THROWS_AS(error.against({.max_kl = 1}), Error);
}

TEST_CASE("boxes are matched whatever their order and number") {
  const Floats two = {0, 0, 10, 10, 0.9f, 1, 20, 20, 30, 30, 0.8f, 2};
  const OutputError swapped =
      error_of_boxes(two, {20, 20, 30, 30, 0.8f, 2, 0, 0, 10, 10, 0.9f, 1}, true);
  CHECK(*figures_of(swapped).iou == 1);
  CHECK(swapped.sqnr_db() == 200);
  CHECK(swapped.loss() < 1e-9);

  const OutputFigures fewer = figures_of(error_of_boxes(two, {20, 20, 30, 28, 0.8f, 2}, true));
  CHECK(*fewer.agreement == 0.5);
  CHECK(*fewer.iou == doctest::Approx(0.4));
  CHECK(*figures_of(error_of_boxes(two, {20, 20, 30, 30, 0.8f, 1}, true)).iou == 0);
  CHECK(*figures_of(error_of_boxes(two, {}, true)).iou == 0);
  CHECK_THROWS_AS(error_of_boxes({}, {}, true).against({.min_iou = 0.5}), Error);
}

TEST_CASE("a raw head's weak and overlapping boxes are dropped, but still guide the search") {
  const OutputError error =
      error_of_boxes({0, 0, 10, 10, 0.9f, 0, 0, 0, 10, 9, 0.8f, 0, 20, 20, 30, 30, 0.4f, 0},
                     {0, 0, 10, 10, 0.9f, 0, 0, 0, 10, 9, 0.8f, 0, 20, 20, 30, 30, 0.1f, 0}, false);
  CHECK(figures_of(error).reference_found == 1);
  CHECK(*figures_of(error).iou == 1);
  CHECK(error.loss() > 1);
}

TEST_CASE("signal to noise is finite whatever the outputs") {
  CHECK(error_of(signal, {2}, {3, 4}, {3, 4.5f}).sqnr_db() == doctest::Approx(20));
  CHECK(error_of(signal, {2}, {3, 4}, {3, 4}).sqnr_db() == 200);
  CHECK(error_of(signal, {2}, {0, 0}, {0, 1}).sqnr_db() == -200);
  const OutputError broken = error_of(logits, {2}, {3, 4}, {NAN, INFINITY});
  CHECK(broken.sqnr_db() == 0);
  CHECK(std::isfinite(broken.mean_kl()));
}

TEST_CASE("speech may be late or longer, but not other sounds") {
  const auto notes = [](std::initializer_list<std::pair<double, int>> pitches_and_lengths) {
    Floats samples;
    for (const auto& [pitch, length] : pitches_and_lengths) {
      for (int i = 0; i < length; ++i) samples.push_back(static_cast<float>(std::sin(pitch * i)));
    }
    return make_tensor({std::ssize(samples)}, samples);
  };
  const Reading speech{.name = "y", .speech = true};
  const auto decibels = [&](const Tensor& other) {
    return tally_output(speech, notes({{0.25, 4096}, {1.1, 4096}}), other).power.decibels();
  };
  CHECK(decibels(notes({{0.25, 4608}, {1.1, 4352}})) > 30);
  CHECK(decibels(notes({{1.1, 4096}, {0.25, 4096}})) < 3);
  CHECK(decibels(notes({})) < 3);
}

TEST_CASE("the loss is 1 at a signal's floor, and a miss is put into words") {
  CHECK(error_of(signal, {2}, {3, 4}, {3, 4.5f}).loss() == doctest::Approx(1));
  const Shortfall shortfall = error_of(signal, {2}, {3, 4}, {3, 5}).against_floor();
  CHECK(shortfall.ratio == doctest::Approx(4));
  CHECK(shortfall.text == "output 'y' has an SQNR of 13.98 dB, below 20");
}

}  // namespace octet::quant
