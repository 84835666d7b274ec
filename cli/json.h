#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <utility>

namespace octet::cli {

/// A value for `--json` to print. It keeps nlohmann's slow header out of the commands' files.
/// Copies share their contents.
///
///     Json::object({{"top1", 0.5}, {"skipped", Json::list(names)}}).print();
class Json {
 public:
  /// null
  Json();
  Json(bool value);
  Json(int64_t value);
  Json(std::integral auto value) : Json(static_cast<int64_t>(value)) {}
  Json(double value);
  Json(const std::string& value);
  Json(const char* value) : Json(std::string(value)) {}

  static Json object(std::initializer_list<std::pair<std::string, Json>> members = {});
  static Json list();
  static Json list(const auto& values) {
    Json result = list();
    for (const auto& value : values) result.append(value);
    return result;
  }

  void set(const std::string& key, const Json& value);
  void append(const Json& value);

  /// Writes to standard output, with U+FFFD for any bytes that are not UTF-8.
  void print() const;

 private:
  std::shared_ptr<nlohmann::ordered_json> value_;
};

}  // namespace octet::cli
