#pragma once

#include "ops/params/resize.h"
#include "ops/passes/shape_table.h"

namespace octet {

/// For a Resize or Upsample node whose output has a shape.
inline ResizeGeometry resize_geometry(const Node& node, const ShapeTable& shapes) {
  const auto list = [&](size_t i) { return shapes.elements(node.input(i)); };
  return resize_geometry(node, shapes[node.input(0)], list(1), list(2), list(3));
}

}  // namespace octet
