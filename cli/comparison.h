#pragma once

// A comparison of two models, as text, as JSON and as a page.

#include <octet/compare.h>

#include "data.h"
#include "json.h"

namespace octet::cli {

/// Such as "13.9 MB".
std::string describe_size(uint64_t bytes);

/// An output, or all those of a detector, as one line of a summary.
struct OutputSummary {
  std::string names;
  const OutputComparison& output;  ///< The first of them.
};

/// Of many outputs that are only signals, such as a decoder's caches, it keeps the worst.
std::vector<OutputSummary> summarize_outputs(const Comparison& comparison);

/// The figures that the kind has, each with its name.
std::vector<std::pair<std::string, std::string>> describe_figures(OutputKind kind,
                                                                  const OutputFigures& figures);

/// The same on one line.
std::string figures_in_line(OutputKind kind, const OutputFigures& figures);

/// The size and the speed-up, each with its name.
std::vector<std::pair<std::string, std::string>> headlines(const Comparison& comparison);

/// Each output's kind and figures, and then the headlines.
void print_headlines(const Comparison& comparison);

/// `samples` are those compared, or none if they have no names to give.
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
