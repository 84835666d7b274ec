#include "runtime/fail.h"

namespace octet {

void fail_formatted(ErrorCode code, fmt::string_view format, fmt::format_args args) {
  throw Error(code, fmt::vformat(format, args));
}

void fail_within(std::string_view context, const Error& error) {
  fail(error.code(), "{}: {}", context, error.what());
}

}  // namespace octet
