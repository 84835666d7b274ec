#include "quantize_config.h"

#include <fmt/core.h>

#include <fstream>
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

namespace octet::cli {
namespace {

using Object = nlohmann::json::object_t;

template <typename Value>
Value choose(const std::vector<std::pair<const char*, Value>>& choices, const std::string& key,
             const std::string& name) {
  for (const auto& [choice, value] : choices) {
    if (name == choice) return value;
  }
  refuse("unknown {} '{}'", key, name);
}

NodeSelector read_selector(const Object& rule) {
  NodeSelector selector;
  if (rule.contains("op")) selector = parse_operator_rule(rule.at("op"));
  for (const auto& [key, value] : rule) {
    if (key == "name") {
      selector.name = value;
    } else if (key == "regex") {
      selector.pattern = value;
    } else if (key == "first_convs") {
      if (!value.is_number_unsigned() || value == 0) refuse("first_convs must be 1 or more");
      selector.first_convolutions = value;
    } else if (key != "op") {
      refuse("unknown key '{}' in an ignore rule", key);
    }
  }
  return selector;
}

ConfiguredModel read_model(const Object& entry, const QuantizeCommand& flags) {
  const std::filesystem::path folder = std::filesystem::path(flags.config).parent_path();
  ConfiguredModel model{flags};
  QuantizeCommand& command = model.command;
  command.config.clear();
  const std::map<std::string, std::string*> paths = {
      {"model", &command.model},
      {"output", &command.output},
      {"calibration", &command.calibration},
      {"validation", &command.validation},
      {"labels", &command.labels},
      {"preprocessing", &command.preprocessing.config}};
  AccuracyBudget& budget = command.options.budget;
  const std::map<std::string, std::optional<double>*> limits = {
      {"max_kl", &budget.max_kl},
      {"min_agreement", &budget.min_agreement},
      {"max_drop", &budget.max_drop}};
  for (const auto& [key, value] : entry) {
    if (paths.contains(key)) {
      *paths.at(key) = folder / value.get<std::string>();
    } else if (limits.contains(key)) {
      *limits.at(key) = value.get<double>();
    } else if (key == "skip" || key == "dynamic") {
      (key == "skip" ? model.skip : command.dynamic) = value;
    } else if (key == "format") {
      command.options.format = choose(format_names(), key, value);
    } else if (key == "method") {
      command.options.method = choose(method_names(), key, value);
    } else if (key == "profile") {
      const std::string name = value;
      command.options.profile = name.ends_with(".json") ? (folder / name).string() : name;
    } else if (key == "ignore") {
      for (const Object& rule : value.get<std::vector<Object>>()) {
        command.options.ignore.push_back(read_selector(rule));
      }
    } else {
      refuse("unknown key '{}'", key);
    }
  }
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
  kinds[name] = choose(output_kind_names(), "output kind", rule.substr(equals + 1));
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
  std::ifstream file(flags.config);
  if (!file) throw Error(ErrorCode::Io, "cannot read " + flags.config);
  try {
    const nlohmann::json config = nlohmann::json::parse(file);
    if (config.at("version") != 1) refuse("this octet reads version 1");
    std::vector<ConfiguredModel> models;
    for (const Object& entry : config.at("models").get<std::vector<Object>>()) {
      models.push_back(read_model(entry, flags));
    }
    if (config.size() != 2) refuse("the only keys are 'version' and 'models'");
    require_distinct_outputs(models);
    return models;
  } catch (const std::exception& error) {
    refuse("{}: {}", flags.config, error.what());
  }
}

}  // namespace octet::cli
