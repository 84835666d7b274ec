#pragma once

#include <octet/vision.h>

#include <filesystem>
#include <string>
#include <vector>

#include "options.h"

namespace octet::cli {

/// The likeliest classes of one image, or why it could not be read.
struct Classified {
  std::vector<Prediction> top;
  std::string error;
};

struct ClassifyJob {
  std::string model;
  std::vector<std::filesystem::path> images;
  size_t top = 0;
  /// The model must have this many classes; 0 accepts any number.
  size_t labels = 0;
  PreprocessingOptions preprocessing;
  bool announce_recipe = true;
};

/// One result for each image, in order. Given enough images, each thread decodes and runs its own.
std::vector<Classified> classify_images(const ClassifyJob& job, const CommonOptions& common);

}  // namespace octet::cli
