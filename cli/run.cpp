#include <fmt/core.h>

#include "commands.h"
#include "describe.h"
#include "feeds.h"
#include "outputs.h"

namespace octet::cli {

void execute(const RunCommand& command, const CommonOptions& common) {
  SessionOptions options = common.session_options();
  options.optimize = !command.reference;
  const Session session(command.model, options);
  const Feeds feeds = load_feeds(session, command.inputs);

  const std::filesystem::path folder = command.output_dir;
  std::error_code failure;
  std::filesystem::create_directories(folder, failure);
  if (failure) {
    throw Error(ErrorCode::Io,
                fmt::format("cannot make the folder {}: {}", folder.string(), failure.message()));
  }
  std::vector<std::filesystem::path> paths;
  while (paths.size() < session.outputs().size()) {
    paths.push_back(folder / fmt::format("output_{}.npy", paths.size()));
  }
  const auto guard = guard_files(command, session, paths);

  const std::vector<Tensor> results = session.run(feeds);
  std::vector<TensorFile> files;
  for (size_t i = 0; i < results.size(); ++i) {
    files.push_back({session.outputs()[i].name, results[i], paths[i]});
  }
  save_and_report("outputs", files, common.json);
}

}  // namespace octet::cli
