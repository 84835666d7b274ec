#include <fmt/core.h>

#include <algorithm>
#include <filesystem>

#include "commands.h"
#include "comparison.h"
#include "console.h"
#include "runtime/platform/program.h"

namespace octet::cli {
namespace {

Json to_json(const ModelCost& cost) {
  return Json::object({{"min_ms", cost.milliseconds}, {"bytes", cost.file_bytes}});
}

Json to_json(const LayerComparison& layer) {
  Json json = Json::object({{"name", layer.name},
                            {"op", layer.op_type},
                            {"input", layer.input},
                            {"sqnr_db", layer.sqnr_db},
                            {"alone_sqnr_db", layer.alone_sqnr_db},
                            {"provider", layer.provider},
                            {"kernel", layer.kernel},
                            {"median_ms", layer.milliseconds},
                            {"reason", layer.reason}});
  if (layer.quantized) {
    json.set("range", Json::list(std::vector<double>{layer.quantized->low, layer.quantized->high}));
  }
  return json;
}

void print_worst_layers(std::vector<LayerComparison> layers) {
  constexpr size_t kShown = 5;
  if (layers.empty()) return;
  std::stable_sort(layers.begin(), layers.end(),
                   [](const auto& a, const auto& b) { return a.alone_sqnr_db < b.alone_sqnr_db; });
  layers.resize(std::min(kShown, layers.size()));
  fmt::print("\nThe layers that add most error, by SQNR in dB:\n");
  Table table("<<>><");
  table.add({"layer", "op", "alone", "so far", "input"});
  for (const LayerComparison& layer : layers) {
    table.add({layer.name, layer.op_type, fmt::format("{:.1f}", layer.alone_sqnr_db),
               fmt::format("{:.1f}", layer.sqnr_db), layer.input});
  }
  table.print();
}

/// The images must be prepared as they were for calibration, which only the quantized model
/// records.
SampleFolder open_data(const CompareCommand& command, const CommonOptions& common) {
  const Session quantized(command.quantized, common.session_options());
  if (quantized.metadata().contains(kPreprocessingKey)) {
    return open_samples(command.data, quantized, command.preprocessing);
  }
  return open_samples(command.data, Session(command.reference, common.session_options()),
                      command.preprocessing);
}

/// Fails now rather than after the work.
void check_report_path(const CompareCommand& command) {
  for (const std::string& input : {command.reference, command.quantized, command.labels}) {
    if (std::error_code missing; std::filesystem::equivalent(input, command.report, missing)) {
      throw UsageError("--report would replace " + input);
    }
  }
  const std::filesystem::path folder = std::filesystem::absolute(command.report).parent_path();
  if (!std::filesystem::is_directory(folder)) {
    throw Error(ErrorCode::Io, fmt::format("cannot write {}: there is no folder {}", command.report,
                                           folder.string()));
  }
}

}  // namespace

std::string describe_size(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  return size < 1e6 ? fmt::format("{:.1f} kB", size / 1e3) : fmt::format("{:.1f} MB", size / 1e6);
}

std::vector<std::pair<std::string, std::string>> headlines(const Comparison& c) {
  const std::string size = fmt::format("{}, from {}", describe_size(c.quantized.file_bytes),
                                       describe_size(c.reference.file_bytes));
  if (c.samples == 0) return {{"size", size}};
  return {{"top-1 agreement", fmt::format("{:.1f}%", 100 * c.top1_agreement)},
          {"mean KL", fmt::format("{:.3g}", c.mean_kl)},
          {"SQNR", fmt::format("{:.1f} dB", c.sqnr_db)},
          {"size", size},
          {"speed-up", fmt::format("{:.2f}x, {:.3g} ms from {:.3g} ms", c.speedup(),
                                   c.quantized.milliseconds, c.reference.milliseconds)}};
}

void print_headlines(const Comparison& comparison) {
  Table table("<<");
  for (const auto& [name, figure] : headlines(comparison)) table.add({name, figure});
  table.print();
}

Json to_json(const Comparison& comparison, const Samples& samples) {
  Json json = Json::object({{"samples", comparison.samples},
                            {"reference", to_json(comparison.reference)},
                            {"quantized", to_json(comparison.quantized)}});
  if (comparison.samples == 0) return json;
  json.set("top1_agreement", comparison.top1_agreement);
  json.set("mean_kl", comparison.mean_kl);
  json.set("sqnr_db", comparison.sqnr_db);
  json.set("speedup", comparison.speedup());
  if (samples.size() == 0) return json;
  Json changed = Json::list();
  for (const ChangedSample& sample : comparison.changed) {
    changed.append(Json::object({{"file", samples.name(sample.index)},
                                 {"reference", sample.reference_class},
                                 {"quantized", sample.quantized_class}}));
  }
  json.set("changed", changed);
  Json layers = Json::list();
  for (const LayerComparison& layer : comparison.layers) layers.append(to_json(layer));
  json.set("layers", layers);
  return json;
}

void execute(const CompareCommand& command, const CommonOptions& common) {
  if (!command.report.empty()) check_report_path(command);
  const std::vector<Label> labels =
      command.labels.empty() ? std::vector<Label>{} : load_labels(command.labels);
  const SampleFolder data = open_data(command, common);
  ProgressBar bar;
  const Comparison comparison = compare(command.reference, command.quantized, data.samples,
                                        {common.threads, common.isa, common.limits, bar.callback(),
                                         static_cast<size_t>(command.layer_samples)});
  bar.clear();
  if (!command.report.empty()) {
    write_file_atomically(command.report, render_report({command.reference, command.quantized,
                                                         comparison, data, labels}));
  }
  if (common.json) {
    Json json = to_json(comparison, data.samples);
    json.set("skipped", Json::list(*data.skipped));
    return json.print();
  }
  fmt::print("On {} samples{}:\n", comparison.samples,
             data.skipped->empty() ? "" : fmt::format(", with {} skipped", data.skipped->size()));
  print_headlines(comparison);
  print_worst_layers(comparison.layers);
  if (!command.report.empty()) fmt::print("\nWrote {}\n", printable(command.report));
}

}  // namespace octet::cli
