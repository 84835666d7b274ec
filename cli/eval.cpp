#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "classifier.h"
#include "commands.h"
#include "console.h"
#include "json.h"

namespace octet::cli {
namespace {

struct Accuracy {
  size_t images = 0;
  size_t top1_hits = 0;
  size_t top5_hits = 0;
  std::set<int64_t> classes;
  std::vector<std::string> skipped;

  void add(const LabelledImage& image, const Classified& result) {
    if (!result.error.empty()) {
      warn("skipped " + result.error);
      skipped.push_back(image.path);
      return;
    }
    const auto is_right = [&](Prediction guess) { return guess.index == image.index; };
    images += 1;
    top1_hits += is_right(result.top.front());
    top5_hits += std::ranges::any_of(result.top, is_right);
    classes.insert(image.index);
  }

  double share(size_t hits) const {
    return static_cast<double>(hits) / static_cast<double>(images);
  }
};

void report(const Accuracy& accuracy, bool json) {
  const double top1 = accuracy.share(accuracy.top1_hits);
  const double top5 = accuracy.share(accuracy.top5_hits);
  if (json) {
    return Json::object({{"top1", top1},
                         {"top5", top5},
                         {"images", accuracy.images},
                         {"classes", accuracy.classes.size()},
                         {"skipped", Json::list(accuracy.skipped)}})
        .print();
  }
  fmt::print("{} images of {} classes{}\n", accuracy.images, accuracy.classes.size(),
             accuracy.skipped.empty() ? "" : fmt::format(", {} skipped", accuracy.skipped.size()));
  fmt::print("  top-1  {:6.2f}%\n  top-5  {:6.2f}%\n", 100 * top1, 100 * top5);
}

}  // namespace

void execute(const EvalCommand& command, const CommonOptions& common) {
  const std::vector<Label> labels = load_labels(command.labels);
  const std::vector<LabelledImage> images = find_labelled_images(command.data, labels);
  if (images.empty()) {
    refuse("{} has no class folders with images, such as tabby/1.jpg", command.data);
  }
  ClassifyJob job = {command.model, {}, 5, labels.size(), command.preprocessing};
  for (const LabelledImage& image : images) job.images.push_back(image.path);
  const std::vector<Classified> results = classify_images(job, common);

  Accuracy accuracy;
  for (size_t i = 0; i < images.size(); ++i) accuracy.add(images[i], results[i]);
  if (accuracy.images == 0) refuse("no image could be read");
  report(accuracy, common.json);
}

}  // namespace octet::cli
