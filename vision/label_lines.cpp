// Label files with one class a line, as people type them and as spreadsheets save them.

#include <algorithm>
#include <charconv>
#include <optional>

#include "runtime/formats/json_fields.h"
#include "vision/labels.h"

namespace octet::vision {
namespace {

constexpr auto kNowhere = std::string_view::npos;
constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kDigits = "0123456789";
/// What parts two columns, and what may stand around it.
constexpr std::string_view kSeparators = ",;\t:|=";
constexpr std::string_view kGap = ",;\t:|= ";

std::string_view skip(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

std::string_view skip_at_end(std::string_view text, std::string_view characters) {
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

std::string_view trim(std::string_view text) { return skip_at_end(skip(text, kSpace), kSpace); }

bool starts_among(std::string_view text, std::string_view characters) {
  return text.find_first_of(characters) == 0;
}

/// Makes plain spaces of the no-break, wide and zero-width ones that come with pasted text.
std::string with_plain_spaces(std::string_view text) {
  constexpr std::string_view kOthers[] = {"\u00A0", "\u2007", "\u2009", "\u200B",
                                          "\u202F", "\u3000", "\uFEFF"};
  std::string plain;
  while (!text.empty()) {
    const auto* other =
        std::find_if(std::begin(kOthers), std::end(kOthers),
                     [&](std::string_view space) { return text.starts_with(space); });
    plain += other == std::end(kOthers) ? text[0] : ' ';
    text.remove_prefix(other == std::end(kOthers) ? 1 : other->size());
  }
  return plain;
}

/// Moves a field in quotes from the start of `text` to `plain`, without them. A quote inside is
/// doubled or escaped. False, and nothing moved, if the quotes do not enclose a whole field.
bool take_quoted(std::string_view& text, std::string& plain) {
  const char quote = text[0];
  std::string field;
  for (size_t i = 1; i < text.size(); ++i) {
    const std::string_view rest = text.substr(i + 1);
    if ((text[i] == quote || text[i] == '\\') && rest.starts_with(quote)) {
      ++i;
    } else if (text[i] == quote) {
      if (!trim(rest).empty() && !starts_among(skip(rest, " "), kSeparators)) return false;
      plain += field;
      text = rest;
      return true;
    }
    field += text[i];
  }
  return false;
}

/// A line without the quotes around its fields, and without empty fields at either end.
/// A lone punctuation mark is a label, as in the alphabet of a model that reads text.
std::string plain_line(std::string_view line) {
  if (line.size() == 1) return std::string(line);
  constexpr std::string_view kEmptyFields = ",;\t ";
  line = skip_at_end(skip(line, kEmptyFields), kEmptyFields);
  std::string plain;
  for (bool at_field = true; !line.empty();) {
    const char next = line[0];
    if (at_field && (next == '"' || next == '\'') && take_quoted(line, plain)) continue;
    const bool follows_id = !plain.empty() && kDigits.find(plain.back()) != kNowhere;
    at_field = kSeparators.find(next) != kNowhere || (next == ' ' && (at_field || follows_id));
    plain += next;
    line.remove_prefix(1);
  }
  return std::string(trim(plain));
}

struct Line {
  size_t number = 0;  ///< In the file, from 1.
  std::string text;
};

std::vector<Line> numbered_lines(std::string_view text) {
  std::vector<Line> lines;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    lines.push_back({lines.size() + 1, std::string(line)});
    text.remove_prefix(line.size());
    text.remove_prefix(text.starts_with("\r\n") ? 2 : std::min<size_t>(text.size(), 1));
  }
  return lines;
}

/// At most so many fields. The last keeps any further separators.
std::vector<std::string> split_fields(std::string_view line, char separator, size_t most) {
  std::vector<std::string> fields;
  for (bool has_more = true; has_more;) {
    std::string& field = fields.emplace_back();
    line = skip(line, " ");
    const bool is_quoted = line.starts_with('"') && take_quoted(line, field);
    const size_t end = fields.size() < most ? line.find(separator) : kNowhere;
    if (!is_quoted) field = skip_at_end(line.substr(0, end), ",;\t ");
    has_more = end != kNowhere;
    line.remove_prefix(has_more ? end + 1 : 0);
  }
  return fields;
}

/// The column under the first of these titles that a heading has, in any case and spacing.
std::optional<size_t> find_column(std::vector<std::string> heading,
                                  std::initializer_list<std::string_view> titles) {
  for (std::string& title : heading) {
    std::erase_if(title, [](char c) { return c == ' ' || c == '_' || c == '-'; });
    for (char& c : title) c = c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  }
  for (const std::string_view title : titles) {
    const auto column = std::ranges::find(heading, title);
    if (column != heading.end()) return column - heading.begin();
  }
  return std::nullopt;
}

/// If a heading near the top names a column of indices and one of names, the rows under it as
/// "index: name", whatever other columns there are.
std::optional<std::vector<Line>> rows_under_heading(std::span<const Line> lines) {
  constexpr size_t kNearTheTop = 8;
  for (size_t top = 0; top < std::min(lines.size(), kNearTheTop); ++top) {
    for (const char separator : {',', ';', '\t'}) {
      const std::vector<std::string> heading = split_fields(lines[top].text, separator, SIZE_MAX);
      const auto index = find_column(heading, {"index", "idx", "classid", "labelid", "id"});
      const auto name =
          find_column(heading, {"displayname", "classname", "name", "label", "class"});
      if (!index || !name) continue;
      std::vector<Line> rows;
      for (const Line& line : lines.subspan(top + 1)) {
        std::vector<std::string> fields = split_fields(line.text, separator, heading.size());
        fields.resize(heading.size());
        if (line.text.starts_with('#') || (fields[*index].empty() && fields[*name].empty()))
          continue;
        rows.push_back({line.number, fields[*index] + ": " + fields[*name]});
      }
      return rows;
    }
  }
  return std::nullopt;
}

std::vector<Line> plain_lines(std::string_view text) {
  std::vector<Line> lines = numbered_lines(text);
  if (auto rows = rows_under_heading(lines)) return std::move(*rows);
  for (Line& line : lines) line.text = plain_line(trim(line.text));
  std::erase_if(lines, [](const Line& line) { return line.text.empty(); });
  return lines;
}

/// A line taken as an index and a name.
struct Entry {
  const Line* line;
  size_t index;
  std::string_view name;
  /// A separator shows the number to be a column, as in "3: cat". In "3 stars" it need not be.
  bool is_column;
};

std::optional<size_t> to_index(std::string_view digits) {
  size_t index = 0;
  const auto parsed = std::from_chars(digits.data(), digits.data() + digits.size(), index);
  return parsed.ec == std::errc() ? std::optional(index) : std::nullopt;
}

std::optional<Entry> with_index_first(const Line& line) {
  const std::string_view rest = skip(line.text, kDigits);
  const bool is_marked = rest.starts_with(". ") || rest.starts_with(") ");
  const size_t mark = rest.starts_with(" - ") ? 3 : is_marked || rest.starts_with('_') ? 1 : 0;
  const std::string_view name = skip(rest.substr(mark), kGap);
  const std::string_view gap = rest.substr(0, rest.size() - name.size());
  const std::optional<size_t> index = to_index(line.text);
  if (!index || gap.empty() || name.empty()) return std::nullopt;
  const bool is_one_number = gap.size() == 1 && starts_among(name, kDigits);  // As in "16:9".
  return Entry{&line, *index, name, !skip(gap, " _").empty() && !is_one_number};
}

std::optional<Entry> with_index_last(const Line& line) {
  const std::string_view rest = skip_at_end(line.text, kDigits);
  const std::string_view name = skip_at_end(rest, kGap);
  const std::optional<size_t> index = to_index(std::string_view(line.text).substr(rest.size()));
  if (!index || name.empty() || rest.find_first_of(kSeparators, name.size()) == kNowhere) {
    return std::nullopt;
  }
  return Entry{&line, *index, name, kDigits.find(name.back()) == kNowhere};
}

using Names = std::vector<std::string_view>;
enum class Side { First, Last };

/// The names in the order of their indices; nothing if the lines have none on that side. A heading
/// above columns is passed over, and so are comments and empty rows. Names often end in numbers of
/// their own, so only faults in a first column are errors.
std::optional<Names> by_index(const std::vector<Line>& lines, Side side) {
  const auto read = side == Side::First ? with_index_first : with_index_last;
  std::vector<Entry> entries;
  std::vector<const Line*> headings;
  std::vector<const Line*> strays;
  for (const Line& line : lines) {
    if (line.text.starts_with('#') || skip(line.text, kGap).empty()) continue;
    if (const std::optional<Entry> entry = read(line)) {
      entries.push_back(*entry);
    } else {
      (entries.empty() ? headings : strays).push_back(&line);
    }
  }
  const size_t columns = std::ranges::count(entries, true, &Entry::is_column);
  const bool is_table =
      columns >= 2 && 2 * columns >= entries.size() + headings.size() + strays.size();
  if (entries.empty() || (!is_table && entries.size() < lines.size())) return std::nullopt;
  if (!strays.empty()) {
    if (side == Side::Last) return std::nullopt;
    fail(ErrorCode::InvalidArgument, "line {} ('{}') lacks the index and name that the others have",
         strays[0]->number, strays[0]->text);
  }

  const bool is_in_order = std::ranges::is_sorted(entries, {}, &Entry::index);
  std::ranges::stable_sort(entries, {}, &Entry::index);
  const size_t first = std::min<size_t>(entries[0].index, 1);
  Names names;
  for (const Entry& entry : entries) {
    if (entry.index != first + names.size()) {
      if (!is_table || side == Side::Last) return std::nullopt;
      fail(ErrorCode::InvalidArgument,
           "the classes must be numbered without gaps or repeats, but line {} has {} where {} is "
           "due",
           entry.line->number, entry.index, first + names.size());
    }
    names.push_back(entry.name);
  }
  if (side == Side::Last) {  // "Grade: 0" and "Grade: 1" are two names.
    const bool names_differ = std::ranges::count(names, names[0]) < std::ssize(names);
    return first == 0 && names_differ ? std::optional(names) : std::nullopt;
  }
  if (first == 0 || (is_table && headings.empty())) return names;
  if (is_table) {
    fail(ErrorCode::InvalidArgument,
         "the indices start at 1, so line {} ('{}') may be a heading or class 0; remove it, or "
         "give it its index",
         headings.back()->number, headings.back()->text);
  }
  if (is_in_order) return std::nullopt;
  fail(ErrorCode::InvalidArgument,
       "the lines hold the numbers 1 to {} out of order, which may be indices or parts of names; "
       "start each with its index from 0, as in '0: {}'",
       names.size(), names[0]);
}

void require_utf8(std::string_view name, size_t index) {
  try {
    Json(name).dump();
  } catch (const Json::type_error&) {
    fail(ErrorCode::InvalidArgument, "the label of class {} is not UTF-8; save the file as UTF-8",
         index);
  }
}

}  // namespace

Label split_label(std::string_view given) {
  constexpr size_t kLength = 9;
  const std::string plain = with_plain_spaces(given);
  const std::string_view text = trim(plain);
  const std::string_view wnid = text.substr(0, kLength);
  if (wnid.size() == kLength && starts_among(wnid, "nN") && skip(wnid.substr(1), kDigits).empty()) {
    const std::string_view name = skip(skip(text.substr(kLength), "_"), kGap);
    if (text == wnid || name.size() < text.size() - kLength) {
      return {.name = std::string(name.empty() ? wnid : name),
              .wnid = "n" + std::string(wnid.substr(1))};
    }
  }
  return {.name = std::string(text), .wnid = ""};
}

std::vector<Label> parse_label_lines(std::string_view text) {
  if (text.find('\0') != kNowhere) {
    fail(ErrorCode::InvalidArgument, "the file is binary or UTF-16; save the labels as UTF-8");
  }
  const std::vector<Line> lines = plain_lines(with_plain_spaces(text));
  for (const Line& line : lines) {
    if (line.text.starts_with("```") || line.text.starts_with("{\"")) {
      fail(ErrorCode::InvalidArgument,
           "line {} is JSON or a Markdown fence, not a label; the file must hold only the labels",
           line.number);
    }
  }
  std::optional<Names> names = by_index(lines, Side::First);
  if (!names) names = by_index(lines, Side::Last);
  if (!names) {
    names.emplace();
    for (const Line& line : lines) names->push_back(line.text);
  }
  std::vector<Label> labels;
  for (const std::string_view name : *names) {
    require_utf8(name, labels.size());
    labels.push_back(split_label(name));
  }
  return labels;
}

}  // namespace octet::vision
