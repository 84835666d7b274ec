#include <fmt/core.h>

#include "commands.h"
#include "describe.h"
#include "feeds.h"
#include "outputs.h"

namespace octet::cli {
namespace {

/// Gives the folders that it had to make, the innermost first.
std::vector<std::filesystem::path> make_folders(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> missing;
  std::error_code failure;
  for (std::filesystem::path path = std::filesystem::weakly_canonical(folder, failure);
       !path.empty() &&
       symlink_status(path, failure).type() == std::filesystem::file_type::not_found;
       path = path.parent_path()) {
    missing.push_back(path);
  }
  std::filesystem::create_directories(folder, failure);
  if (failure) {
    throw Error(ErrorCode::Io,
                fmt::format("cannot make the folder {}: {}", folder.string(), failure.message()));
  }
  return missing;
}

}  // namespace

void execute(const RunCommand& command, const CommonOptions& common) {
  SessionOptions options = common.session_options();
  options.optimize = !command.reference;
  const Session session(command.model, options);
  const Feeds feeds = load_feeds(session, command.inputs);

  const std::filesystem::path folder = command.output_dir;
  std::vector<std::filesystem::path> paths;
  while (paths.size() < session.outputs().size()) {
    paths.push_back(folder / fmt::format("output_{}.npy", paths.size()));
  }
  // The outputs are tried in their folder, but a run that fails must leave none behind.
  const std::vector<std::filesystem::path> made = make_folders(folder);
  const auto guard = guard_files(command, session, paths);
  for (const std::filesystem::path& empty : made) {
    std::error_code in_use;
    std::filesystem::remove(empty, in_use);
  }

  const std::vector<Tensor> results = session.run(feeds);
  make_folders(folder);
  std::vector<TensorFile> files;
  for (size_t i = 0; i < results.size(); ++i) {
    files.push_back({session.outputs()[i].name, results[i], paths[i]});
  }
  save_and_report("outputs", files, common.json);
}

}  // namespace octet::cli
