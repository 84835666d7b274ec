#pragma once

// Names and messages come from files, so they need not be UTF-8. This takes the place of
// <nanobind/stl/string.h>, which refuses those that are not.

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>

namespace octet::python {

/// For text that is only read: a stray byte becomes U+FFFD, so the result can always be printed.
inline nanobind::str to_text(std::string_view text) {
  return nanobind::steal<nanobind::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace"));
}

}  // namespace octet::python

/// A stray byte is escaped as in Python's file names, so that a name can be handed back.
template <>
struct nanobind::detail::type_caster<std::string> {
  NB_TYPE_CASTER(std::string, const_name("str"))

  bool from_python(handle source, uint32_t, cleanup_list*) noexcept {
    const auto encoded =
        steal<bytes>(PyUnicode_AsEncodedString(source.ptr(), "utf-8", "surrogateescape"));
    if (!encoded.is_valid()) {
      PyErr_Clear();
      return false;
    }
    value.assign(encoded.c_str(), encoded.size());
    return true;
  }

  static handle from_cpp(const std::string& text, rv_policy, cleanup_list*) noexcept {
    return PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "surrogateescape");
  }
};
