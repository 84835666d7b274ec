#include "quant/common/profile.h"

namespace octet::quant {
namespace {

constexpr std::string_view kCpu = R"({
  "version": 1,
  "activations": {"type": "uint8", "symmetric": false},
  "weights": {"bits": 8, "per_channel": true},
  "bias": "int32",
  "quantize_slow_layers": false,
  "quantize_outputs": false,
  "operators": {
    "always": ["Conv", "ConvTranspose", "Gemm", "MatMul"],
    "weights": ["Gather", "GRU", "LSTM"],
    "after_quantized": ["AveragePool", "GlobalAveragePool"],
    "between_quantized": ["Add", "BatchNormalization", "Clip", "Div", "Elu", "Erf", "Gelu",
                          "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Mul", "PRelu",
                          "ReduceMean", "Relu", "Sigmoid", "Softplus", "Sub", "Sum", "Swish",
                          "Tanh"],
    "shared_scale": ["Concat", "DepthToSpace", "Flatten", "GlobalMaxPool", "MaxPool", "Pad",
                     "Reshape", "Resize", "Slice", "SpaceToDepth", "Split", "Squeeze",
                     "Transpose", "Unsqueeze", "Upsample"]
  },
  "fused": ["BatchNormalization", "Clip", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "PRelu",
            "Relu", "Residual", "ScaleShift", "Sigmoid", "Swish"]
})";

// ONNX Runtime, like the QOperator format, has integer layers only with an integer output.
constexpr std::string_view kOnnxRuntime = R"({
  "version": 1,
  "base": "cpu",
  "quantize_outputs": true,
  "dynamic": "tensor",
  "fused": ["Clip", "Relu"]
})";

constexpr std::string_view kTensorRt = R"({
  "version": 1,
  "activations": {"type": "int8", "symmetric": true},
  "weights": {"bits": 8, "per_channel": true},
  "bias": "float32",
  "quantize_outputs": false,
  "operators": {
    "always": ["AveragePool", "Conv", "ConvTranspose", "Gemm", "GlobalAveragePool", "MatMul"],
    "shortcut": ["Add"],
    "no_layer_before": ["BatchNormalization"],
    "no_layer_after": ["MaxPool"]
  },
  "fused": ["BatchNormalization", "Clip", "Gelu", "HardSwish", "LeakyRelu", "PRelu", "Relu",
            "ScaleShift", "Swish"]
})";

}  // namespace

Rule Profile::rule(const Node& node) const {
  const auto entry = operators.find(node.op_type);
  return node.domain.empty() && entry != operators.end() ? entry->second : Rule::Never;
}

std::string_view builtin_profile(std::string_view name) {
  if (name == "cpu") return kCpu;
  if (name == "onnxruntime") return kOnnxRuntime;
  if (name == "tensorrt") return kTensorRt;
  return {};
}

}  // namespace octet::quant
