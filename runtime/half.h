#pragma once

#include <octet/tensor.h>

#include <cstdint>

namespace octet {

/// IEEE binary16, for storage. Conversion from float rounds to nearest even.
struct Float16 {
  Float16() = default;
  explicit Float16(float value);
  explicit operator float() const;
  uint16_t bits = 0;
};

/// The upper half of a float, for storage. Conversion from float rounds to nearest even.
struct BFloat16 {
  BFloat16() = default;
  explicit BFloat16(float value);
  explicit operator float() const;
  uint16_t bits = 0;
};

template <>
inline constexpr DataType kDataTypeOf<Float16> = DataType::Float16;
template <>
inline constexpr DataType kDataTypeOf<BFloat16> = DataType::BFloat16;

}  // namespace octet
