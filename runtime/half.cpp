#include "runtime/half.h"

#include <bit>
#include <cmath>

namespace octet {

Float16::Float16(float value) {
  const float magnitude = std::fabs(value);
  uint32_t result = 0;
  if (std::isnan(value)) {
    result = 0x7e00;
  } else if (magnitude >= 65520.0F) {
    result = 0x7c00;
  } else if (magnitude < 0x1p-14F) {
    result = static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  } else {
    const uint32_t rebased = std::bit_cast<uint32_t>(magnitude) - ((127U - 15U) << 23);
    result = (rebased + 0xfff + ((rebased >> 13) & 1)) >> 13;
  }
  bits = static_cast<uint16_t>(result | (std::signbit(value) ? 0x8000 : 0));
}

Float16::operator float() const {
  const uint32_t rest = bits & 0x7fffU;
  float magnitude = 0;
  if (rest >= 0x7c00) {
    magnitude = std::bit_cast<float>(0x7f800000U | (rest << 13));
  } else if (rest < 0x400) {
    magnitude = static_cast<float>(rest) * 0x1p-24F;
  } else {
    magnitude = std::bit_cast<float>((rest << 13) + ((127U - 15U) << 23));
  }
  return std::bit_cast<float>(std::bit_cast<uint32_t>(magnitude) | (bits & 0x8000U) << 16);
}

BFloat16::BFloat16(float value) {
  const auto word = std::bit_cast<uint32_t>(value);
  const uint32_t rounded = std::isnan(value) ? word | 0x400000 : word + 0x7fff + ((word >> 16) & 1);
  bits = static_cast<uint16_t>(rounded >> 16);
}

BFloat16::operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }

}  // namespace octet
