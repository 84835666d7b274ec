// Every JSON format of the quantizer, in one file because the parser is slow to compile.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "ops/op.h"
#include "quant/calibrate/statistics.h"
#include "quant/common/profile.h"
#include "quant/common/record.h"
#include "runtime/fail.h"

namespace octet::quant {
namespace {

using Json = nlohmann::json;

constexpr int kVersion = 1;

/// The library's own conversion would truncate a fraction, and overflow on a huge number.
template <typename T>
T whole(const Json& json) {
  const bool fits = json.is_number_unsigned()
                        ? std::in_range<T>(json.get<uint64_t>())
                        : json.is_number_integer() && std::in_range<T>(json.get<int64_t>());
  if (!fits)
    fail(ErrorCode::InvalidArgument, "expected a whole number in range, not {}",
         json.is_number() ? json.dump() : json.type_name());
  return json.get<T>();
}

template <typename T>
std::vector<T> whole_list(const Json& json) {
  std::vector<T> numbers;
  for (const Json& entry : json.get_ref<const Json::array_t&>()) numbers.push_back(whole<T>(entry));
  return numbers;
}

/// Calls `read` on the parsed text, turning the parser's errors into ours.
template <typename Read>
auto read_versioned(std::string_view text, const Read& read) {
  try {
    const Json json = Json::parse(text);
    if (const int version = whole<int>(json.at("version")); version != kVersion) {
      fail(ErrorCode::Unsupported, "it has version {}, and this octet reads {}", version, kVersion);
    }
    return read(json);
  } catch (const Json::exception& error) {
    fail(ErrorCode::InvalidArgument, "{}", error.what());
  }
}

std::string write_versioned(Json json) {
  json["version"] = kVersion;
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

template <typename T>
T choose(std::string_view what, const std::string& name,
         std::initializer_list<std::pair<std::string_view, T>> choices) {
  std::string known;
  for (const auto& [choice, value] : choices) {
    if (choice == name) return value;
    known.append(known.empty() ? "" : ", ").append(choice);
  }
  fail(ErrorCode::InvalidArgument, "unknown {} '{}'; expected one of {}", what, name, known);
}

void require_keys(const Json& object, std::initializer_list<std::string_view> known) {
  for (const auto& entry : object.get_ref<const Json::object_t&>()) {
    if (std::find(known.begin(), known.end(), entry.first) == known.end()) {
      fail(ErrorCode::InvalidArgument, "unknown key '{}'", entry.first);
    }
  }
}

void require_operator(const std::string& type) {
  const std::span<const OpDef> ops = all_ops();
  if (std::none_of(ops.begin(), ops.end(), [&](const OpDef& op) { return op.name == type; })) {
    fail(ErrorCode::InvalidArgument, "unknown operator '{}'", type);
  }
}

void read_operators(const Json& json, Profile& profile) {
  for (const auto& [name, types] : json.get_ref<const Json::object_t&>()) {
    const Rule rule = choose<Rule>("rule", name,
                                   {{"never", Rule::Never},
                                    {"always", Rule::Always},
                                    {"after_quantized", Rule::AfterQuantized},
                                    {"between_quantized", Rule::BetweenQuantized},
                                    {"shared_scale", Rule::SharedScale},
                                    {"shortcut", Rule::Shortcut},
                                    {"no_layer_before", Rule::NoLayerBefore},
                                    {"no_layer_after", Rule::NoLayerAfter},
                                    {"weights", Rule::Weights}});
    for (const std::string& type : types.get<std::vector<std::string>>()) {
      require_operator(type);
      profile.operators[type] = rule;
    }
  }
}

void read_number_formats(const Json& json, Profile& profile) {
  const Json none = Json::object();
  const Json& activations = json.contains("activations") ? json["activations"] : none;
  require_keys(activations, {"type", "symmetric"});
  profile.activation_type =
      choose<DataType>("type", activations.value("type", to_string(profile.activation_type)),
                       {{"uint8", DataType::UInt8},
                        {"int8", DataType::Int8},
                        {"uint16", DataType::UInt16},
                        {"int16", DataType::Int16}});
  profile.symmetric_activations = activations.value("symmetric", profile.symmetric_activations);

  const Json& weights = json.contains("weights") ? json["weights"] : none;
  require_keys(weights, {"bits", "per_channel"});
  if (weights.contains("bits")) profile.weight_bits = whole<int>(weights["bits"]);
  if (profile.weight_bits < 2 || profile.weight_bits > 8) {
    fail(ErrorCode::InvalidArgument, "weights have 2 to 8 bits, not {}", profile.weight_bits);
  }
  profile.per_channel = weights.value("per_channel", profile.per_channel);
  if (json.contains("bias")) {
    profile.integer_bias =
        choose<bool>("bias", json["bias"], {{"int32", true}, {"float32", false}});
  }
}

TensorStatistics read_tensor(const Json& json) {
  TensorStatistics tensor;
  tensor.shape = whole_list<int64_t>(json.at("shape"));
  tensor.not_finite = whole<decltype(tensor.not_finite)>(json.at("not_finite"));
  if (json.contains("low")) {
    tensor.range = {json["low"], json.at("high")};
    if (tensor.range.empty() || !std::isfinite(tensor.range.magnitude())) {
      fail(ErrorCode::InvalidArgument, "a range is reversed or infinite");
    }
  }
  if (json.contains("counts")) {
    tensor.histogram =
        Histogram(whole<int>(json.at("bin_exponent")), whole_list<uint64_t>(json["counts"]));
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
  return read_versioned(text, [&](const Json& json) {
    require_keys(json, {"version", "base", "activations", "weights", "bias", "quantize_outputs",
                        "operators", "fused"});
    Profile profile;
    if (json.contains("base")) {
      const std::string base = json["base"];
      if (builtin_profile(base).empty()) {
        fail(ErrorCode::InvalidArgument, "'{}' is not a built-in profile", base);
      }
      profile = parse_profile(builtin_profile(base));
    }
    read_number_formats(json, profile);
    profile.quantize_outputs = json.value("quantize_outputs", profile.quantize_outputs);
    if (json.contains("operators")) {
      read_operators(json["operators"], profile);
    }
    if (json.contains("fused")) {
      const std::vector<std::string> fused = json["fused"];
      for (const std::string& name : fused) {
        if (name != "Residual" && name != "ScaleShift" && name != "Swish") require_operator(name);
      }
      profile.fused = {fused.begin(), fused.end()};
    }
    return profile;
  });
}

std::string StatisticsTable::to_json() const {
  Json json;
  json["tensors"] = Json::object();
  for (const auto& [value, tensor] : tensors_) json["tensors"][value] = write_tensor(tensor);
  return write_versioned(std::move(json));
}

StatisticsTable StatisticsTable::from_json(std::string_view text) {
  return read_versioned(text, [](const Json& json) {
    StatisticsTable table;
    for (const auto& [value, tensor] : json.at("tensors").get_ref<const Json::object_t&>()) {
      table.tensors_[value] = read_tensor(tensor);
    }
    return table;
  });
}

std::string Record::to_json() const {
  Json json;
  json["recipe"] = recipe;
  json["channel_gains"] = gains;
  json["float_layers"] = float_layers;
  return write_versioned(std::move(json));
}

Record Record::from_json(std::string_view text) {
  return read_versioned(text, [](const Json& json) {
    return Record{json.at("recipe"), json.at("channel_gains"), json.at("float_layers")};
  });
}

}  // namespace octet::quant
