#include "vision/labels.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "runtime/formats/json_fields.h"
#include "vision/parse_file.h"

namespace octet::vision {
namespace {

constexpr std::string_view kSpace = " \t\r\n";

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

std::string_view trim(std::string_view text) {
  text = skip(text, kSpace);
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

/// What follows `prefix` and a separator; nothing if the text starts in another way.
std::optional<std::string_view> after(std::string_view prefix, std::string_view text) {
  if (!text.starts_with(prefix)) return std::nullopt;
  const std::string_view rest = skip(text.substr(prefix.size()), " \t:,;_");
  if (rest.empty() || rest.size() == text.size() - prefix.size()) return std::nullopt;
  return rest;
}

std::vector<std::string_view> nonblank_lines(std::string_view text) {
  std::vector<std::string_view> lines;
  for (text = skip(text, kSpace); !text.empty(); text = skip(text, kSpace)) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    lines.push_back(trim(line));
    text.remove_prefix(line.size());
  }
  return lines;
}

/// Drops the numbers from lines such as "0: tench", if every line starts with its own.
void drop_indices(std::vector<std::string_view>& lines) {
  std::vector<std::string_view> names;
  for (const std::string_view line : lines) {
    const auto name = after(std::to_string(names.size()), line);
    if (!name) return;
    names.push_back(*name);
  }
  lines = names;
}

void require_utf8(std::string_view line, size_t index) {
  try {
    Json(line).dump();
  } catch (const Json::type_error&) {
    fail(ErrorCode::InvalidArgument, "the label of class {} is not UTF-8; save the file as UTF-8",
         index);
  }
}

std::vector<Label> parse_lines(std::string_view text) {
  if (text.find('\0') != std::string_view::npos) {
    fail(ErrorCode::InvalidArgument, "the file is binary or UTF-16; save the labels as UTF-8");
  }
  std::vector<std::string_view> lines = nonblank_lines(text);
  drop_indices(lines);
  std::vector<Label> labels;
  for (const std::string_view line : lines) {
    require_utf8(line, labels.size());
    labels.push_back(split_label(line));
  }
  return labels;
}

/// A name, or Keras's pair of a WordNet id and a name.
Label to_label(const Json& entry, size_t index) {
  if (entry.is_string()) return split_label(trim(entry.get_ref<const std::string&>()));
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

/// A list of names may itself start with a bracket, as in "[background]".
bool is_json(std::string_view text) {
  if (!text.starts_with('[')) return text.starts_with('{');
  return skip(text.substr(1), kSpace).find_first_of("\"[]") == 0;
}

}  // namespace

Label split_label(std::string_view text) {
  constexpr size_t kLength = 9;
  const std::string_view wnid = text.substr(0, kLength);
  if (wnid.size() == kLength && wnid.find_first_of("nN") == 0 &&
      skip(wnid.substr(1), "0123456789").empty()) {
    if (const auto name = text == wnid ? wnid : after(wnid, text)) {
      return {.name = std::string(*name), .wnid = "n" + std::string(wnid.substr(1))};
    }
  }
  return {.name = std::string(text), .wnid = ""};
}

std::vector<Label> parse_labels(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  std::vector<Label> labels = is_json(trim(text)) ? from_json(parse_json(text)) : parse_lines(text);
  if (labels.empty()) fail(ErrorCode::InvalidArgument, "there are no labels");
  return labels;
}

}  // namespace octet::vision

std::vector<octet::Label> octet::load_labels(const std::filesystem::path& path) {
  return vision::parse_file(path, vision::kMaxTextBytes, vision::parse_labels);
}
