#pragma once

#include <variant>

#include "ops/params/resize.h"
#include "ops/passes/shape_table.h"
#include "providers/provider.h"

namespace octet {

/// For a Resize or Upsample node whose output has a shape.
inline ResizeGeometry resize_geometry(const Node& node, const ShapeTable& shapes) {
  const auto list = [&](size_t i) { return shapes.elements(node.input(i)); };
  return resize_geometry(node, shapes[node.input(0)], list(1), list(2), list(3));
}

/// A resize of tensors that lie in memory as [images, y, x, channels].
struct PlaneResize {
  struct Axis {
    int64_t input = 1;
    ResizeAxis taps = {1, {0}, {1}, {}, true};
  };

  Layout layout = Layout::Plain;
  int64_t images = 1;
  Axis y, x;
  int64_t channels = 1;
  /// Whether the channels are the tensor's own, so that a `Buffer` has their pixel stride.
  bool has_pixels = false;
};

/// For an input that arrives in a layout; or why the resize has no such form.
std::variant<PlaneResize, const char*> as_plane(ResizeGeometry geometry, Layout arrival);

}  // namespace octet
