#include "runtime/formats/onnx/not_a_model.h"

#include <algorithm>

#include "runtime/fail.h"
#include "runtime/formats/onnx_file.h"

namespace octet {
namespace {

// Enough of a file to tell what it is.
constexpr size_t kSignatureBytes = 64;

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

}  // namespace

void refuse_as_model(const InputFile& file) {
  refuse_bytes(file.read(0, std::min<uint64_t>(file.size(), kSignatureBytes)), file.size());
}

void refuse_as_model(std::span<const std::byte> bytes) {
  const auto* text = reinterpret_cast<const char*>(bytes.data());
  refuse_bytes({text, std::min(bytes.size(), kSignatureBytes)}, bytes.size());
}

}  // namespace octet
