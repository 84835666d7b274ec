#pragma once

// What the program shows people. Results go to standard output, and the rest to standard error.

#include <octet/samples.h>

#include <chrono>
#include <string>
#include <string_view>
#include <vector>

namespace octet::cli {

/// Text from a file with its control characters replaced, so that it cannot drive the terminal.
std::string printable(std::string_view text);

/// The items with `separator` between them.
std::string join(const std::vector<std::string>& items, std::string_view separator);

/// Writes "warning: <message>" to standard error, clear of any progress bar.
void warn(std::string_view message);

/// Shows how far long work has come, if standard error is a terminal. Erased when destroyed.
class ProgressBar {
 public:
  ProgressBar() = default;
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() { clear(); }

  void update(std::string_view stage, size_t done, size_t total);
  /// Erases the bar until the next update.
  void clear();
  /// `update`, for the library's options. Valid while the bar is.
  Progress callback();

 private:
  using Clock = std::chrono::steady_clock;

  std::string stage_;
  Clock::time_point stage_start_;
  Clock::time_point last_drawn_ = Clock::now();
};

/// Rows of text in aligned columns.
class Table {
 public:
  /// One character for each column: '<' aligns it left and '>' right.
  explicit Table(std::string alignments) : alignments_(std::move(alignments)) {}

  void add(std::vector<std::string> row);
  /// Writes to standard output, indented.
  void print() const;

 private:
  std::string alignments_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace octet::cli
