#pragma once

// What the readers of octet's recipes and of the hubs' configurations share.

#include <octet/vision.h>

#include <cmath>

#include "runtime/formats/json_fields.h"

namespace octet::vision {

inline const Choices<ResizeFilter> kFilters = {{"nearest", ResizeFilter::Nearest},
                                               {"bilinear", ResizeFilter::Bilinear},
                                               {"bicubic", ResizeFilter::Bicubic},
                                               {"lanczos", ResizeFilter::Lanczos},
                                               {"opencv", ResizeFilter::OpenCv}};

/// The bound keeps every later conversion to int defined.
inline double small_number(const char* key, const Json& value) {
  const auto number = Fields::convert<double>(key, value);
  if (std::abs(number) > 1e6) Fields::refuse(key, "below a million");
  return number;
}

inline double read_number(const Fields& fields, const char* key, double otherwise) {
  return fields.has(key) ? small_number(key, *fields.find(key)) : otherwise;
}

/// A list of `N` numbers, or one number that stands for them all.
template <typename T, size_t N>
void read_numbers(const Fields& fields, const char* key, std::array<T, N>& target) {
  const Json* field = fields.find(key);
  if (field == nullptr) return;
  if (field->size() != 1 && field->size() != N) {
    Fields::refuse(key, fmt::format("1 or {} numbers", N));
  }
  for (size_t i = 0; i < N; ++i) {
    const double value =
        small_number(key, field->is_array() ? (*field)[i % field->size()] : *field);
    if (std::is_integral_v<T> && value != std::floor(value)) Fields::refuse(key, "whole numbers");
    if (std::is_same_v<T, uint8_t> && (value < 0 || value > 255)) {
      Fields::refuse(key, "from 0 to 255");
    }
    target[i] = static_cast<T>(value);
  }
}

inline void read_size(const Fields& fields, const char* key, ImageSize& target) {
  std::array sides = {target.height, target.width};
  read_numbers(fields, key, sides);
  target = {sides[0], sides[1]};
}

/// The recipe of a Hugging Face image processor or of timm; nothing if the JSON is neither's.
/// Only what describes the model, or the caller's choices, comes from `base`.
std::optional<Preprocessing> read_hub_recipe(const Fields& fields, const Preprocessing& base);

}  // namespace octet::vision
