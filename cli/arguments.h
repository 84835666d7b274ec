#pragma once

// The values of flags. A malformed one throws `UsageError`.

#include <octet/session.h>

#include <string>
#include <string_view>
#include <vector>

namespace octet::cli {

/// Dimensions such as "1x3x224x224" or "1,3,224,224".
Shape parse_dimensions(std::string_view flag, std::string_view text);

/// "NAME=DIMS" arguments in which some sizes are ranges, as in "ids=1x5..256". The ranges move
/// together, so they must be equally long.
class ShapeRanges {
 public:
  explicit ShapeRanges(std::vector<std::string> arguments);

  /// How many shapes there are; 1 without a range.
  int64_t count() const { return count_; }
  /// The arguments with each range replaced by its size number `index`.
  std::vector<std::string> at(int64_t index) const;

 private:
  std::vector<std::string> arguments_;
  int64_t count_ = 1;
};

/// Numbers separated by commas.
std::vector<float> parse_numbers(std::string_view flag, std::string_view text);

/// A flag's "NAME=VALUE", where NAME is one of the model's inputs.
struct InputArgument {
  const TensorSpec& input;
  std::string value;
};

/// "NAME=" may be left out if the model has one input. An unknown name throws `Error`.
std::vector<InputArgument> parse_input_arguments(std::string_view flag,
                                                 const std::vector<std::string>& arguments,
                                                 const Session& session);

}  // namespace octet::cli
