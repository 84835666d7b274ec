#pragma once

#include <octet/vision.h>

#include <cstdint>

namespace octet::vision {

/// What a recipe does along one axis of an image: a resize, and then a crop that may reach past
/// the resized image into padding.
struct AxisGeometry {
  int64_t source = 0;   ///< The image's length.
  int64_t resized = 0;  ///< Its length after the resize.
  int64_t crop = 0;     ///< The input's length.
  int64_t offset = 0;   ///< Where the crop starts; negative if it is the longer.

  /// The part of the resized image that is kept.
  int64_t first() const { return offset > 0 ? offset : 0; }
  int64_t count() const { return resized < crop ? resized : crop; }
  /// The padding before that part.
  int64_t margin() const { return offset < 0 ? -offset : 0; }
};

struct Geometry {
  AxisGeometry rows;
  AxisGeometry columns;
};

/// The recipe must have passed `check_recipe`. Throws if the input would be too large.
Geometry geometry_of(ImageSize image, const Preprocessing& recipe);

}  // namespace octet::vision
