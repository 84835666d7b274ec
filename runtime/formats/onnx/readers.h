#pragma once

// From the messages of an ONNX file to tensors and graphs.

#include <octet/tensor.h>

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "runtime/formats/onnx_file.h"
#include "runtime/platform/input_file.h"

namespace octet {

namespace proto {
class ModelProto;
class TensorProto;
}  // namespace proto

/// The type with ONNX's number `code`. Throws, naming the type, if octet lacks it.
DataType data_type_from_onnx(int32_t code);

/// The memory that the tensor will take once it is read from another file; 0 if it is inline.
size_t external_bytes(const proto::TensorProto& message);

/// A sparse tensor with its zeros. `indices` has a position, or a row of coordinates, for each
/// value.
Tensor densify(const Shape& shape, const Tensor& values, const Tensor& indices);

/// Turns the tensors of one model into `Tensor`s, wherever their elements are stored.
class TensorReader {
 public:
  /// Without the model's path, external data is refused.
  explicit TensorReader(std::optional<std::filesystem::path> model) : model_(std::move(model)) {}

  /// Takes the elements out of `message`.
  Tensor take(proto::TensorProto& message);

 private:
  Tensor read_external(const proto::TensorProto& message, DataType type, const Shape& shape);
  const InputFile& open(const std::string& location);

  std::optional<std::filesystem::path> model_;
  // Only the latest file stays open: a model may have one for each tensor.
  std::string open_location_;
  std::unique_ptr<InputFile> open_file_;
};

/// Fills in `model.graph` and `model.opsets`, taking the weights out of `message`.
void read_graph(proto::ModelProto& message, TensorReader& tensors, const ReadLimits& limits,
                Model& model);

}  // namespace octet
