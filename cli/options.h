#pragma once

// Options that several commands share. main.cpp fills them in from the command line.

#include <fmt/core.h>
#include <octet/session.h>
#include <octet/vision.h>

#include <optional>
#include <stdexcept>
#include <string>

namespace octet::cli {

/// A mistake on the command line, which exits with 2. Any other exception exits with 1.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws an `InvalidArgument` error: the command line is right, but what it names will not do.
template <typename... Args>
[[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(ErrorCode::InvalidArgument, fmt::vformat(format, fmt::make_format_args(args...)));
}

/// The flags of every command.
struct CommonOptions {
  int threads = 0;
  std::optional<Isa> isa;
  bool json = false;
  Limits limits;
  bool skip_padding = false;

  SessionOptions session_options() const {
    return {.threads = threads, .isa = isa, .limits = limits, .skip_padding = skip_padding};
  }
};

/// The flags that change a part of the preprocessing recipe, as typed. Empty means not given.
struct PreprocessingOptions {
  std::string config;
  std::string resize;
  std::string crop;
  std::string mean;
  std::string std;
  std::string fill;
  std::optional<float> divisor;
  std::optional<ResizeMode> resize_mode;
  std::optional<ResizeFilter> filter;
  std::optional<ImageChannels> channels;
  std::optional<ImageLayout> layout;
  std::optional<bool> exif;
  std::optional<int64_t> max_pixels;
  std::optional<int> multiple;
  std::optional<int> pad_multiple;

  bool operator==(const PreprocessingOptions&) const = default;
};

}  // namespace octet::cli
