#include <google/protobuf/io/coded_stream.h>
#include <octet_onnx.pb.h>

#include <algorithm>

#include "runtime/fail.h"
#include "runtime/formats/model_files.h"
#include "runtime/formats/onnx/file_stream.h"
#include "runtime/formats/onnx/not_a_model.h"
#include "runtime/formats/onnx/readers.h"
#include "runtime/formats/onnx_file.h"
#include "runtime/memory_budget.h"
#include "runtime/platform/file_guard.h"

namespace octet {
namespace {

// Stays in the second-level cache between the kernel's copy and protobuf's.
constexpr int kStreamBlockBytes = 128 << 10;

bool parse(google::protobuf::io::ZeroCopyInputStream& stream, uint64_t size,
           proto::ModelProto& message) {
  if (size > kMaxMessageBytes) return false;
  require_memory(size);
  google::protobuf::io::CodedInputStream coded(&stream);
  coded.SetRecursionLimit(kMaxMessageDepth);
  return message.ParseFromCodedStream(&coded) && coded.ConsumedEntireMessage() &&
         message.has_graph();
}

Model read_model(proto::ModelProto& message, TensorReader& tensors, const ReadLimits& limits) {
  if (limits.max_nesting < 0 || limits.max_nesting > kHighestNestingLimit) {
    fail(ErrorCode::InvalidArgument, "max_nesting must be from 0 to {}, not {}",
         kHighestNestingLimit, limits.max_nesting);
  }
  Model model;
  model.ir_version = message.ir_version();
  model.model_version = message.model_version();
  model.producer = message.producer_name();
  model.domain = message.domain();
  model.description = message.doc_string();
  for (const proto::StringStringEntryProto& entry : message.metadata_props()) {
    model.metadata[entry.key()] = entry.value();
  }
  read_graph(message, tensors, limits, model);
  return model;
}

}  // namespace

Model load_model(const std::filesystem::path& path, const ReadLimits& limits) {
  note_model(path);
  const InputFile file(path);
  try {
    FileStream source(file);
    google::protobuf::io::CopyingInputStreamAdaptor stream(&source, kStreamBlockBytes);
    proto::ModelProto message;
    if (!parse(stream, file.size(), message)) refuse_as_model(file);
    TensorReader tensors(path);
    return read_model(message, tensors, limits);
  } catch (const Error& error) {
    fail_within(path.string(), error);
  }
}

Model load_source_model(const std::filesystem::path& path, const std::filesystem::path& output,
                        const ReadLimits& limits) {
  const FileGuard guard({output});
  return load_model(path, limits);
}

Model parse_model(std::span<const std::byte> bytes, const ReadLimits& limits) {
  google::protobuf::io::ArrayInputStream stream(
      bytes.data(), static_cast<int>(std::min(bytes.size(), kMaxMessageBytes)));
  proto::ModelProto message;
  if (!parse(stream, bytes.size(), message)) refuse_as_model(bytes);
  TensorReader tensors(std::nullopt);
  return read_model(message, tensors, limits);
}

}  // namespace octet
