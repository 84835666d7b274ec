// Reads a model's own few fields, and steps over its nodes and weights.

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/wire_format_lite.h>
#include <octet/model_info.h>
#include <octet_onnx.pb.h>

#include "runtime/fail.h"
#include "runtime/formats/onnx/file_stream.h"
#include "runtime/formats/onnx/not_a_model.h"
#include "runtime/formats/onnx_file.h"

namespace octet {
namespace {

using google::protobuf::internal::WireFormatLite;
using google::protobuf::io::CodedInputStream;
using proto::GraphProto;
using proto::ModelProto;

constexpr uint32_t sized(int field) {
  return WireFormatLite::MakeTag(field, WireFormatLite::WIRETYPE_LENGTH_DELIMITED);
}

// Each of these returns false at the first thing that is not protobuf.

bool read_graph_field(CodedInputStream& stream, uint32_t tag, ModelInfo& info) {
  switch (tag) {
    case sized(GraphProto::kNameFieldNumber):
      return WireFormatLite::ReadBytes(&stream, &info.graph_name);
    case sized(GraphProto::kDocStringFieldNumber):
      return WireFormatLite::ReadBytes(&stream, &info.graph_description);
    default: return WireFormatLite::SkipField(&stream, tag);
  }
}

bool read_graph_info(CodedInputStream& stream, ModelInfo& info) {
  int length = 0;
  if (!stream.ReadVarintSizeAsInt(&length)) return false;
  const CodedInputStream::Limit outer = stream.PushLimit(length);
  while (const uint32_t tag = stream.ReadTag()) {
    if (!read_graph_field(stream, tag, info)) return false;
  }
  const bool whole = stream.BytesUntilLimit() == 0;
  stream.PopLimit(outer);
  return whole;
}

bool read_model_field(CodedInputStream& stream, uint32_t tag, ModelInfo& info) {
  switch (tag) {
    case sized(ModelProto::kProducerNameFieldNumber):
      return WireFormatLite::ReadBytes(&stream, &info.producer);
    case sized(ModelProto::kDomainFieldNumber):
      return WireFormatLite::ReadBytes(&stream, &info.domain);
    case sized(ModelProto::kDocStringFieldNumber):
      return WireFormatLite::ReadBytes(&stream, &info.description);
    case sized(ModelProto::kGraphFieldNumber): return read_graph_info(stream, info);
    case WireFormatLite::MakeTag(ModelProto::kModelVersionFieldNumber,
                                 WireFormatLite::WIRETYPE_VARINT):
      return WireFormatLite::ReadPrimitive<int64_t, WireFormatLite::TYPE_INT64>(&stream,
                                                                                &info.version);
    default: return WireFormatLite::SkipField(&stream, tag);
  }
}

bool read_info(google::protobuf::io::ZeroCopyInputStream& bytes, uint64_t size, ModelInfo& info) {
  if (size > kMaxMessageBytes) return false;
  CodedInputStream stream(&bytes);
  bool has_graph = false;
  while (const uint32_t tag = stream.ReadTag()) {
    if (!read_model_field(stream, tag, info)) return false;
    has_graph |= tag == sized(ModelProto::kGraphFieldNumber);
  }
  return has_graph && stream.ConsumedEntireMessage();
}

}  // namespace

ModelInfo read_model_info(const std::filesystem::path& model, const Limits&) {
  const InputFile file(model);
  try {
    FileStream source(file);
    google::protobuf::io::CopyingInputStreamAdaptor stream(&source);
    ModelInfo info;
    if (!read_info(stream, file.size(), info)) refuse_as_model(file);
    return info;
  } catch (const Error& error) {
    fail_within(model.string(), error);
  }
}

ModelInfo read_model_info(std::span<const std::byte> model, const Limits&) {
  google::protobuf::io::ArrayInputStream stream(
      model.data(), static_cast<int>(std::min(model.size(), kMaxMessageBytes)));
  ModelInfo info;
  if (!read_info(stream, model.size(), info)) refuse_as_model(model);
  return info;
}

}  // namespace octet
