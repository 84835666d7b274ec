#pragma once

#include "runtime/formats/onnx/tensor_reader.h"
#include "runtime/formats/onnx_file.h"
#include "runtime/graph/graph.h"

namespace octet {

namespace proto {
class ModelProto;
}

/// Fills in `model.graph` and `model.opsets`, taking the weights out of `message`.
void read_graph(proto::ModelProto& message, TensorReader& tensors, const ReadLimits& limits,
                Model& model);

}  // namespace octet
