#include "console.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "runtime/platform/program.h"

namespace octet::cli {
namespace {

constexpr const char* kEraseLine = "\r\033[K";

bool bar_is_showing = false;

void erase_bar() {
  if (std::exchange(bar_is_showing, false)) std::fputs(kEraseLine, stderr);
}

/// Counts characters, not the bytes of their UTF-8.
size_t text_width(std::string_view text) {
  return std::count_if(text.begin(), text.end(), [](char c) { return (c & 0xC0) != 0x80; });
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result(text);
  std::replace_if(
      result.begin(), result.end(),
      [](unsigned char c) { return (c < ' ' && c != '\n') || c == 0x7F; }, '?');
  return result;
}

std::string join(const std::vector<std::string>& items, std::string_view separator) {
  std::string result;
  for (const std::string& item : items) {
    if (&item != items.data()) result += separator;
    result += item;
  }
  return result;
}

void warn(std::string_view message) {
  erase_bar();
  fmt::print(stderr, "warning: {}\n", printable(message));
}

void ProgressBar::update(std::string_view stage, size_t done, size_t total) {
  using namespace std::chrono_literals;
  constexpr size_t kCells = 24;
  const std::optional<size_t> width = error_terminal_width();
  if (!width || total == 0) return;
  const Clock::time_point now = Clock::now();
  if (stage != stage_) {
    stage_ = stage;
    stage_start_ = now;
  } else if (now - last_drawn_ < 100ms) {
    return;
  }
  last_drawn_ = now;

  done = std::min(done, total);
  std::string line = fmt::format("{} [{:<{}}] {}/{}", stage,
                                 std::string(kCells * done / total, '#'), kCells, done, total);
  if (const std::chrono::duration<double> spent = now - stage_start_; spent > 1s && done > 0) {
    line += fmt::format(", {:.0f} s left", spent.count() * static_cast<double>(total - done) /
                                               static_cast<double>(done));
  }
  // A bar that wrapped could not be erased.
  fmt::print(stderr, "{}{}", kEraseLine, line.substr(0, *width - 1));
  bar_is_showing = true;
}

void ProgressBar::clear() { erase_bar(); }

Progress ProgressBar::callback() {
  return [this](std::string_view stage, size_t done, size_t total) { update(stage, done, total); };
}

void Table::add(std::vector<std::string> row) {
  row.resize(alignments_.size());
  for (std::string& cell : row) cell = printable(cell);
  rows_.push_back(std::move(row));
}

void Table::print() const {
  std::vector<size_t> widths(alignments_.size());
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], text_width(row[i]));
  }
  for (const auto& row : rows_) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - text_width(row[i]), ' ');
      line += "  " + (alignments_[i] == '>' ? padding + row[i] : row[i] + padding);
    }
    fmt::print("{}\n", line.substr(0, line.find_last_not_of(' ') + 1));
  }
}

}  // namespace octet::cli
