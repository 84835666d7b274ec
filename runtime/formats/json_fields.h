#pragma once

// Checked reading of JSON. Every fault throws `ErrorCode::InvalidArgument` and names its key.

#include <algorithm>
#include <cmath>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/fail.h"

namespace octet {

using Json = nlohmann::json;

inline Json parse_json(std::string_view text, const Json::parser_callback_t& watch = nullptr) {
  try {
    return Json::parse(text, watch);
  } catch (const Json::exception& error) {
    if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
      fail(ErrorCode::InvalidArgument, "not valid JSON: it is UTF-16; save it as UTF-8");
    }
    // The message starts with the library's own code for it, in brackets.
    const std::string_view message = error.what();
    fail(ErrorCode::InvalidArgument, "not valid JSON: {}", message.substr(message.find(' ') + 1));
  }
}

/// For a short file that people write, in which a repeated key would silently undo a setting.
inline Json parse_settings(std::string_view text) {
  std::vector<std::set<std::string>> open_objects;
  return parse_json(text, [&](int /*depth*/, Json::parse_event_t event, const Json& parsed) {
    if (event == Json::parse_event_t::object_start) open_objects.emplace_back();
    if (event == Json::parse_event_t::object_end) open_objects.pop_back();
    if (event == Json::parse_event_t::key &&
        !open_objects.back().insert(parsed.get<std::string>()).second) {
      fail(ErrorCode::InvalidArgument, "the key '{}' is given twice", parsed.get<std::string>());
    }
    return true;
  });
}

/// Far above any real profile or configuration.
constexpr uint64_t kMaxSettingsBytes = 16 << 20;

/// The names that a file may use, each with what it stands for.
template <typename T>
using Choices = std::initializer_list<std::pair<std::string_view, T>>;

/// Calls `read`, and says where any fault that it finds lies.
template <typename Read>
auto read_part(std::string_view where, const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    fail_within(where, error);
  }
}

/// Typed access to a JSON object, which must outlive this. A null field counts as missing.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(&object) {}

  /// Those of a whole file, which must be an object.
  static Fields of_file(const Json& json) {
    if (!json.is_object()) {
      fail(ErrorCode::InvalidArgument, "it must hold a JSON object, not {}", describe(json));
    }
    return Fields(json);
  }

  const Json* find(const std::string& key) const {
    const auto field = object_->find(key);
    return field == object_->end() || field->is_null() ? nullptr : &*field;
  }

  bool has(const std::string& key) const { return find(key) != nullptr; }

  /// A required field. See `convert` for the types.
  template <typename T>
  T get(const std::string& key) const {
    if (!has(key)) fail(ErrorCode::InvalidArgument, "'{}' is missing", key);
    return convert<T>(key, *find(key));
  }

  template <typename T>
  T get(const std::string& key, T otherwise) const {
    return has(key) ? get<T>(key) : otherwise;
  }

  /// Both leave `target` alone if the field is missing.
  template <typename T>
  void read(const std::string& key, std::optional<T>& target) const {
    if (has(key)) target = get<T>(key);
  }

  template <typename T>
  void read(const std::string& key, T& target, Choices<T> choices) const {
    if (has(key)) target = choose(key, get<std::string>(key), choices);
  }

  void allow_only(std::initializer_list<std::string_view> keys) const {
    for (const auto& field : object_->items()) {
      if (std::find(keys.begin(), keys.end(), field.key()) == keys.end()) {
        fail(ErrorCode::InvalidArgument, "unknown key '{}'", field.key());
      }
    }
  }

  /// `T` is bool, a number, a string, `Fields`, or a vector or a map by name of any such.
  template <typename T>
  static T convert(const std::string& key, const Json& value) {
    if constexpr (std::is_same_v<T, bool>) {
      if (!value.is_boolean()) refuse(key, "true or false", value);
      return value.get<bool>();
    } else if constexpr (std::is_integral_v<T>) {
      if (!is_whole(value)) refuse(key, "a whole number", value);
      // The parser's own conversion would overflow on a huge number.
      if (!(value.is_number_unsigned() ? std::in_range<T>(value.get<uint64_t>())
                                       : std::in_range<T>(value.get<int64_t>()))) {
        refuse(key,
               fmt::format("from {} to {}", std::numeric_limits<T>::min(),
                           std::numeric_limits<T>::max()),
               value);
      }
      return value.get<T>();
    } else if constexpr (std::is_floating_point_v<T>) {
      if (!value.is_number()) refuse(key, "numeric", value);
      return value.get<T>();
    } else if constexpr (std::is_same_v<T, std::string>) {
      if (!value.is_string()) refuse(key, "a string", value);
      return value.get<T>();
    } else if constexpr (std::is_same_v<T, Fields>) {
      if (!value.is_object()) refuse(key, "an object", value);
      return Fields(value);
    } else if constexpr (requires { typename T::mapped_type; }) {
      if (!value.is_object()) refuse(key, "an object", value);
      T entries;
      for (const auto& entry : value.items()) {
        entries.emplace(entry.key(), convert<typename T::mapped_type>(entry.key(), entry.value()));
      }
      return entries;
    } else {
      if (!value.is_array()) refuse(key, "a list", value);
      T items;
      try {
        for (const Json& item : value) items.push_back(convert<typename T::value_type>(key, item));
      } catch (const Error&) {
        // Again with the item's own name, which would be slow to make for every item.
        convert<typename T::value_type>(fmt::format("{}[{}]", key, items.size()),
                                        value[items.size()]);
        throw;
      }
      return items;
    }
  }

  /// `choices` holds pairs of a name and what it stands for.
  template <typename List>
  static auto choose(const std::string& key, const std::string& name, const List& choices) {
    std::string known;
    for (const auto& [choice, value] : choices) {
      if (choice == name) return value;
      known += fmt::format(" '{}'", choice);
    }
    refuse(key, fmt::format("one of{}, not '{}'", known, name));
  }

  [[noreturn]] static void refuse(const std::string& key, const std::string& expected) {
    fail(ErrorCode::InvalidArgument, "'{}' must be {}", key, expected);
  }

 private:
  /// 8.0 is, as long as the number is exact.
  static bool is_whole(const Json& value) {
    if (!value.is_number_float()) return value.is_number();
    const auto number = value.get<double>();
    return number == std::trunc(number) && std::abs(number) < 0x1p53;
  }

  static std::string describe(const Json& value) {
    constexpr size_t kLongest = 40;
    if (value.is_structured()) return value.is_array() ? "a list" : "an object";
    const std::string text = value.dump();
    return text.size() > kLongest ? "a string" : text;
  }

  [[noreturn]] static void refuse(const std::string& key, const std::string& expected,
                                  const Json& found) {
    refuse(key, fmt::format("{}, not {}", expected, describe(found)));
  }

  const Json* object_;
};

}  // namespace octet
