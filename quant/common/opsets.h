#pragma once

namespace octet::quant {

/// The first opset with a scale for each channel; every quantized model is raised to it.
constexpr int kQuantizedOpset = 13;
/// Below this, 16-bit quantizers are ONNX Runtime's own operators.
constexpr int kFirst16BitOpset = 21;

}  // namespace octet::quant
