#include "test/session/fixture.h"

#include <unistd.h>

#include "runtime/formats/onnx_file.h"

namespace octet::test {

Session SessionFixture::open(Graph graph, const SessionOptions& options) {
  struct TemporaryFile {
    std::filesystem::path path = std::filesystem::temp_directory_path() /
                                 ("octet-session-" + std::to_string(::getpid()) + ".onnx");
    ~TemporaryFile() { ::unlink(path.c_str()); }
  };
  const TemporaryFile file;
  if (!graph.inputs.empty()) graph[graph.inputs[0]].name = "x";
  Model model;
  model.graph = std::move(graph);
  model.opsets[""] = 21;
  model.metadata["purpose"] = "test";
  save_model(model, file.path);
  return Session(file.path, options);
}

Graph SessionFixture::small_network(bool quantized) {
  const auto activation = [&](ValueId x) {
    if (!quantized) return x;
    const ValueId scale = constant(make_scalar(0.05F));
    const ValueId zero = constant(make_scalar<uint8_t>(100));
    return node("DequantizeLinear", {node("QuantizeLinear", {x, scale, zero}), scale, zero});
  };
  const auto weights = [&](const Shape& shape) {
    if (!quantized) return constant(random_floats(random, shape, -0.2F, 0.2F));
    return node("DequantizeLinear", {constant(random_bytes(random, DataType::Int8, shape)),
                                     constant(make_scalar(0.002F))});
  };
  const auto conv = [&](ValueId x, int64_t inputs, int64_t groups) {
    const ValueId y = node("Conv", {x, weights({32, inputs / groups, 3, 3}), noise({32})},
                           {{"pads", Ints{1, 1, 1, 1}}, {"group", groups}});
    return activation(node("Relu", {y}));
  };
  const ValueId stem = conv(activation(floats({-1, 8, -1, -1})), 8, 1);
  const ValueId sum = activation(node("Add", {conv(conv(stem, 32, 32), 32, 1), stem}));
  const ValueId features = node("Flatten", {activation(node("GlobalAveragePool", {sum}))});
  const ValueId logits = node("Gemm", {features, weights({10, 32})}, {{"transB", int64_t{1}}});
  return finish({node("Softmax", {logits})});
}

void check_error(ErrorCode code, const std::string& words, const std::function<void()>& action) {
  try {
    action();
    FAIL_CHECK("nothing was thrown in place of: ", words);
  } catch (const Error& error) {
    const std::string message = error.what();
    INFO(message);
    CHECK(error.code() == code);
    CHECK(message.find(words) != std::string::npos);
  }
}

}  // namespace octet::test
