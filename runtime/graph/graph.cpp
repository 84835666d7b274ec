#include "runtime/graph/graph.h"

#include <algorithm>

#include "runtime/fail.h"

namespace octet {

Attributes::Attributes(std::initializer_list<Entry> entries) : entries_(entries) {}

bool Attributes::has(std::string_view name) const {
  return std::any_of(entries_.begin(), entries_.end(),
                     [&](const Entry& entry) { return entry.first == name; });
}

void Attributes::set(std::string_view name, Attribute value) {
  for (Entry& entry : entries_) {
    if (entry.first == name) {
      entry.second = std::move(value);
      return;
    }
  }
  entries_.emplace_back(name, std::move(value));
}

void Attributes::erase(std::string_view name) {
  std::erase_if(entries_, [&](const Entry& entry) { return entry.first == name; });
}

template <typename T>
const T* Attributes::find(std::string_view name, bool required) const {
  for (const Entry& entry : entries_) {
    if (entry.first != name) continue;
    if (const T* value = std::get_if<T>(&entry.second)) return value;
    fail(ErrorCode::InvalidModel, "attribute '{}' has the wrong type", name);
  }
  if (required) fail(ErrorCode::InvalidModel, "attribute '{}' is missing", name);
  return nullptr;
}

int64_t Attributes::integer(std::string_view name, std::optional<int64_t> fallback) const {
  const auto* value = find<int64_t>(name, !fallback);
  return value ? *value : *fallback;
}

float Attributes::real(std::string_view name, std::optional<float> fallback) const {
  const auto* value = find<float>(name, !fallback);
  return value ? *value : *fallback;
}

std::string_view Attributes::text(std::string_view name,
                                  std::optional<std::string_view> fallback) const {
  const auto* value = find<std::string>(name, !fallback);
  return value ? std::string_view(*value) : *fallback;
}

const Tensor& Attributes::tensor(std::string_view name) const { return *find<Tensor>(name, true); }

const Graph& Attributes::graph(std::string_view name) const {
  return **find<std::shared_ptr<const Graph>>(name, true);
}

std::span<const int64_t> Attributes::integers(std::string_view name) const {
  const auto* list = find<std::vector<int64_t>>(name, false);
  return list ? std::span(*list) : std::span<const int64_t>();
}

std::span<const float> Attributes::reals(std::string_view name) const {
  const auto* list = find<std::vector<float>>(name, false);
  return list ? std::span(*list) : std::span<const float>();
}

std::span<const std::string> Attributes::texts(std::string_view name) const {
  const auto* list = find<std::vector<std::string>>(name, false);
  return list ? std::span(*list) : std::span<const std::string>();
}

ValueId Graph::add_value(std::string value_name) {
  values.emplace_back().name = std::move(value_name);
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::add_constant(std::string value_name, Tensor tensor) {
  const ValueId id = add_value(std::move(value_name));
  Value& value = (*this)[id];
  value.type = tensor.type();
  value.shape = tensor.shape();
  value.constant = std::move(tensor);
  return id;
}

const Tensor* Graph::constant(ValueId id) const {
  return id != ValueId::None && (*this)[id].constant.defined() ? &(*this)[id].constant : nullptr;
}

bool is_any(const Node& node, std::initializer_list<std::string_view> op_types) {
  return node.domain.empty() &&
         std::find(op_types.begin(), op_types.end(), node.op_type) != op_types.end();
}

std::string label(const Graph& graph, const Node& node) {
  return !node.name.empty() || node.output() == ValueId::None ? node.name
                                                              : graph[node.output()].name;
}

std::string describe(const Graph& graph, const Node& node) {
  return fmt::format("{} '{}'", node.origin.empty() ? node.op_type : node.origin,
                     label(graph, node));
}

}  // namespace octet
