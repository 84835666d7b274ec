#include "commands.h"
#include "data.h"
#include "describe.h"
#include "outputs.h"

namespace octet::cli {

void execute(const PreprocessCommand& command, const CommonOptions& common) {
  const auto guard = guard_files(command);
  const Session session(command.model, common.session_options());
  const Tensor input = preprocess(command.image, resolve_recipe(session, command.preprocessing));
  const std::string name = image_feeds(session.inputs(), input).front().name;
  save_and_report("inputs", {{name, input, command.output}}, common.json);
}

}  // namespace octet::cli
