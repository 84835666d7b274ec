#pragma once

// Checked reading of JSON. Every fault throws `ErrorCode::InvalidArgument` and names its key.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>

#include "runtime/fail.h"

namespace octet {

using Json = nlohmann::json;

inline Json parse_json(std::string_view text) {
  try {
    return Json::parse(text);
  } catch (const Json::exception& error) {
    fail(ErrorCode::InvalidArgument, "not valid JSON: {}", error.what());
  }
}

/// The names that a file may use, each with what it stands for.
template <typename T>
using Choices = std::initializer_list<std::pair<std::string_view, T>>;

/// Typed access to a JSON object, which must outlive this. A null field counts as missing.
class Fields {
 public:
  explicit Fields(const Json& object) : object_(&object) {}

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

  /// Leaves `target` alone if the field is missing.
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
      if (!value.is_boolean()) refuse(key, "true or false");
      return value.get<bool>();
    } else if constexpr (std::is_integral_v<T>) {
      // The parser's own conversion would truncate a fraction, and overflow on a huge number.
      const bool fits = value.is_number_unsigned()
                            ? std::in_range<T>(value.get<uint64_t>())
                            : value.is_number_integer() && std::in_range<T>(value.get<int64_t>());
      if (!fits) refuse(key, "a whole number in range");
      return value.get<T>();
    } else if constexpr (std::is_floating_point_v<T>) {
      if (!value.is_number()) refuse(key, "numeric");
      return value.get<T>();
    } else if constexpr (std::is_same_v<T, std::string>) {
      if (!value.is_string()) refuse(key, "a string");
      return value.get<T>();
    } else if constexpr (std::is_same_v<T, Fields>) {
      if (!value.is_object()) refuse(key, "an object");
      return Fields(value);
    } else if constexpr (requires { typename T::mapped_type; }) {
      if (!value.is_object()) refuse(key, "an object");
      T entries;
      for (const auto& entry : value.items()) {
        entries.emplace(entry.key(), convert<typename T::mapped_type>(entry.key(), entry.value()));
      }
      return entries;
    } else {
      if (!value.is_array()) refuse(key, "a list");
      T items;
      for (const Json& item : value) items.push_back(convert<typename T::value_type>(key, item));
      return items;
    }
  }

  template <typename T>
  static T choose(const std::string& key, const std::string& name, Choices<T> choices) {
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
  const Json* object_;
};

}  // namespace octet
