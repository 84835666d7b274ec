#include "vision/labels.h"

#include <charconv>

#include "runtime/formats/json_fields.h"
#include "vision/parse_file.h"

namespace octet::vision {
namespace {

/// A name, or Keras's pair of a WordNet id and a name.
Label to_label(const Json& entry, size_t index) {
  if (entry.is_string()) return split_label(entry.get_ref<const std::string&>());
  if (entry.is_array() && entry.size() == 2 && entry[0].is_string() && entry[1].is_string()) {
    return {.name = entry[1].get<std::string>(), .wnid = entry[0].get<std::string>()};
  }
  fail(ErrorCode::InvalidArgument, "expected a name for class {}, but found a JSON {}", index,
       entry.type_name());
}

/// From {"0": "tench"}, or its inverse {"tench": 0}.
std::vector<Label> from_object(const Json& object) {
  std::vector<Label> labels(object.size());
  std::vector<bool> seen(object.size());
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    size_t index = 0;
    const bool is_inverse = value.is_number_unsigned();
    if (is_inverse) {
      index = value.get<size_t>();
    } else if (const auto parsed = std::from_chars(key.data(), key.data() + key.size(), index);
               parsed.ec != std::errc() || parsed.ptr != key.data() + key.size()) {
      fail(ErrorCode::InvalidArgument,
           "expected class indices as keys, or 'id2label' or 'label_names', but found '{}'", key);
    }
    if (index >= labels.size() || seen[index]) {
      fail(ErrorCode::InvalidArgument,
           "the {} classes must be numbered from 0 without gaps or repeats, but '{}' is class {}",
           labels.size(), key, index);
    }
    seen[index] = true;
    labels[index] = is_inverse ? split_label(key) : to_label(value, index);
  }
  return labels;
}

std::vector<Label> from_json(const Json& json) {
  const Json* table = &json;
  for (const char* key : {"label_names", "id2label"}) {
    if (json.contains(key) && json[key].is_structured()) table = &json[key];
  }
  if (table->is_object()) return from_object(*table);
  std::vector<Label> labels;
  for (const Json& entry : *table) labels.push_back(to_label(entry, labels.size()));
  return labels;
}

constexpr std::string_view kSpace = " \t\r\n";

/// Whether the first character that is no space is `bracket`, and the next one is among `then`.
bool opens_with(std::string_view text, char bracket, std::string_view then) {
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos || text[first] != bracket) return false;
  return text.find_first_of(then, first + 1) == text.find_first_not_of(kSpace, first + 1);
}

std::vector<Label> parse_any_form(std::string_view text) {
  // A list of names may itself start with a bracket, as in "[background]".
  if (opens_with(text, '[', "\"[]") || opens_with(text, '{', "\"}/")) {
    return from_json(parse_json(text));
  }
  if (opens_with(text, '{', "0123456789'")) {  // A Python dictionary, with an entry on each line.
    text.remove_prefix(text.find('{') + 1);
    text = text.substr(0, text.rfind('}'));
  }
  return parse_label_lines(text);
}

}  // namespace

std::vector<Label> parse_labels(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<Label> labels = parse_any_form(text);
  if (labels.empty()) fail(ErrorCode::InvalidArgument, "there are no labels");
  return labels;
}

}  // namespace octet::vision

std::vector<octet::Label> octet::load_labels(const std::filesystem::path& path) {
  return vision::parse_text_file(path, vision::parse_labels);
}
