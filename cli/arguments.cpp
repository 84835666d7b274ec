#include "arguments.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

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

}  // namespace

Shape parse_dimensions(std::string_view flag, std::string_view text) {
  const std::vector<int64_t> dims = split_numbers<int64_t>(text, "xX,");
  if (dims.empty() || *std::min_element(dims.begin(), dims.end()) < 0) {
    throw UsageError(fmt::format("{} takes whole numbers joined by 'x', not '{}'", flag, text));
  }
  return dims;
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
