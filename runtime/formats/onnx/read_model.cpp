#include <google/protobuf/io/coded_stream.h>
#include <octet_onnx.pb.h>

#include <algorithm>

#include "runtime/fail.h"
#include "runtime/formats/model_files.h"
#include "runtime/formats/onnx/file_stream.h"
#include "runtime/formats/onnx/readers.h"
#include "runtime/formats/onnx_file.h"
#include "runtime/memory_budget.h"
#include "runtime/platform/file_guard.h"

namespace octet {
namespace {

// Enough of a file to tell what it is.
constexpr size_t kSignatureBytes = 64;
// Stays in the second-level cache between the kernel's copy and protobuf's.
constexpr int kStreamBlockBytes = 128 << 10;

// What people pass in place of a model, by its first bytes; empty if it is none of those.
std::string_view identify(std::string_view start) {
  const auto has_at = [&](size_t offset, std::string_view text) {
    return start.size() > offset && start.substr(offset).starts_with(text);
  };
  if (start.empty()) return "an empty file";
  if (has_at(0, "version https://git-lfs")) {
    return "a Git LFS pointer (fetch the model with `git lfs pull`)";
  }
  if (has_at(0, "PK\x03\x04")) return "a zip archive, such as a PyTorch checkpoint";
  if (start[0] == '\x80' && start.size() > 1 && start[1] >= 2 && start[1] <= 5) {
    return "a Python pickle, such as a PyTorch checkpoint";
  }
  if (has_at(0, "\x1f\x8b")) return "a gzip archive";
  if (has_at(0, "\x89HDF")) return "an HDF5 file, such as a Keras model";
  if (has_at(0, "\x89PNG") || has_at(0, "\xff\xd8\xff")) return "an image";
  if (has_at(0, "\x93NUMPY")) return "a NumPy array";
  if (has_at(0, "GGUF")) return "a GGUF file";
  if (has_at(4, "TFL3")) return "a TensorFlow Lite model";
  if (has_at(4, "ORTM")) return "a model in ONNX Runtime's own format";
  if (has_at(8, "{\"")) return "a safetensors file, which holds weights but no graph";
  const size_t text = start.find_first_not_of("\xef\xbb\xbf \t\r\n");
  if (has_at(text, "<")) return "an HTML or XML page (a download may have failed)";
  if (has_at(text, "{")) return "JSON text";
  return {};
}

[[noreturn]] void refuse_bytes(std::string_view start, uint64_t size) {
  if (const std::string_view kind = identify(start); !kind.empty()) {
    fail(ErrorCode::InvalidModel, "this is {}, not an ONNX model", kind);
  }
  if (size > kMaxMessageBytes) {
    fail(ErrorCode::InvalidModel, "an ONNX file cannot pass 2 GB; larger models use external data");
  }
  fail(ErrorCode::InvalidModel,
       "this is not an ONNX model, or it is truncated or corrupt, or it nests over {} subgraphs",
       kHighestNestingLimit);
}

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
    if (!parse(stream, file.size(), message)) {
      refuse_bytes(file.read(0, std::min<uint64_t>(file.size(), kSignatureBytes)), file.size());
    }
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
  if (!parse(stream, bytes.size(), message)) {
    const auto* text = reinterpret_cast<const char*>(bytes.data());
    refuse_bytes({text, std::min(bytes.size(), kSignatureBytes)}, bytes.size());
  }
  TensorReader tensors(std::nullopt);
  return read_model(message, tensors, limits);
}

}  // namespace octet
