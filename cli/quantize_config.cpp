#include "quantize_config.h"

#include <fmt/core.h>

#include <set>
#include <sstream>

#include "runtime/formats/json_fields.h"
#include "runtime/platform/program.h"

namespace octet::cli {
namespace {

/// Reads each object of a list, and names the one that is at fault.
void read_each(const std::string& key, const std::vector<Fields>& list, const auto& read) {
  for (size_t i = 0; i < list.size(); ++i) {
    read_part(fmt::format("{}[{}]", key, i), [&] { read(list[i]); });
  }
}

NodeSelector read_selector(const Fields& rule) {
  rule.allow_only({"name", "regex", "op", "first_convs"});
  NodeSelector selector;
  try {
    if (rule.has("op")) selector = parse_operator_rule(rule.get<std::string>("op"));
  } catch (const UsageError& error) {
    refuse("{}", error.what());
  }
  selector.name = rule.get<std::string>("name", "");
  selector.pattern = rule.get<std::string>("regex", "");
  if (rule.has("first_convs")) {
    const int count = rule.get<int>("first_convs");
    if (count < 1) Fields::refuse("first_convs", "1 or more");
    selector.first_convolutions = count;
  }
  return selector;
}

void read_paths(const Fields& entry, const std::filesystem::path& folder,
                QuantizeCommand& command) {
  for (const auto& [key, path] : {std::pair{"model", &command.model},
                                  {"output", &command.output},
                                  {"calibration", &command.calibration},
                                  {"validation", &command.validation},
                                  {"labels", &command.labels},
                                  {"preprocessing", &command.preprocessing.config}}) {
    if (entry.has(key)) *path = folder / entry.get<std::string>(key);
  }
  if (!entry.has("profile")) return;
  const auto name = entry.get<std::string>("profile");
  command.options.profile =
      std::filesystem::path(name).has_extension() ? (folder / name).string() : name;
}

void read_options(const Fields& entry, QuantizeOptions& options) {
  const auto read_choice = [&](const std::string& key, auto& target, const auto& choices) {
    if (entry.has(key)) target = Fields::choose(key, entry.get<std::string>(key), choices);
  };
  read_choice("format", options.format, format_names());
  read_choice("method", options.method, method_names());
  entry.read("max_kl", options.budget.max_kl);
  entry.read("min_agreement", options.budget.min_agreement);
  entry.read("max_drop", options.budget.max_drop);
  entry.read("min_cosine", options.budget.min_cosine);
  entry.read("min_iou", options.budget.min_iou);
  entry.read("min_sqnr", options.budget.min_sqnr);
  options.all_int8 = entry.get("all_int8", options.all_int8);
  for (const std::string& rule : entry.get("output_kinds", std::vector<std::string>())) {
    add_output_kind(rule, options.output_kinds);
  }
  read_each("ignore", entry.get("ignore", std::vector<Fields>()),
            [&](const Fields& rule) { options.ignore.push_back(read_selector(rule)); });
}

ConfiguredModel read_model(const Fields& entry, const QuantizeCommand& flags) {
  entry.allow_only({"model",         "output",     "calibration", "validation", "labels",
                    "preprocessing", "profile",    "skip",        "dynamic",    "weights",
                    "block_size",    "format",     "method",      "max_kl",     "min_agreement",
                    "max_drop",      "min_cosine", "min_iou",     "min_sqnr",   "all_int8",
                    "output_kinds",  "ignore"});
  ConfiguredModel model{flags, entry.get("skip", false)};
  QuantizeCommand& command = model.command;
  command.config.clear();
  command.dynamic = entry.get("dynamic", command.dynamic);
  entry.read("weights", command.weight_bits);
  entry.read("block_size", command.block_size);
  read_paths(entry, std::filesystem::path(flags.config).parent_path(), command);
  read_options(entry, command.options);
  if (command.model.empty()) refuse("an entry has no 'model'");
  if (command.output.empty() && !model.skip) refuse("{} has no 'output'", command.model);
  return model;
}

void require_distinct_outputs(const std::vector<ConfiguredModel>& models) {
  std::set<std::filesystem::path> taken;
  for (const ConfiguredModel& model : models) {
    taken.insert(std::filesystem::weakly_canonical(std::filesystem::absolute(model.command.model)));
  }
  for (const auto& [command, skip] : models) {
    if (skip) continue;
    const auto output =
        std::filesystem::weakly_canonical(std::filesystem::absolute(command.output));
    if (!taken.insert(output).second) {
      refuse("the output {} is also another output or a model", command.output);
    }
  }
}

}  // namespace

std::vector<std::pair<const char*, QuantizedFormat>> format_names() {
  return {{"qdq", QuantizedFormat::Qdq}, {"qoperator", QuantizedFormat::QOperator}};
}

std::vector<std::pair<const char*, CalibrationMethod>> method_names() {
  return {{"auto", CalibrationMethod::Auto},
          {"minmax", CalibrationMethod::MinMax},
          {"percentile", CalibrationMethod::Percentile},
          {"entropy", CalibrationMethod::Entropy},
          {"mse", CalibrationMethod::Mse}};
}

std::vector<std::pair<const char*, OutputKind>> output_kind_names() {
  return {{"classes", OutputKind::Classes},       {"decisions", OutputKind::Decisions},
          {"embeddings", OutputKind::Embeddings}, {"detections", OutputKind::Detections},
          {"tokens", OutputKind::Tokens},         {"signal", OutputKind::Signal}};
}

void add_output_kind(const std::string& rule, OutputKinds& kinds) {
  const size_t equals = rule.rfind('=');
  const std::string name = equals == std::string::npos ? "" : rule.substr(0, equals);
  kinds[name] = Fields::choose("output kind", rule.substr(equals + 1), output_kind_names());
}

NodeSelector parse_operator_rule(const std::string& text) {
  NodeSelector selector;
  std::istringstream parts(text);
  std::getline(parts, selector.op_type, ':');
  for (std::string part; std::getline(parts, part, ':');) {
    const size_t equals = part.find('=');
    if (equals == std::string::npos) {
      throw UsageError(fmt::format("'{}' is not of the form TYPE:ATTRIBUTE=VALUE", text));
    }
    selector.attributes[part.substr(0, equals)] = part.substr(equals + 1);
  }
  return selector;
}

std::vector<ConfiguredModel> load_config(const QuantizeCommand& flags) {
  const std::string text = read_whole_file(flags.config, kMaxSettingsBytes);
  return read_part(flags.config, [&] {
    const auto json = parse_settings(text);
    const Fields config = Fields::of_file(json);
    if (config.get<int>("version") != 1) refuse("this octet reads version 1");
    config.allow_only({"version", "models"});
    std::vector<ConfiguredModel> models;
    read_each("models", config.get<std::vector<Fields>>("models"),
              [&](const Fields& entry) { models.push_back(read_model(entry, flags)); });
    require_distinct_outputs(models);
    return models;
  });
}

}  // namespace octet::cli
