#include "outputs.h"

#include "arguments.h"
#include "runtime/formats/model_files.h"

namespace octet::cli {
namespace {

using Names = std::vector<std::string>;

/// The guard would catch these as they are opened, but perhaps only late in the work.
struct Inputs {
  Names models;
  Names files = {};
  Names sample_folders = {};
};

void note_folder(const std::string& folder) {
  if (std::error_code missing; !std::filesystem::is_directory(folder, missing)) return;
  for (const std::filesystem::path& image : find_images(folder)) FileGuard::note_input(image);
  // With one input, every array's file is a sample of its own.
  const Samples arrays = npy_samples(folder, {TensorSpec()});
  for (size_t i = 0; i < arrays.size(); ++i) FileGuard::note_input(arrays.name(i));
}

void note(const Inputs& inputs) {
  if (!FileGuard::would_replace_files()) return;
  for (const std::string& model : inputs.models) note_model(model);
  for (const std::string& file : inputs.files) FileGuard::note_input(file);
  for (const std::string& folder : inputs.sample_folders) note_folder(folder);
}

/// A clash is a mistake on the command line.
Guard guard_arguments(const std::vector<std::filesystem::path>& outputs, const Inputs& inputs) {
  Guard guard = std::make_unique<FileGuard>(outputs);
  try {
    note(inputs);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::InvalidArgument) throw;
    throw UsageError(error.what());
  }
  return guard;
}

Names joined(Names first, const Names& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Inputs inputs_of(const QuantizeCommand& command) {
  return {{command.model},
          joined({command.labels, command.preprocessing.config}, command.statistics),
          {command.calibration, command.validation}};
}

}  // namespace

Guard guard_files(const PreprocessCommand& command) {
  return guard_arguments({command.output},
                         {{command.model}, {command.image, command.preprocessing.config}});
}

Guard guard_files(const BenchCommand& command) {
  Inputs inputs{{command.model}};
  // Either part of "NAME=FILE" may hold a "=". The guard catches what this misses.
  for (const std::string& input : command.inputs) {
    inputs.files.push_back(input.substr(input.find('=') + 1));
  }
  return guard_arguments({command.trace}, inputs);
}

Guard guard_files(const CalibrateCommand& command) {
  return guard_arguments({command.output},
                         {{command.model},
                          joined({command.preprocessing.config}, command.statistics),
                          {command.calibration}});
}

Guard guard_files(const CompareCommand& command) {
  return guard_arguments({command.report}, {{command.reference, command.quantized},
                                            {command.labels, command.preprocessing.config},
                                            {command.data}});
}

Guard guard_files(const QuantizeCommand& command) { return guard_files(command, {{command}}); }

Guard guard_files(const QuantizeCommand& flags, const std::vector<ConfiguredModel>& models) {
  std::vector<std::filesystem::path> outputs;
  for (const auto& [command, skip] : models) {
    if (!skip) outputs.emplace_back(command.output);
  }
  Guard guard = std::make_unique<FileGuard>(outputs);
  FileGuard::note_input(flags.config);
  for (const ConfiguredModel& model : models) {
    note(inputs_of(model.command));
    // A profile's name need not be a file's.
    const std::string& profile = model.command.options.profile;
    if (std::filesystem::path(profile).has_extension()) FileGuard::note_input(profile);
  }
  return guard;
}

Guard guard_files(const RunCommand& command, const Session& session,
                  const std::vector<std::filesystem::path>& outputs) {
  Inputs inputs{{command.model}};
  for (const InputArgument& input : parse_input_arguments("--input", command.inputs, session)) {
    inputs.files.push_back(input.value);
  }
  return guard_arguments(outputs, inputs);
}

}  // namespace octet::cli
