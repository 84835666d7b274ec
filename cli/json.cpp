#include "json.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace octet::cli {

using Value = nlohmann::ordered_json;

Json::Json() : value_(std::make_shared<Value>()) {}
Json::Json(bool value) : Json() { *value_ = value; }
Json::Json(int64_t value) : Json() { *value_ = value; }
Json::Json(double value) : Json() { *value_ = value; }
Json::Json(const std::string& value) : Json() { *value_ = value; }

Json Json::object(std::initializer_list<std::pair<std::string, Json>> members) {
  Json result;
  *result.value_ = Value::object();
  for (const auto& [key, value] : members) result.set(key, value);
  return result;
}

Json Json::list() {
  Json result;
  *result.value_ = Value::array();
  return result;
}

void Json::set(const std::string& key, const Json& value) { (*value_)[key] = *value.value_; }

void Json::append(const Json& value) { value_->push_back(*value.value_); }

void Json::print() const {
  fmt::print("{}\n", value_->dump(2, ' ', false, Value::error_handler_t::replace));
}

}  // namespace octet::cli
