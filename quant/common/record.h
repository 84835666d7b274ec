#pragma once

#include <map>
#include <string>
#include <string_view>

namespace octet::quant {

/// By value name, how equalization scaled each of its channels: one character a channel, where
/// '0' + k stands for 2^(k/6).
using ChannelGains = std::map<std::string, std::string>;

/// What a quantized model's metadata says about how it was made.
struct Record {
  std::string recipe;
  ChannelGains gains = {};
  /// By node label, why a layer was left in float.
  std::map<std::string, std::string> float_layers = {};

  std::string to_json() const;
  static Record from_json(std::string_view text);
};

}  // namespace octet::quant
