#include "quant/place/selection.h"

#include <algorithm>
#include <cstdlib>
#include <regex>

#include "quant/common/layer.h"
#include "runtime/fail.h"
#include "runtime/graph/subgraphs.h"

namespace octet::quant {
namespace {

std::string describe(const NodeSelector& selector) {
  std::string text;
  const auto add = [&](std::string_view what, const std::string& value) {
    if (!value.empty()) text += fmt::format("{}{} '{}'", text.empty() ? "" : ", ", what, value);
  };
  add("name", selector.name);
  add("pattern", selector.pattern);
  add("type", selector.op_type);
  if (!selector.among.empty()) add("names such as", selector.among.front());
  if (!selector.other_than.empty()) add("names other than", selector.other_than.front());
  for (const auto& [name, value] : selector.attributes) add(name, value);
  if (selector.first_convolutions > 0) {
    add("first convolutions", std::to_string(selector.first_convolutions));
  }
  return text;
}

/// Numbers separated by commas or "x"; empty if the text is anything else.
std::vector<float> parse_numbers(std::string text) {
  std::replace_if(
      text.begin(), text.end(), [](char c) { return c == ',' || c == 'x'; }, ' ');
  std::vector<float> numbers;
  char* end = text.data();
  for (const char* at = end;; at = end) {
    const float number = std::strtof(at, &end);
    if (end == at) return *at == '\0' ? numbers : std::vector<float>{};
    numbers.push_back(number);
  }
}

/// What exporters may leave unsaid, because the weights tell.
std::vector<float> implied_attribute(const Graph& graph, const Uses& uses, const Node& node,
                                     const std::string& name) {
  ValueId weights = is_layer(node) ? node.input(1) : ValueId::None;
  for (NodeId source; (source = uses.producer(weights)) != NodeId::None &&
                      graph[source].op_type.ends_with("uantizeLinear");) {
    weights = graph[source].input(0);
  }
  const Tensor* tensor = graph.constant(weights);
  if (!tensor || tensor->shape().size() < 2) return {};
  const Shape& shape = tensor->shape();
  const int64_t groups = node.attributes.integer("group", 1);
  if (name == "group") return {static_cast<float>(groups)};
  if (name == "kernel_shape") return {shape.begin() + 2, shape.end()};
  if (name == "strides" || name == "dilations") return std::vector<float>(shape.size() - 2, 1);
  if (name != "output_channels") return {};
  const bool by_row = node.is("Conv") || node.attributes.integer("transB", 0) != 0;
  return {static_cast<float>(by_row ? shape[0] : shape[1]) *
          static_cast<float>(by_row ? 1 : groups)};
}

bool has_attribute(const Graph& graph, const Uses& uses, const Node& node, const std::string& name,
                   const std::string& wanted) {
  std::vector<float> numbers = implied_attribute(graph, uses, node, name);
  for (const auto& [key, value] : node.attributes.entries()) {
    if (key != name) continue;
    if (const auto* text = std::get_if<std::string>(&value)) return *text == wanted;
    if (const auto* x = std::get_if<int64_t>(&value)) numbers = {static_cast<float>(*x)};
    if (const auto* x = std::get_if<float>(&value)) numbers = {*x};
    if (const auto* x = std::get_if<std::vector<float>>(&value)) numbers = *x;
    if (const auto* x = std::get_if<std::vector<int64_t>>(&value))
      numbers.assign(x->begin(), x->end());
  }
  return !numbers.empty() && numbers == parse_numbers(wanted);
}

/// The keys of the convolutions with fewer than `count` others on some path from an input.
std::set<std::string> first_convolutions(const Graph& graph, size_t count) {
  std::vector<size_t> depth(graph.values.size(), count);
  for (const ValueId input : graph.inputs) depth[index_of(input)] = 0;
  std::set<std::string> keys;
  for (const Node& node : graph.nodes) {
    size_t least = count;
    for (const ValueId input : node.inputs) {
      if (input != ValueId::None && !node.is("Shape"))
        least = std::min(least, depth[index_of(input)]);
    }
    if (is_any(node, {"Conv", "ConvTranspose"}) && least++ < count) {
      keys.insert(node_key(graph, node));
    }
    for (const ValueId output : node.outputs) {
      if (output != ValueId::None) depth[index_of(output)] = least;
    }
  }
  return keys;
}

std::regex compile(const std::string& pattern) {
  try {
    return std::regex(pattern);
  } catch (const std::regex_error& error) {
    fail(ErrorCode::InvalidArgument, "'{}' is not a regular expression: {}", pattern, error.what());
  }
}

}  // namespace

std::string node_key(const Graph& graph, const Node& node) {
  for (const ValueId output : node.outputs) {
    if (output != ValueId::None) return graph[output].name;
  }
  return {};
}

std::set<std::string> select_nodes(const Graph& graph, const NodeSelector& selector) {
  // The matcher recurses for each character, and a name comes from the model.
  constexpr size_t kLongestSearched = 1024;
  const std::string description = describe(selector);
  if (description.empty()) fail(ErrorCode::InvalidArgument, "a rule for nodes has no condition");
  const std::regex pattern = compile(selector.pattern);
  const std::set<std::string> first = first_convolutions(graph, selector.first_convolutions);
  const std::set<std::string> among(selector.among.begin(), selector.among.end());
  const std::set<std::string> other_than(selector.other_than.begin(), selector.other_than.end());
  std::set<std::string> keys;
  visit_graphs(graph, [&](const Graph& part) {
    const Uses uses(part);
    for (const Node& node : part.nodes) {
      const std::string key = node_key(part, node);
      const auto fits = [&](const auto& wanted) {
        return has_attribute(part, uses, node, wanted.first, wanted.second);
      };
      if ((selector.name.empty() || selector.name == node.name || selector.name == key) &&
          (among.empty() || among.contains(node.name) || among.contains(key)) &&
          !other_than.contains(node.name) && !other_than.contains(key) &&
          (selector.op_type.empty() || selector.op_type == node.op_type) &&
          (selector.first_convolutions == 0 || first.contains(key)) &&
          std::ranges::all_of(selector.attributes, fits) &&
          std::regex_search(label(part, node).substr(0, kLongestSearched), pattern)) {
        keys.insert(key);
      }
    }
  });
  if (keys.empty() && other_than.empty()) {
    fail(ErrorCode::InvalidArgument, "the rule with {} matches no node of the simplified model",
         description);
  }
  return keys;
}

}  // namespace octet::quant
