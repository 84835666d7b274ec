#pragma once

// The quantizer's settings as people write them, in flags and in `--config` files.

#include <string>
#include <utility>
#include <vector>

#include "commands.h"

namespace octet::cli {

std::vector<std::pair<const char*, QuantizedFormat>> format_names();
std::vector<std::pair<const char*, CalibrationMethod>> method_names();
std::vector<std::pair<const char*, OutputKind>> output_kind_names();

/// `rule` is "KIND" or "NAME=KIND".
void add_output_kind(const std::string& rule, OutputKinds& kinds);

/// "TYPE", or "TYPE:ATTRIBUTE=VALUE:ATTRIBUTE=VALUE".
NodeSelector parse_operator_rule(const std::string& text);

struct ConfiguredModel {
  QuantizeCommand command;
  bool skip = false;
};

/// The models listed in `flags.config`. The flags give whatever an entry leaves out.
std::vector<ConfiguredModel> load_config(const QuantizeCommand& flags);

}  // namespace octet::cli
