#pragma once

// Options that several commands share. main.cpp fills them in from the command line.

#include <octet/session.h>
#include <octet/vision.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace octet::cli {

/// A mistake on the command line, which exits with 2. Any other exception exits with 1.
class UsageError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// The flags of every command, and the limits of those that only run a model.
struct CommonOptions {
  int threads = 0;
  std::optional<Isa> isa;
  bool json = false;
  size_t max_memory = SessionOptions().max_memory;
  int max_nesting = SessionOptions().max_nesting;
  int64_t max_loop_iterations = SessionOptions().max_loop_iterations;

  SessionOptions session_options() const {
    SessionOptions options;
    options.threads = threads;
    options.isa = isa;
    options.max_memory = max_memory;
    options.max_nesting = max_nesting;
    options.max_loop_iterations = max_loop_iterations;
    return options;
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

  bool operator==(const PreprocessingOptions&) const = default;
};

}  // namespace octet::cli
