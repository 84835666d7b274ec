#pragma once

#include <octet/export.h>
#include <octet/limits.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

namespace octet {

/// What a model says about itself, besides `Session::metadata`.
struct ModelInfo {
  std::string producer;
  std::string graph_name;
  std::string domain;
  std::string description;
  int64_t version = 0;
  std::string graph_description = {};
};

/// Both step over the model's nodes and weights, so they check neither, and come near no limit.
OCTET_API ModelInfo read_model_info(const std::filesystem::path& model, const Limits& limits = {});
OCTET_API ModelInfo read_model_info(std::span<const std::byte> model, const Limits& limits = {});

}  // namespace octet
