#pragma once

// The two halves of `octet::compare`.

#include <octet/compare.h>

#include "quant/driver/engine_factory.h"

namespace octet::quant {

struct ComparedOutputs {
  Comparison comparison;  ///< Everything but the layers.
  std::string collapse;   ///< As `OutputError::collapse`.
};

ComparedOutputs compare_outputs(const std::filesystem::path& reference,
                                const std::filesystem::path& quantized, const Samples& data,
                                const OutputKinds& kinds, const EngineFactory& engines);

/// On the first `count` usable samples. Leaves out a layer that the two models do not both have.
std::vector<LayerComparison> compare_layers(const std::filesystem::path& reference,
                                            const std::filesystem::path& quantized,
                                            const Samples& data, size_t count,
                                            const OutputKinds& kinds, const EngineFactory& engines);

}  // namespace octet::quant
