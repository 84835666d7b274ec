#pragma once

// What the files of octet._native share.

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>
#include <octet/octet.h>

#include <chrono>

#include "text.h"

namespace nb = nanobind;

namespace octet::python {

using Path = std::filesystem::path;
using NamedTensors = std::vector<std::pair<std::string, Tensor>>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// Calls into Python from work that has released the GIL, but at most 20 times a second, because
/// taking the GIL can mean waiting for other threads.
class Heartbeat {
 public:
  bool is_due() {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_ < std::chrono::milliseconds(50)) return false;
    last_ = now;
    return true;
  }

 private:
  std::chrono::steady_clock::time_point last_ = std::chrono::steady_clock::now();
};

/// Throws the KeyboardInterrupt of a pending Ctrl-C. Needs the GIL.
inline void check_signals() {
  if (PyErr_CheckSignals() != 0) throw nb::python_error();
}

inline Feeds to_feeds(const NamedTensors& tensors) {
  Feeds feeds;
  for (const auto& [name, tensor] : tensors) feeds.push_back({name, tensor});
  return feeds;
}

inline std::optional<Isa> to_isa(const std::optional<std::string>& name) {
  return name ? std::optional(parse_isa(*name)) : std::nullopt;
}

/// Sets `field` from the attribute of that name, unless it is None.
template <typename T>
void read_option(nb::handle options, const char* name, T& field) {
  const nb::object value = options.attr(name);
  if (value.is_none() || nb::try_cast(value, field)) return;
  throw Error(ErrorCode::InvalidArgument,
              std::string(name) + " cannot be " + nb::repr(value).c_str());
}

/// `given` is an octet.Limits.
inline Limits to_limits(nb::handle given) {
  Limits limits;
  read_option(given, "max_memory", limits.max_memory);
  read_option(given, "max_nesting", limits.max_nesting);
  read_option(given, "max_loop_iterations", limits.max_loop_iterations);
  return limits;
}

void bind_vision(nb::module_& module);
void bind_quantization(nb::module_& module);

}  // namespace octet::python
