#pragma once

#include <fmt/core.h>
#include <octet/error.h>

#include <string_view>

namespace octet {

[[noreturn]] void fail_formatted(ErrorCode code, fmt::string_view format, fmt::format_args args);

/// Throws an `Error` with a formatted message. Pass shapes and types through `to_string`.
template <typename... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> format, Args&&... args) {
  fail_formatted(code, format, fmt::make_format_args(args...));
}

/// Throws `error` again as "<context>: <message>", with the same code.
[[noreturn]] void fail_within(std::string_view context, const Error& error);

}  // namespace octet
