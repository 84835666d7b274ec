#include "arguments.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "console.h"
#include "options.h"

namespace octet::cli {
namespace {

/// Empty unless every piece is a number.
template <typename T>
std::vector<T> split_numbers(std::string_view text, std::string_view separators) {
  std::vector<T> numbers;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find_first_of(separators, start), text.size());
    start = std::min(text.find_first_not_of(' ', start), end);
    const auto parsed =
        std::from_chars(text.data() + start, text.data() + end, numbers.emplace_back());
    if (parsed.ec != std::errc() || parsed.ptr != text.data() + end) return {};
    start = end + 1;
  }
  return numbers;
}

InputArgument match_input(std::string_view flag, const std::string& argument,
                          const std::vector<TensorSpec>& inputs) {
  std::vector<std::string> names;
  for (const TensorSpec& input : inputs) {
    if (argument.starts_with(input.name + "="))
      return {input, argument.substr(input.name.size() + 1)};
    names.push_back("'" + input.name + "'");
  }
  if (const size_t equals = argument.find('='); equals != std::string::npos) {
    throw Error(
        ErrorCode::InvalidArgument,
        fmt::format("the model has no input '{}'; its inputs are {}", argument.substr(0, equals),
                    names.empty() ? "none" : join(names, ", ")));
  }
  if (inputs.size() != 1) {
    throw UsageError(fmt::format("{} {} must start with NAME=, where NAME is one of {}", flag,
                                 argument, join(names, ", ")));
  }
  return {inputs.front(), argument};
}

/// The argument with each "FIRST..LAST" among its sizes replaced by `choose(first, last)`.
template <typename Choose>
std::string replace_ranges(std::string argument, const Choose& choose) {
  const size_t sizes = argument.rfind('=') + 1;
  for (size_t dots = argument.find("..", sizes); dots != std::string::npos;
       dots = argument.find("..", sizes)) {
    const size_t begin = std::max(argument.find_last_of("xX,", dots) + 1, sizes);
    const size_t end = std::min(argument.find_first_of("xX,", dots), argument.size());
    const std::string range = argument.substr(begin, end - begin);
    const std::vector<int32_t> ends =
        split_numbers<int32_t>(std::string(range).replace(dots - begin, 2, ","), ",");
    if (ends.size() != 2)
      throw UsageError(fmt::format("--shape takes a range as FIRST..LAST, not '{}'", range));
    argument.replace(begin, end - begin, std::to_string(choose(ends[0], ends[1])));
  }
  return argument;
}

}  // namespace

Shape parse_dimensions(std::string_view flag, std::string_view text) {
  const std::vector<int64_t> dims = split_numbers<int64_t>(text, "xX,");
  if (dims.empty() || *std::min_element(dims.begin(), dims.end()) < 0) {
    throw UsageError(fmt::format("{} takes whole numbers joined by 'x', not '{}'", flag, text));
  }
  return dims;
}

ShapeRanges::ShapeRanges(std::vector<std::string> arguments) : arguments_(std::move(arguments)) {
  bool seen = false;
  for (const std::string& argument : arguments_) {
    replace_ranges(argument, [&](int64_t first, int64_t last) {
      if (last < first)
        throw UsageError(
            fmt::format("--shape has the range {}..{}, which runs backwards", first, last));
      if (std::exchange(seen, true) && count_ != last - first + 1) {
        throw UsageError(
            fmt::format("--shape has ranges of {} and of {} sizes, but they must move together",
                        count_, last - first + 1));
      }
      count_ = last - first + 1;
      return first;
    });
  }
}

std::vector<std::string> ShapeRanges::at(int64_t index) const {
  std::vector<std::string> arguments;
  for (const std::string& argument : arguments_) {
    arguments.push_back(
        replace_ranges(argument, [&](int64_t first, int64_t /*last*/) { return first + index; }));
  }
  return arguments;
}

std::vector<float> parse_numbers(std::string_view flag, std::string_view text) {
  std::vector<float> numbers = split_numbers<float>(text, ",");
  if (numbers.empty()) {
    throw UsageError(fmt::format("{} takes numbers separated by commas, not '{}'", flag, text));
  }
  return numbers;
}

std::vector<InputArgument> parse_input_arguments(std::string_view flag,
                                                 const std::vector<std::string>& arguments,
                                                 const Session& session) {
  std::vector<InputArgument> parsed;
  for (const std::string& argument : arguments) {
    const InputArgument next = match_input(flag, argument, session.inputs());
    for (const InputArgument& earlier : parsed) {
      if (&earlier.input == &next.input) {
        throw UsageError(fmt::format("{} is given twice for input '{}'", flag, next.input.name));
      }
    }
    parsed.push_back(next);
  }
  return parsed;
}

}  // namespace octet::cli
