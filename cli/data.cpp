#include "data.h"

#include <fmt/core.h>

#include "console.h"

namespace octet::cli {

SampleFolder open_samples(const std::string& folder, const Session& session,
                          const PreprocessingOptions& options) {
  std::vector<std::filesystem::path> images = find_images(folder);
  const Samples tensors = npy_samples(folder, session.inputs());
  if (images.empty() && tensors.size() == 0) {
    refuse("{} holds no images or .npy files", folder);
  }
  if (!images.empty() && tensors.size() > 0) {
    refuse("{} holds both images ({}) and .npy files ({}); keep one kind", folder,
           images.front().string(), tensors.name(0));
  }

  const auto skipped = std::make_shared<std::set<std::string>>();
  if (images.empty()) {
    if (options != PreprocessingOptions()) warn("preprocessing flags do not apply to .npy files");
    return {tensors, std::nullopt, skipped};
  }
  const Preprocessing recipe = resolve_recipe(session, options);
  const auto skip = [skipped](const std::filesystem::path& file, const Error& error) {
    if (skipped->insert(file.string()).second) warn(fmt::format("skipped {}", error.what()));
  };
  return {image_samples(std::move(images), session.inputs(), recipe, skip), recipe, skipped};
}

}  // namespace octet::cli
