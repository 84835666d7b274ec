#include <fmt/core.h>

#include <algorithm>

#include "commands.h"
#include "comparison.h"
#include "console.h"
#include "outputs.h"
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
                            {"effect", layer.effect},
                            {"provider", layer.provider},
                            {"kernel", layer.kernel},
                            {"median_ms", layer.milliseconds},
                            {"reason", layer.reason}});
  if (layer.quantized) {
    json.set("range", Json::list(std::vector<double>{layer.quantized->low, layer.quantized->high}));
  }
  return json;
}

Json to_json(const OutputFigures& figures, Json json) {
  for (const auto& [key, figure] : {std::pair{"agreement", figures.agreement},
                                    {"mean_kl", figures.mean_kl},
                                    {"iou", figures.iou},
                                    {"mean_cosine", figures.mean_cosine},
                                    {"worst_cosine", figures.worst_cosine}}) {
    if (figure) json.set(key, *figure);
  }
  json.set("sqnr_db", figures.sqnr_db);
  if (!figures.iou) return json;
  json.set("reference_found", figures.reference_found);
  json.set("quantized_found", figures.quantized_found);
  return json;
}

Json to_json(const OutputComparison& output, const Samples& samples) {
  Json json = to_json(output.figures,
                      Json::object({{"name", output.name}, {"kind", to_string(output.kind)}}));
  json.set("shortfall", output.shortfall.empty() ? Json() : Json(output.shortfall));
  if (samples.size() == 0) return json;
  Json worst = Json::list();
  for (const WorstSample& sample : output.worst) {
    worst.append(to_json(sample.figures, Json::object({{"file", samples.name(sample.index)}})));
  }
  json.set("worst", worst);
  return json;
}

void print_worst_samples(const Comparison& comparison, const Samples& samples) {
  constexpr size_t kShown = 3;
  for (const auto& [names, output] : summarize_outputs(comparison)) {
    if (output.worst.empty()) continue;
    fmt::print("\nThe worst samples for {}:\n", printable(names));
    Table table("<<");
    for (size_t i = 0; i < std::min(kShown, output.worst.size()); ++i) {
      const WorstSample& sample = output.worst[i];
      table.add({samples.name(sample.index), figures_in_line(output.kind, sample.figures)});
    }
    table.print();
  }
}

void print_worst_layers(std::vector<LayerComparison> layers) {
  constexpr size_t kShown = 5;
  if (layers.empty()) return;
  std::stable_sort(layers.begin(), layers.end(), does_more_harm);
  layers.resize(std::min(kShown, layers.size()));
  fmt::print("\nThe layers that add most error, by their share of it and by SQNR in dB:\n");
  Table table("<<>>><");
  table.add({"layer", "op", "effect", "alone", "so far", "input"});
  for (const LayerComparison& layer : layers) {
    table.add({layer.name, layer.op_type, fmt::format("{:.1f}%", 100 * layer.effect),
               fmt::format("{:.1f}", layer.alone_sqnr_db), fmt::format("{:.1f}", layer.sqnr_db),
               layer.input});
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

}  // namespace

std::string describe_size(uint64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size >= 1e9) return fmt::format("{:.2f} GB", size / 1e9);
  return size < 1e6 ? fmt::format("{:.1f} kB", size / 1e3) : fmt::format("{:.1f} MB", size / 1e6);
}

std::vector<OutputSummary> summarize_outputs(const Comparison& comparison) {
  constexpr size_t kMostSignals = 4, kMostNames = 3;
  std::vector<const OutputComparison*> signals, detections;
  for (const OutputComparison& output : comparison.outputs) {
    if (output.kind == OutputKind::Signal) signals.push_back(&output);
    if (output.kind == OutputKind::Detections) detections.push_back(&output);
  }
  const auto sqnr = [](const OutputComparison* output) { return output->figures.sqnr_db; };
  std::vector<OutputSummary> summaries;
  for (const OutputComparison& output : comparison.outputs) {
    std::string names = output.name;
    if (output.kind == OutputKind::Detections) {
      if (&output != detections[0]) continue;
      const size_t named = std::min(kMostNames, detections.size());
      for (size_t i = 1; i < named; ++i) names += ", " + detections[i]->name;
      if (named < detections.size())
        names += fmt::format(" and {} more", detections.size() - named);
    } else if (output.kind == OutputKind::Signal && signals.size() > kMostSignals) {
      if (&output != std::ranges::min(signals, {}, sqnr)) continue;
      names += fmt::format(", the worst of {}", signals.size());
    }
    summaries.push_back({names, output});
  }
  return summaries;
}

std::vector<std::pair<std::string, std::string>> describe_figures(OutputKind kind,
                                                                  const OutputFigures& f) {
  const bool detects = kind == OutputKind::Detections;
  std::vector<std::pair<std::string, std::string>> figures;
  if (f.agreement) {
    const char* name = detects                         ? "boxes matched"
                       : kind == OutputKind::Decisions ? "decisions agreeing"
                                                       : "top-1 agreement";
    // Only full agreement reads as 100%.
    const double shown = *f.agreement < 1 ? std::min(*f.agreement, 0.999) : 1;
    figures.emplace_back(name, fmt::format("{:.1f}%", 100 * shown));
  }
  if (f.mean_kl) figures.emplace_back("mean KL", fmt::format("{:.3g}", *f.mean_kl));
  if (f.iou) figures.emplace_back("IoU", fmt::format("{:.3f}", *f.iou));
  if (detects || kind == OutputKind::Decisions) {
    figures.emplace_back(detects ? "boxes found" : "positives",
                         fmt::format("{}, from {}", f.quantized_found, f.reference_found));
  }
  if (f.mean_cosine) figures.emplace_back("mean cosine", fmt::format("{:.5f}", *f.mean_cosine));
  if (f.worst_cosine) figures.emplace_back("worst cosine", fmt::format("{:.5f}", *f.worst_cosine));
  if (!detects) figures.emplace_back("SQNR", fmt::format("{:.1f} dB", f.sqnr_db));
  return figures;
}

std::string figures_in_line(OutputKind kind, const OutputFigures& figures) {
  std::vector<std::string> parts;
  for (const auto& [name, figure] : describe_figures(kind, figures)) {
    parts.push_back(fmt::format("{} {}", name, figure));
  }
  return join(parts, "; ");
}

std::vector<std::pair<std::string, std::string>> headlines(const Comparison& c) {
  const std::string size = fmt::format("{}, from {}", describe_size(c.quantized.file_bytes),
                                       describe_size(c.reference.file_bytes));
  if (c.samples == 0) return {{"size", size}};
  return {{"size", size},
          {"speed-up", fmt::format("{:.2f}x, {:.3g} ms from {:.3g} ms", c.speedup(),
                                   c.quantized.milliseconds, c.reference.milliseconds)}};
}

void print_headlines(const Comparison& comparison) {
  Table table("<<");
  for (const auto& [names, output] : summarize_outputs(comparison)) {
    table.add({"output", fmt::format("{}, judged as {}", names, to_string(output.kind))});
    for (const auto& [name, figure] : describe_figures(output.kind, output.figures)) {
      table.add({"  " + name, figure});
    }
    if (output.shortfall.empty()) continue;
    const char* missed =
        comparison.made_up ? "unknown without --validation; on made-up inputs, " : "MISSED: ";
    table.add({"  quality floor", missed + output.shortfall});
  }
  for (const auto& [name, figure] : headlines(comparison)) table.add({name, figure});
  table.print();
}

Json to_json(const Comparison& comparison, const Samples& samples) {
  Json json = Json::object({{"samples", comparison.samples},
                            {"reference", to_json(comparison.reference)},
                            {"quantized", to_json(comparison.quantized)}});
  if (comparison.samples == 0) return json;
  // NaN, where no output has such a figure, is written as null.
  json.set("top1_agreement", comparison.top1_agreement);
  json.set("mean_kl", comparison.mean_kl);
  json.set("sqnr_db", comparison.sqnr_db);
  json.set("speedup", comparison.speedup());
  Json outputs = Json::list();
  for (const OutputComparison& output : comparison.outputs)
    outputs.append(to_json(output, samples));
  json.set("outputs", outputs);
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
  const Guard guard = guard_files(command);
  const std::vector<Label> labels =
      command.labels.empty() ? std::vector<Label>{} : load_labels(command.labels);
  const SampleFolder data = open_data(command, common);
  ProgressBar bar;
  const Comparison comparison =
      compare(command.reference, command.quantized, data.samples,
              {common.threads, common.isa, common.limits, bar.callback(),
               static_cast<size_t>(command.layer_samples), command.output_kinds});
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
  print_worst_samples(comparison, data.samples);
  print_worst_layers(comparison.layers);
  if (!command.report.empty()) fmt::print("\nWrote {}\n", printable(command.report));
}

}  // namespace octet::cli
