#include <fmt/core.h>

#include "classifier.h"
#include "commands.h"
#include "console.h"
#include "json.h"
#include "runtime/platform/program.h"

namespace octet::cli {
namespace {

struct ImageList {
  std::vector<std::filesystem::path> files;
  /// For each file, whether it was itself an argument, and not found in a folder.
  std::vector<bool> named;
};

ImageList expand_folders(const std::vector<std::string>& arguments) {
  ImageList list;
  for (const std::string& argument : arguments) {
    std::error_code missing;
    const bool is_folder = std::filesystem::is_directory(argument, missing);
    const auto files =
        is_folder ? find_images(argument) : std::vector<std::filesystem::path>{argument};
    if (files.empty()) refuse("{} holds no images", argument);
    list.files.insert(list.files.end(), files.begin(), files.end());
    list.named.resize(list.files.size(), !is_folder);
  }
  return list;
}

std::string label_of(int64_t index, const std::vector<Label>& labels) {
  return labels.empty() ? fmt::format("class {}", index) : labels[index].name;
}

Json to_json(const std::string& file, const std::vector<Prediction>& top,
             const std::vector<Label>& labels) {
  Json list = Json::list();
  for (const auto [index, probability] : top) {
    list.append(Json::object(
        {{"index", index}, {"label", label_of(index, labels)}, {"probability", probability}}));
  }
  return Json::object({{"file", file}, {"top", list}});
}

void print(const std::string& file, const std::vector<Prediction>& top,
           const std::vector<Label>& labels) {
  fmt::print("{}\n", printable(file));
  Table table("><");
  for (const auto [index, probability] : top) {
    table.add({fmt::format("{:5.1f}%", 100 * probability), label_of(index, labels)});
  }
  table.print();
}

}  // namespace

void execute(const ClassifyCommand& command, const CommonOptions& common) {
  const auto labels = command.labels.empty() ? std::vector<Label>() : load_labels(command.labels);
  const ImageList images = expand_folders(command.images);
  // Scripts call this once for each image, and would log the same recipe every time.
  const bool is_watched = error_terminal_width().has_value();
  const std::vector<Classified> results =
      classify_images({command.model, images.files, static_cast<size_t>(command.top), labels.size(),
                       command.preprocessing, is_watched},
                      common);

  Json list = Json::list();
  std::vector<std::string> errors;
  size_t skipped = 0;
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].error.empty()) {
      common.json ? list.append(to_json(images.files[i], results[i].top, labels))
                  : print(images.files[i], results[i].top, labels);
    } else if (images.named[i]) {
      errors.push_back(results[i].error);
    } else {
      warn("skipped " + results[i].error);
      ++skipped;
    }
  }
  const bool any_read = errors.size() + skipped < results.size();
  if (common.json && any_read) list.print();
  if (skipped > 0) warn(fmt::format("skipped {} of {} images", skipped, results.size()));
  if (!errors.empty()) refuse("{}", join(errors, "\n"));
  if (!any_read) refuse("no image could be read");
}

}  // namespace octet::cli
