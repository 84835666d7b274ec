#include "classifier.h"

#include <fmt/core.h>
#include <octet/system.h>

#include <atomic>
#include <future>

#include "console.h"
#include "recipe.h"

namespace octet::cli {
namespace {

Classified classify_image(const Session& session, const Preprocessing& recipe,
                          const std::filesystem::path& file, const ClassifyJob& job) {
  Tensor image;
  try {
    image = preprocess(file, recipe);
  } catch (const Error& error) {
    return {.top = {}, .error = error.what()};
  }
  const Tensor scores = session.run(image_feeds(session.inputs(), image)).at(0);
  std::vector<Prediction> top = top_classes(scores, job.top);
  const size_t classes = scores.size() / (scores.shape().size() > 1 ? scores.shape()[0] : 1);
  if (job.labels != 0 && job.labels != classes) {
    refuse("there are {} labels, but the model has {} classes", job.labels, classes);
  }
  return {.top = std::move(top), .error = ""};
}

}  // namespace

std::vector<Classified> classify_images(const ClassifyJob& job, const CommonOptions& common) {
  SessionOptions options = common.session_options();
  const size_t threads = options.threads > 0 ? options.threads : default_threads();
  const size_t workers = job.images.size() >= threads ? threads : 1;
  if (workers > 1) options.threads = 1;
  const Session session(job.model, options);
  const Preprocessing recipe = resolve_recipe(session, job.preprocessing, job.announce_recipe);

  std::vector<Classified> results(job.images.size());
  std::atomic<size_t> next = 0;
  const auto work = [&](ProgressBar* bar) {
    try {
      for (size_t i = next++; i < results.size(); i = next++) {
        if (bar != nullptr) bar->update("Classifying", i, results.size());
        results[i] = classify_image(session, recipe, job.images[i], job);
      }
    } catch (...) {
      next = results.size();  // Stops the other workers.
      throw;
    }
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 < workers)
    others.push_back(std::async(std::launch::async, work, nullptr));
  ProgressBar bar;
  work(&bar);
  for (std::future<void>& other : others) other.get();
  return results;
}

}  // namespace octet::cli
