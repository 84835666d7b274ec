#pragma once

// A comparison of two models, as text, as JSON and as a page.

#include <octet/compare.h>

#include "data.h"
#include "json.h"

namespace octet::cli {

/// Such as "13.9 MB".
std::string describe_size(uint64_t bytes);

/// The headline figures, each with its name.
std::vector<std::pair<std::string, std::string>> headlines(const Comparison& comparison);

void print_headlines(const Comparison& comparison);

Json to_json(const Comparison& comparison, const Samples& samples);

struct Report {
  std::string reference;
  std::string quantized;
  const Comparison& comparison;
  const SampleFolder& data;
  std::vector<Label> labels;
};

/// One page of HTML that needs no other file and runs no script.
std::string render_report(const Report& report);

}  // namespace octet::cli
