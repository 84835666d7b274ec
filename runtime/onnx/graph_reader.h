#pragma once

#include "runtime/graph.h"
#include "runtime/onnx/tensor_reader.h"
#include "runtime/onnx_file.h"

namespace octet {

namespace proto {
class ModelProto;
}

/// Fills in `model.graph` and `model.opsets`, taking the weights out of `message`.
void read_graph(proto::ModelProto& message, TensorReader& tensors, const ReadLimits& limits,
                Model& model);

}  // namespace octet
