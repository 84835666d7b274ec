// Data sets on disk: folders of images, of classes and of .npy files.

#include <octet/vision.h>

#include <algorithm>
#include <map>
#include <set>

#include "data/npz.h"
#include "runtime/decoder_feeds.h"
#include "runtime/fail.h"
#include "vision/labels.h"
#include "vision/recipe.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using Extensions = std::initializer_list<std::string_view>;

// Formats that octet cannot decode are listed too, so that they are reported and not overlooked.
const Extensions kImageExtensions = {".jpg",  ".jpeg", ".jpe",  ".jfif", ".png",
                                     ".webp", ".bmp",  ".gif",  ".tif",  ".tiff",
                                     ".heic", ".heif", ".avif", ".ppm",  ".pgm"};

std::string lower_case(std::string text) {
  for (char& c : text) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return text;
}

/// Follows links to folders, except those that lead back to one of `ancestors`.
void collect_files(const fs::path& folder, Extensions extensions, std::vector<fs::path>& ancestors,
                   std::vector<fs::path>& files) {
  const fs::path real = fs::canonical(folder);
  if (std::find(ancestors.begin(), ancestors.end(), real) != ancestors.end()) return;
  ancestors.push_back(real);
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const fs::path& path = entry.path();
    if (path.filename().string().starts_with('.') || path.filename() == "__MACOSX") continue;
    if (std::error_code broken_link; entry.is_directory(broken_link)) {
      collect_files(path, extensions, ancestors, files);
    } else if (std::count(extensions.begin(), extensions.end(), lower_case(path.extension())) > 0) {
      files.push_back(path);
    }
  }
  ancestors.pop_back();
}

std::vector<fs::path> find_files(const fs::path& folder, Extensions extensions) {
  std::vector<fs::path> files;
  std::vector<fs::path> ancestors;
  try {
    collect_files(folder, extensions, ancestors, files);
  } catch (const fs::filesystem_error& error) {
    fail(ErrorCode::Io, "cannot read the folder {}: {}",
         (error.path1().empty() ? folder : error.path1()).string(), error.code().message());
  }
  std::sort(files.begin(), files.end());
  return files;
}

bool is_npz(const fs::path& path) { return lower_case(path.extension()) == ".npz"; }

/// The input that an array without a name is for, or null.
const TensorSpec* main_input(const std::vector<TensorSpec>& inputs) {
  return inputs.size() == 1 ? inputs.data() : decoder_tokens(inputs);
}

std::string npy_name(const TensorSpec& input) {
  std::string file = input.name + ".npy";
  std::replace(file.begin(), file.end(), '/', '_');
  return file;
}

/// Other arrays, such as labels, are passed over. A lone array may have any key.
Feeds npz_feeds(const fs::path& file, const std::vector<TensorSpec>& inputs) {
  const auto is_input = [&](const std::string& key) {
    return std::ranges::count(inputs, key, &TensorSpec::name) > 0;
  };
  Feeds arrays = vision::load_npz(
      file, [&](const std::string& key, size_t count) { return count == 1 || is_input(key); });
  if (const TensorSpec* input = main_input(inputs);
      input && arrays.size() == 1 && !is_input(arrays[0].name)) {
    arrays[0].name = input->name;
  }
  complete_decoder_feeds(inputs, arrays);
  Feeds feeds;
  for (const TensorSpec& input : inputs) {
    const auto array = std::find_if(arrays.begin(), arrays.end(),
                                    [&](const NamedTensor& a) { return a.name == input.name; });
    if (array == arrays.end()) {
      fail(ErrorCode::InvalidArgument, "{} has no array named after the input '{}'", file.string(),
           input.name);
    }
    feeds.push_back(*array);
  }
  return feeds;
}

Feeds npy_feeds(const fs::path& file, const std::vector<TensorSpec>& inputs) {
  Feeds feeds = {{main_input(inputs)->name, load_npy(file)}};
  complete_decoder_feeds(inputs, feeds);
  return feeds;
}

Feeds folder_feeds(const fs::path& folder, const std::vector<TensorSpec>& inputs) {
  Feeds feeds;
  const auto load = [&](const TensorSpec& input) {
    try {
      feeds.push_back({input.name, load_npy(folder / npy_name(input))});
    } catch (const Error& error) {
      fail_within(
          "with several inputs, a sample is a .npz file, or a folder with <input>.npy for each",
          error);
    }
  };
  for (const TensorSpec& input : inputs) {
    if (std::error_code unreadable; fs::exists(folder / npy_name(input), unreadable)) load(input);
  }
  complete_decoder_feeds(inputs, feeds);
  // This names the first file that is missing.
  for (const TensorSpec& input : inputs) {
    if (std::ranges::count(feeds, input.name, &NamedTensor::name) == 0) load(input);
  }
  return feeds;
}

/// Finds the class that a folder's name stands for.
class ClassIndex {
 public:
  explicit ClassIndex(const std::vector<Label>& labels) : labels_(labels) {
    for (int64_t index = 0; index < std::ssize(labels); ++index) {
      const auto& [name, wnid] = labels[index];
      if (!wnid.empty()) by_wnid_[wnid].insert(index);
      by_name_[normalise(name)].insert(index);
      for (size_t start = 0; start < name.size();) {
        const size_t end = std::min(name.find(',', start), name.size());
        auto& table = start == 0 ? by_first_synonym_ : by_other_synonym_;
        table[normalise(name.substr(start, end - start))].insert(index);
        start = end + 1;
      }
    }
  }

  int64_t find(const std::string& folder) const {
    const auto [name, wnid] = vision::split_label(folder);
    const std::set<int64_t>* matches = lookup(by_wnid_, wnid);
    for (const Table* table : {&by_name_, &by_first_synonym_, &by_other_synonym_}) {
      if (matches == nullptr) matches = lookup(*table, normalise(name));
    }
    if (matches == nullptr) {
      fail(ErrorCode::InvalidArgument, "the class folder '{}' matches no label{}", folder,
           !wnid.empty() && by_wnid_.empty() ? ": the labels have no WordNet ids" : "");
    }
    const int64_t first = *matches->begin();
    if (const int64_t last = *matches->rbegin(); last != first) {
      fail(ErrorCode::InvalidArgument,
           "the class folder '{}' matches both class {} ({}) and class {} ({}); name it by its "
           "WordNet id, or make the labels differ",
           folder, first, labels_[first].name, last, labels_[last].name);
    }
    return first;
  }

 private:
  using Table = std::map<std::string, std::set<int64_t>>;

  static const std::set<int64_t>* lookup(const Table& table, const std::string& key) {
    const auto entry = table.find(key);
    return entry == table.end() ? nullptr : &entry->second;
  }

  /// Makes "Great_White-Shark" and " great white shark" the same.
  static std::string normalise(const std::string& name) {
    std::string key;
    for (const char c : lower_case(name)) {
      if (c != ' ' && c != '_' && c != '-') {
        key += c;
      } else if (!key.empty() && key.back() != ' ') {
        key += ' ';
      }
    }
    if (key.ends_with(' ')) key.pop_back();
    return key;
  }

  const std::vector<Label>& labels_;
  Table by_wnid_, by_name_, by_first_synonym_, by_other_synonym_;
};

/// Samples with one path each, which is also their name.
Samples path_samples(std::vector<fs::path> list, std::function<Feeds(const fs::path&)> read) {
  const auto paths = std::make_shared<const std::vector<fs::path>>(std::move(list));
  return Samples(
      paths->size(), [paths, read = std::move(read)](size_t i) { return read((*paths)[i]); },
      [paths](size_t i) { return (*paths)[i].string(); });
}

}  // namespace

std::vector<fs::path> find_images(const fs::path& folder) {
  return find_files(folder, kImageExtensions);
}

std::vector<LabelledImage> find_labelled_images(const fs::path& folder,
                                                const std::vector<Label>& labels) {
  const ClassIndex classes(labels);
  std::vector<LabelledImage> images;
  for (const fs::path& image : find_images(folder)) {
    const fs::path relative = image.lexically_relative(folder);
    if (relative.has_parent_path()) images.push_back({image, classes.find(*relative.begin())});
  }
  return images;
}

Samples image_samples(std::vector<fs::path> images, const std::vector<TensorSpec>& inputs,
                      const Preprocessing& recipe, UnreadableImage on_unreadable) {
  vision::check_recipe(recipe);
  return path_samples(std::move(images), [=](const fs::path& file) -> Feeds {
    Tensor image;
    try {
      image = preprocess(file, recipe);
    } catch (const Error& error) {
      if (!on_unreadable) throw;
      on_unreadable(file, error);
      return {};
    }
    return image_feeds(inputs, image);
  });
}

Samples image_samples(std::vector<fs::path> images, std::string input, const Preprocessing& recipe,
                      UnreadableImage on_unreadable) {
  std::vector<TensorSpec> inputs(1);
  inputs[0].name = std::move(input);
  return image_samples(std::move(images), inputs, recipe, std::move(on_unreadable));
}

Samples npy_samples(const fs::path& folder, const std::vector<TensorSpec>& inputs) {
  const std::vector<fs::path> paths = find_files(folder, {".npy", ".npz"});
  std::set<std::string> names;
  for (const TensorSpec& input : inputs) names.insert(npy_name(input));
  const auto is_named = [&](const fs::path& file) { return names.contains(file.filename()); };
  const bool by_file =
      inputs.size() == 1 || (decoder_tokens(inputs) && std::ranges::none_of(paths, is_named));
  std::set<fs::path> samples;
  for (const fs::path& file : paths)
    samples.insert(by_file || is_npz(file) ? file : file.parent_path());
  return path_samples({samples.begin(), samples.end()}, [inputs, by_file](const fs::path& sample) {
    if (is_npz(sample)) return npz_feeds(sample, inputs);
    return by_file ? npy_feeds(sample, inputs) : folder_feeds(sample, inputs);
  });
}

}  // namespace octet
