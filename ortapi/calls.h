#pragma once

// How a C++ function becomes a slot of ONNX Runtime's table:
//
//     api.GetDimensionsCount = checked([](const Info& info, size_t& out) { out = ...; });
//
// A pointer that the function takes as a reference or a string_view must not be null, and whatever
// the function throws becomes the status.

#include <fmt/core.h>
#include <onnxruntime_c_api.h>

#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

struct OrtStatus {
  OrtErrorCode code;
  std::string message;
};

namespace octet::ortapi {

/// Each fills the slots of one subject.
void add_statuses(OrtApi& api);
void add_environments(OrtApi& api);
void add_options(OrtApi& api);
void add_key_values(OrtApi& api);
void add_memory(OrtApi& api);
void add_values(OrtApi& api);
void add_sessions(OrtApi& api);
void add_runs(OrtApi& api);

template <typename... Values>
[[noreturn]] void refuse(OrtErrorCode code, fmt::format_string<Values...> format,
                         Values&&... values) {
  throw OrtStatus{code, fmt::format(format, std::forward<Values>(values)...)};
}

/// The exception that is being handled, as a status for the caller to release. Its message begins
/// with "octet: ".
OrtStatus* current_status() noexcept;

OrtStatus* status_of(const auto& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (...) {
    return current_status();
  }
}

OrtStatus* not_implemented(std::string_view call) noexcept;

template <typename T>
T& required(T* pointer, std::string_view what) {
  if (pointer == nullptr) refuse(ORT_INVALID_ARGUMENT, "{} is null", what);
  return *pointer;
}

/// The caller's array, which may be null only if it is empty.
template <typename T>
std::span<T> array_of(T* first, size_t count, std::string_view what) {
  return {count > 0 ? &required(first, what) : first, count};
}

/// Converts to the pointer itself, or, unless that is null, to what it points to.
template <typename T>
struct PointerArgument {
  T* pointer;

  operator T*() const { return pointer; }
  operator T&() const { return required(pointer, "a required argument"); }
};

struct TextArgument {
  const char* text;

  operator const char*() const { return text; }
  operator std::string_view() const { return &required(text, "a required string"); }
};

template <typename Value>
auto argument(Value value) {
  using Pointee = std::remove_pointer_t<Value>;
  if constexpr (std::is_same_v<Value, const char*>) {
    return TextArgument{value};
  } else if constexpr (std::is_pointer_v<Value> && std::is_object_v<Pointee>) {
    return PointerArgument<Pointee>{value};
  } else {
    return value;
  }
}

template <typename... Arguments>
using Slot = OrtStatus* (*)(Arguments...) noexcept;

template <typename Function>
struct Checked {
  template <typename... Arguments>
  operator Slot<Arguments...>() const {
    return [](Arguments... arguments) noexcept {
      return status_of([&] { Function()(argument(arguments)...); });
    };
  }
};

template <typename Function>
Checked<Function> checked(Function) {
  return {};
}

/// For a call that only tunes ONNX Runtime, and so has nothing to do.
struct Accepted {
  template <typename... Arguments>
  operator Slot<Arguments...>() const {
    return [](Arguments...) noexcept -> OrtStatus* { return nullptr; };
  }
};

template <typename Object>
void release(Object* object) {
  delete object;
}

}  // namespace octet::ortapi
