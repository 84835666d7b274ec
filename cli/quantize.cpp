// The commands that write models and statistics: quantize, calibrate and unquantize.

#include <fmt/core.h>

#include <map>

#include "commands.h"
#include "comparison.h"
#include "console.h"
#include "outputs.h"
#include "quantize_config.h"

namespace octet::cli {
namespace {

void check_usage(const QuantizeCommand& command) {
  if (command.model.empty()) throw UsageError("MODEL is required");
  if (command.output.empty()) throw UsageError("--output is required");
  const int sources = !command.calibration.empty() + !command.statistics.empty() + command.dynamic;
  if (command.block_size && !command.weight_bits) throw UsageError("--block-size needs --weights");
  if (command.weight_bits && (command.dynamic || !command.statistics.empty())) {
    throw UsageError("--weights takes --calibration, but neither --statistics nor --dynamic");
  }
  if (sources == 0 && !command.weight_bits) {
    throw UsageError("--calibration is required, or --statistics, --dynamic or --weights");
  }
  if (sources > 1) {
    throw UsageError(
        "give only one of --calibration, --statistics and --dynamic; "
        "--validation names samples to check the result on");
  }
  if (command.options.budget.max_drop && command.labels.empty()) {
    throw UsageError("--max-drop needs --labels, and images in a folder for each class");
  }
  if (!command.labels.empty() && command.validation.empty() && command.calibration.empty()) {
    throw UsageError("--labels needs --validation or --calibration");
  }
}

CalibrationStatistics merge_statistics(const std::vector<std::string>& files) {
  CalibrationStatistics all;
  for (const std::string& file : files) all.merge(CalibrationStatistics(file));
  return all;
}

void set_labelled_validation(const QuantizeCommand& command, const Session& session,
                             QuantizeOptions& options) {
  const std::string& folder = command.validation.empty() ? command.calibration : command.validation;
  const Samples all = open_samples(folder, session, command.preprocessing).samples;
  std::map<std::string, int64_t> classes;
  for (const LabelledImage& image : find_labelled_images(folder, load_labels(command.labels))) {
    classes[image.path] = image.index;
  }
  for (size_t i = 0; i < all.size(); ++i) {
    if (!classes.contains(all.name(i))) {
      refuse("{} is not an image in a class folder", all.name(i));
    }
    options.labels.push_back(classes[all.name(i)]);
  }
  options.validation = all;
}

struct Prepared {
  QuantizeOptions options;
  std::optional<SampleFolder> calibration = std::nullopt;
};

Prepared open_data(const QuantizeCommand& command, const CommonOptions& common) {
  Prepared prepared{command.options};
  QuantizeOptions& options = prepared.options;
  options.threads = common.threads;
  options.isa = common.isa;
  options.limits = common.limits;
  const Session session(command.model, common.session_options());
  std::optional<Preprocessing> recipe;
  if (!command.calibration.empty()) {
    prepared.calibration = open_samples(command.calibration, session, command.preprocessing);
    recipe = prepared.calibration->recipe;
  } else if (command.preprocessing != PreprocessingOptions()) {
    recipe = resolve_recipe(session, command.preprocessing);
  }
  if (recipe) options.metadata[kPreprocessingKey] = to_json(*recipe);

  if (!command.labels.empty()) {
    set_labelled_validation(command, session, options);
  } else if (!command.validation.empty()) {
    options.validation = open_samples(command.validation, session, command.preprocessing).samples;
  }
  return prepared;
}

void print_result(const QuantizeCommand& command, const QuantizeResult& result) {
  constexpr size_t kShown = 10;
  fmt::print("Wrote {}: {} of {} layers {} ({})\n", printable(command.output),
             result.quantized_layers, result.quantized_layers + result.float_layers.size(),
             command.weight_bits ? "quantized" : "in int8", result.recipe);
  size_t shown = 0;
  for (const auto& [name, reason] : result.float_layers) {
    if (++shown > kShown) break;
    fmt::print("  {} stays in float: {}\n", printable(name), reason);
  }
  if (shown > kShown) fmt::print("  and {} more\n", result.float_layers.size() - kShown);
  if (result.check.samples == 0) {
    fmt::print("It loads. To run it too, give --validation.\n");
  } else if (result.check.made_up) {
    fmt::print("Checked on made-up inputs; --validation takes real ones:\n");
  } else {
    fmt::print("Checked on {} samples:\n", result.check.samples);
  }
  print_headlines(result.check);
}

QuantizeResult write_quantized(const QuantizeCommand& command, const Prepared& prepared) {
  const QuantizeOptions& options = prepared.options;
  const Samples samples = prepared.calibration ? prepared.calibration->samples : Samples();
  if (command.weight_bits) {
    const WeightFormat format{*command.weight_bits,
                              command.block_size.value_or(WeightFormat().block_size)};
    return quantize_weights(command.model, format, samples, command.output, options);
  }
  if (command.dynamic) return quantize_dynamic(command.model, command.output, options);
  if (prepared.calibration) return quantize(command.model, samples, command.output, options);
  return quantize(command.model, merge_statistics(command.statistics), command.output, options);
}

Json quantize_model(const QuantizeCommand& command, const CommonOptions& common) {
  Prepared prepared = open_data(command, common);
  ProgressBar bar;
  prepared.options.progress = bar.callback();
  QuantizeResult result = write_quantized(command, prepared);
  bar.clear();
  if (!common.json) print_result(command, result);
  std::fflush(stdout);
  for (const std::string& warning : result.warnings) warn(warning);
  if (prepared.calibration && !prepared.calibration->skipped->empty()) {
    warn(fmt::format("skipped {} of {} images", prepared.calibration->skipped->size(),
                     prepared.calibration->samples.size()));
  }

  Json float_layers = Json::object();
  for (const auto& [name, reason] : result.float_layers) float_layers.set(name, reason);
  Json check = to_json(result.check, prepared.options.validation);
  check.set("made_up", result.check.made_up);
  return Json::object({{"model", command.model},
                       {"output", command.output},
                       {"recipe", result.recipe},
                       {"quantized_layers", result.quantized_layers},
                       {"float_layers", float_layers},
                       {"check", check},
                       {"collapsed", result.collapsed},
                       {"warnings", Json::list(result.warnings)},
                       {"skipped", prepared.calibration ? Json::list(*prepared.calibration->skipped)
                                                        : Json::list()}});
}

void quantize_listed(const QuantizeCommand& flags, const CommonOptions& common) {
  if (!flags.model.empty() || !flags.output.empty()) {
    throw UsageError("with --config, the file names the models and their outputs");
  }
  const std::vector<ConfiguredModel> models = load_config(flags);
  for (const ConfiguredModel& model : models) {
    if (!model.skip) check_usage(model.command);
  }
  const Guard guard = guard_files(flags, models);
  Json results = Json::list();
  for (const auto& [command, skip] : models) {
    if (!skip) {
      results.append(quantize_model(command, common));
      continue;
    }
    results.append(Json::object({{"model", command.model}, {"skip", true}}));
    if (!common.json) fmt::print("Skipped {}\n", printable(command.model));
  }
  if (common.json) results.print();
}

void report_output(const std::string& output, const CommonOptions& common) {
  if (common.json) return Json::object({{"output", output}}).print();
  fmt::print("Wrote {}\n", printable(output));
}

}  // namespace

void execute(const QuantizeCommand& command, const CommonOptions& common) {
  if (!command.config.empty()) return quantize_listed(command, common);
  check_usage(command);
  const Guard guard = guard_files(command);
  const Json result = quantize_model(command, common);
  if (common.json) result.print();
}

void execute(const CalibrateCommand& command, const CommonOptions& common) {
  if (command.calibration.empty() && command.statistics.empty()) {
    throw UsageError("--calibration or --statistics is required");
  }
  const Guard guard = guard_files(command);
  CalibrationStatistics statistics = merge_statistics(command.statistics);
  if (!command.calibration.empty()) {
    const SampleFolder data =
        open_samples(command.calibration, Session(command.model, common.session_options()),
                     command.preprocessing);
    ProgressBar bar;
    statistics.merge(calibrate(command.model, data.samples,
                               {.threads = common.threads,
                                .isa = common.isa,
                                .limits = common.limits,
                                .progress = bar.callback()}));
  }
  statistics.save(command.output);
  report_output(command.output, common);
}

void execute(const UnquantizeCommand& command, const CommonOptions& common) {
  if (command.nodes.empty()) throw UsageError("--node, --node-regex or --node-op is required");
  remove_quantizers(command.model, command.nodes, command.output, common.limits);
  report_output(command.output, common);
}

}  // namespace octet::cli
