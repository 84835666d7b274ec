// Every JSON format of the quantizer, in one file because the parser is slow to compile.

#include <algorithm>
#include <charconv>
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

/// `json` must outlive the result.
Fields versioned(const Json& json) {
  const Fields fields = Fields::of_file(json);
  if (const int version = fields.get<int>("version"); version != kVersion) {
    fail(ErrorCode::Unsupported, "it has version {}, and this octet reads {}", version, kVersion);
  }
  return fields;
}

// A name in a model may be any bytes, but a key in JSON must be UTF-8. So a name that is not, or
// that starts with this mark, is written as the mark and then its bytes in hexadecimal.
constexpr std::string_view kBytesMark = "\uFFFDhex:";

std::string key_for(const std::string& name) {
  const Json text = name;
  const bool is_utf8 = text.dump(-1, ' ', false, Json::error_handler_t::replace) ==
                       text.dump(-1, ' ', false, Json::error_handler_t::ignore);
  if (is_utf8 && !name.starts_with(kBytesMark)) return name;
  std::string key(kBytesMark);
  for (const char byte : name) key += fmt::format("{:02x}", static_cast<uint8_t>(byte));
  return key;
}

std::string name_for(const std::string& key) {
  if (!key.starts_with(kBytesMark)) return key;
  std::string name;
  for (size_t at = kBytesMark.size(); at + 2 <= key.size(); at += 2) {
    uint8_t byte = 0;
    std::from_chars(&key[at], &key[at + 2], byte, 16);
    name += static_cast<char>(byte);
  }
  return name;
}

ByName<std::string> rename(const ByName<std::string>& entries,
                           std::string (*change)(const std::string&)) {
  ByName<std::string> renamed;
  for (const auto& [name, entry] : entries) renamed[change(name)] = entry;
  return renamed;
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
  profile.quantize_slow_layers = fields.get("quantize_slow_layers", profile.quantize_slow_layers);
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
  read_part("activations", [&] {
    activations.allow_only({"type", "symmetric"});
    activations.read("type", profile.activation_type, kActivationTypes);
    profile.symmetric_activations = activations.get("symmetric", profile.symmetric_activations);
  });

  const Fields weights = fields.get("weights", Fields(none));
  read_part("weights", [&] {
    weights.allow_only({"bits", "per_channel"});
    profile.weight_bits = weights.get("bits", profile.weight_bits);
    profile.per_channel = weights.get("per_channel", profile.per_channel);
  });
  if (profile.weight_bits < 2 || profile.weight_bits > 8) {
    fail(ErrorCode::InvalidArgument, "weights have 2 to 8 bits, not {}", profile.weight_bits);
  }
  fields.read("bias", profile.integer_bias, {{"int32", true}, {"float32", false}});
  fields.read("dynamic", profile.dynamic_by_token, {{"token", true}, {"tensor", false}});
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
  const Json json = parse_settings(text);
  const Fields fields = versioned(json);
  fields.allow_only({"version", "base", "activations", "weights", "bias", "quantize_outputs",
                     "quantize_slow_layers", "operators", "fused", "dynamic"});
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
  for (const auto& [value, tensor] : tensors_)
    json["tensors"][key_for(value)] = write_tensor(tensor);
  return write_versioned(std::move(json));
}

StatisticsTable StatisticsTable::from_json(std::string_view text) {
  const Json json = parse_json(text);
  StatisticsTable table;
  for (const auto& entry : versioned(json).get<ByName<Fields>>("tensors")) {
    table.tensors_[name_for(entry.first)] = read_part(fmt::format("tensor '{}'", entry.first),
                                                      [&] { return read_tensor(entry.second); });
  }
  return table;
}

std::string Record::to_json() const {
  Json json;
  json["recipe"] = recipe;
  json["channel_gains"] = rename(gains, key_for);
  json["float_layers"] = rename(float_layers, key_for);
  return write_versioned(std::move(json));
}

Record Record::from_json(std::string_view text) {
  const Json json = parse_json(text);
  const Fields fields = versioned(json);
  return {fields.get<std::string>("recipe"),
          rename(fields.get<ChannelGains>("channel_gains"), name_for),
          rename(fields.get<ByName<std::string>>("float_layers"), name_for)};
}

}  // namespace octet::quant
