#include <octet/model_info.h>

#include "runtime/onnx_file.h"

namespace octet {
namespace {

ModelInfo info_of(const Model& model) {
  return {model.producer, model.graph.name, model.domain, model.description, model.model_version};
}

}  // namespace

ModelInfo read_model_info(const std::filesystem::path& model) { return info_of(load_model(model)); }

ModelInfo read_model_info(std::span<const std::byte> model) { return info_of(parse_model(model)); }

}  // namespace octet
