// Every JSON format of the quantizer, in one file because the parser is slow to compile.

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/op.h"
#include "quant/calibrate/statistics.h"
#include "quant/common/profile.h"
#include "quant/common/record.h"
#include "runtime/formats/json_fields.h"

namespace octet::quant {
namespace {

constexpr int kVersion = 1;

using Names = std::vector<std::string>;
template <typename T>
using ByName = std::map<std::string, T>;

const Choices<Rule> kRules = {{"never", Rule::Never},
                              {"always", Rule::Always},
                              {"after_quantized", Rule::AfterQuantized},
                              {"between_quantized", Rule::BetweenQuantized},
                              {"shared_scale", Rule::SharedScale},
                              {"shortcut", Rule::Shortcut},
                              {"no_layer_before", Rule::NoLayerBefore},
                              {"no_layer_after", Rule::NoLayerAfter},
                              {"weights", Rule::Weights}};
const Choices<DataType> kActivationTypes = {{"uint8", DataType::UInt8},
                                            {"int8", DataType::Int8},
                                            {"uint16", DataType::UInt16},
                                            {"int16", DataType::Int16}};

Json parse_versioned(std::string_view text) {
  Json json = parse_json(text);
  if (const int version = Fields(json).get<int>("version"); version != kVersion) {
    fail(ErrorCode::Unsupported, "it has version {}, and this octet reads {}", version, kVersion);
  }
  return json;
}

std::string write_versioned(Json json) {
  json["version"] = kVersion;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void require_operator(const std::string& type) {
  const std::span<const OpDef> ops = all_ops();
  if (std::ranges::none_of(ops, [&](const OpDef& op) { return op.name == type; })) {
    fail(ErrorCode::InvalidArgument, "unknown operator '{}'", type);
  }
}

void read_placement(const Fields& fields, Profile& profile) {
  profile.quantize_outputs = fields.get("quantize_outputs", profile.quantize_outputs);
  for (const auto& [name, types] : fields.get("operators", ByName<Names>())) {
    const Rule rule = Fields::choose("operators", name, kRules);
    for (const std::string& type : types) {
      require_operator(type);
      profile.operators[type] = rule;
    }
  }
  if (!fields.has("fused")) return;
  const auto fused = fields.get<Names>("fused");
  for (const std::string& name : fused) {
    if (name != "Residual" && name != "ScaleShift" && name != "Swish") require_operator(name);
  }
  profile.fused = {fused.begin(), fused.end()};
}

void read_number_formats(const Fields& fields, Profile& profile) {
  const Json none = Json::object();
  const Fields activations = fields.get("activations", Fields(none));
  activations.allow_only({"type", "symmetric"});
  activations.read("type", profile.activation_type, kActivationTypes);
  profile.symmetric_activations = activations.get("symmetric", profile.symmetric_activations);

  const Fields weights = fields.get("weights", Fields(none));
  weights.allow_only({"bits", "per_channel"});
  profile.weight_bits = weights.get("bits", profile.weight_bits);
  if (profile.weight_bits < 2 || profile.weight_bits > 8) {
    fail(ErrorCode::InvalidArgument, "weights have 2 to 8 bits, not {}", profile.weight_bits);
  }
  profile.per_channel = weights.get("per_channel", profile.per_channel);
  fields.read("bias", profile.integer_bias, {{"int32", true}, {"float32", false}});
}

TensorStatistics read_tensor(const Fields& fields) {
  TensorStatistics tensor;
  tensor.shape = fields.get<std::vector<int64_t>>("shape");
  tensor.not_finite = fields.get<decltype(tensor.not_finite)>("not_finite");
  if (fields.has("low")) {
    tensor.range = {fields.get<float>("low"), fields.get<float>("high")};
    if (tensor.range.empty() || !std::isfinite(tensor.range.magnitude())) {
      fail(ErrorCode::InvalidArgument, "a range is reversed or infinite");
    }
  }
  if (fields.has("counts")) {
    tensor.histogram =
        Histogram(fields.get<int>("bin_exponent"), fields.get<std::vector<uint64_t>>("counts"));
  }
  return tensor;
}

Json write_tensor(const TensorStatistics& tensor) {
  Json json;
  json["shape"] = std::vector<int64_t>(tensor.shape.begin(), tensor.shape.end());
  json["not_finite"] = tensor.not_finite;
  if (!tensor.range.empty()) {
    json["low"] = tensor.range.low;
    json["high"] = tensor.range.high;
  }
  if (!tensor.histogram.empty()) {
    json["bin_exponent"] = tensor.histogram.exponent();
    json["counts"] = tensor.histogram.counts();
  }
  return json;
}

}  // namespace

Profile parse_profile(std::string_view text) {
  const Json json = parse_versioned(text);
  const Fields fields(json);
  fields.allow_only({"version", "base", "activations", "weights", "bias", "quantize_outputs",
                     "operators", "fused"});
  Profile profile;
  if (fields.has("base")) {
    const auto base = fields.get<std::string>("base");
    if (builtin_profile(base).empty()) {
      fail(ErrorCode::InvalidArgument, "'{}' is not a built-in profile", base);
    }
    profile = parse_profile(builtin_profile(base));
  }
  read_number_formats(fields, profile);
  read_placement(fields, profile);
  return profile;
}

std::string StatisticsTable::to_json() const {
  Json json;
  json["tensors"] = Json::object();
  for (const auto& [value, tensor] : tensors_) json["tensors"][value] = write_tensor(tensor);
  return write_versioned(std::move(json));
}

StatisticsTable StatisticsTable::from_json(std::string_view text) {
  const Json json = parse_versioned(text);
  StatisticsTable table;
  for (const auto& [value, tensor] : Fields(json).get<ByName<Fields>>("tensors")) {
    table.tensors_[value] = read_tensor(tensor);
  }
  return table;
}

std::string Record::to_json() const {
  Json json;
  json["recipe"] = recipe;
  json["channel_gains"] = gains;
  json["float_layers"] = float_layers;
  return write_versioned(std::move(json));
}

Record Record::from_json(std::string_view text) {
  const Json json = parse_versioned(text);
  const Fields fields(json);
  return {fields.get<std::string>("recipe"), fields.get<ChannelGains>("channel_gains"),
          fields.get<ByName<std::string>>("float_layers")};
}

}  // namespace octet::quant
