#include "runtime/formats/model_files.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <octet_onnx.pb.h>

#include <charconv>

#include "runtime/fail.h"
#include "runtime/formats/onnx/file_stream.h"
#include "runtime/formats/onnx_file.h"
#include "runtime/platform/atomic_file.h"
#include "runtime/platform/file_guard.h"

namespace octet {
namespace {

namespace fs = std::filesystem;
using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;

enum class Message { Model, Function, Graph, Node, Attribute, SparseTensor, Tensor, Entry };

struct Field {
  Message owner;
  int number;
  Message content;
};

// The ways from a model to the entries that describe external data.
constexpr Field kFields[] = {
    {Message::Model, proto::ModelProto::kGraphFieldNumber, Message::Graph},
    {Message::Model, proto::ModelProto::kFunctionsFieldNumber, Message::Function},
    {Message::Function, proto::FunctionProto::kNodeFieldNumber, Message::Node},
    {Message::Function, proto::FunctionProto::kAttributeProtoFieldNumber, Message::Attribute},
    {Message::Graph, proto::GraphProto::kNodeFieldNumber, Message::Node},
    {Message::Graph, proto::GraphProto::kInitializerFieldNumber, Message::Tensor},
    {Message::Graph, proto::GraphProto::kSparseInitializerFieldNumber, Message::SparseTensor},
    {Message::Node, proto::NodeProto::kAttributeFieldNumber, Message::Attribute},
    {Message::Attribute, proto::AttributeProto::kTFieldNumber, Message::Tensor},
    {Message::Attribute, proto::AttributeProto::kGFieldNumber, Message::Graph},
    {Message::Attribute, proto::AttributeProto::kSparseTensorFieldNumber, Message::SparseTensor},
    {Message::SparseTensor, proto::SparseTensorProto::kValuesFieldNumber, Message::Tensor},
    {Message::SparseTensor, proto::SparseTensorProto::kIndicesFieldNumber, Message::Tensor},
    {Message::Tensor, proto::TensorProto::kExternalDataFieldNumber, Message::Entry}};

/// Stops with false at the first thing that is not protobuf.
bool find_locations(CodedInputStream& stream, Message message, std::set<std::string>& locations) {
  if (message == Message::Entry) {
    proto::StringStringEntryProto entry;
    if (!entry.ParseFromCodedStream(&stream)) return false;
    if (entry.key() == "location") locations.insert(entry.value());
    return true;
  }
  while (const uint32_t tag = stream.ReadTag()) {
    const Field* field = std::ranges::find_if(kFields, [&](const Field& known) {
      return known.owner == message &&
             tag ==
                 WireFormatLite::MakeTag(known.number, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
    });
    if (field == std::end(kFields)) {
      if (!WireFormatLite::SkipField(&stream, tag)) return false;
      continue;
    }
    int length = 0;
    if (!stream.ReadVarintSizeAsInt(&length)) return false;
    const auto [outer_limit, depth_left] = stream.IncrementRecursionDepthAndPushLimit(length);
    if (depth_left < 0 || !find_locations(stream, field->content, locations) ||
        !stream.DecrementRecursionDepthAndPopLimit(outer_limit)) {
      return false;
    }
  }
  return true;
}

std::set<std::string> locations_in(const fs::path& model) {
  std::set<std::string> locations;
  try {
    const InputFile file(model, InputFile::Purpose::Survey);
    FileStream source(file);
    google::protobuf::io::CopyingInputStreamAdaptor blocks(&source);
    CodedInputStream stream(&blocks);
    stream.SetRecursionLimit(kMaxMessageDepth);
    find_locations(stream, Message::Model, locations);
  } catch (const Error&) {
    return {};
  }
  return locations;
}

bool is_data_file_for(const fs::path& model, const fs::path& file) {
  const std::string name = file.filename();
  const size_t digits = std::min(model.filename().string().size() + 1, name.size());
  uint64_t hash = 0;
  std::from_chars(name.data() + digits, name.data() + name.size(), hash, 16);
  return data_file_for(model, hash).filename() == name;
}

}  // namespace

std::set<fs::path> external_files(const fs::path& model) {
  std::set<fs::path> files;
  for (const std::string& location : locations_in(model)) {
    std::error_code missing;
    const fs::path file =
        fs::canonical(model.parent_path() / fs::path(location).lexically_normal(), missing);
    if (fs::is_regular_file(file, missing)) files.insert(file);
  }
  return files;
}

uint64_t model_bytes(const fs::path& model) {
  uint64_t bytes = InputFile(model, InputFile::Purpose::Survey).size();
  for (const fs::path& file : external_files(model)) {
    bytes += InputFile(file, InputFile::Purpose::Survey).size();
  }
  return bytes;
}

void note_model(const fs::path& model) {
  if (!FileGuard::would_replace_files()) return;
  FileGuard::note_input(model, "is the source model");
  for (const fs::path& file : external_files(model)) {
    FileGuard::note_input(file, "holds the weights of the source model");
  }
}

fs::path data_file_for(const fs::path& model, uint64_t hash) {
  return fmt::format("{}.{:016x}.data", model.string(), hash);
}

void remove_unused_data(const fs::path& model) {
  std::error_code failure;
  const fs::path folder =
      fs::canonical(model.has_parent_path() ? model.parent_path() : ".", failure);
  std::set<fs::path> unused;
  // A copy of the old model, under whatever name, still needs the old data.
  std::vector<fs::path> users = {model};
  for (fs::directory_iterator entry(folder, failure), end; entry != end; entry.increment(failure)) {
    const fs::path& file = entry->path();
    if (std::error_code gone; is_data_file_for(model, file) && !entry->is_symlink(gone)) {
      unused.insert(file);
    } else if (!is_temporary_name(file) && entry->is_regular_file(gone)) {
      users.push_back(file);
    }
  }
  if (failure) return;
  for (const fs::path& user : users) {
    if (unused.empty()) return;
    for (const fs::path& file : external_files(user)) unused.erase(file);
  }
  for (const fs::path& file : unused) fs::remove(file, failure);
}

}  // namespace octet
