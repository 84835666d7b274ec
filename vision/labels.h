#pragma once

#include <octet/vision.h>

#include <string_view>
#include <vector>

namespace octet::vision {

/// As `load_labels`, from memory.
std::vector<Label> parse_labels(std::string_view text);

/// Text with one label a line: a name, after or before an optional index, as typed or as CSV.
std::vector<Label> parse_label_lines(std::string_view text);

/// Separates a leading WordNet id from the name after it, and trims both.
Label split_label(std::string_view text);

}  // namespace octet::vision
