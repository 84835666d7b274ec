#pragma once

#include <octet/export.h>

#include <stdexcept>
#include <string>

namespace octet {

enum class ErrorCode {
  Io,               ///< A file could not be read or written.
  InvalidModel,     ///< The model breaks the ONNX specification.
  Unsupported,      ///< The model is valid, but uses something that octet lacks.
  InvalidArgument,  ///< A tensor, option, image or other input from the caller is wrong.
  LimitExceeded,    ///< The work would pass a documented limit.
  Cancelled,        ///< The caller asked to stop.
};

/// The one exception type that octet throws. The message names the file, node or input at fault.
class OCTET_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace octet
