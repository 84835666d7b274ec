#include <octet/model_info.h>

#include "session/read_within.h"

namespace octet {
namespace {

ModelInfo info_of(const Model& model) {
  return {model.producer, model.graph.name, model.domain, model.description, model.model_version};
}

}  // namespace

ModelInfo read_model_info(const std::filesystem::path& model, const Limits& limits) {
  return info_of(load_within(limits, model));
}

ModelInfo read_model_info(std::span<const std::byte> model, const Limits& limits) {
  return info_of(
      read_within(limits, [&](const ReadLimits& bounds) { return parse_model(model, bounds); }));
}

}  // namespace octet
