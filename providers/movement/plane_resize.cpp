#include "providers/movement/plane_resize.h"

#include "providers/movement/loops.h"

namespace octet {

std::variant<PlaneResize, const char*> as_plane(ResizeGeometry geometry, Layout arrival) {
  if (geometry.extrapolates) return "it samples outside its input";
  const Shape& shape = geometry.input;
  std::vector<ResizeAxis>& axes = geometry.axes;
  const bool spatial = shape.size() > 2 && axes[0].identity && axes[1].identity;
  PlaneResize plane;
  plane.layout = spatial ? arrival : Layout::Plain;

  const Shape in_memory = memory_order(shape.size(), plane.layout);
  std::vector<size_t> order(in_memory.begin(), in_memory.end());
  while (!order.empty() && axes[order.back()].identity) {
    plane.channels *= shape[order.back()];
    order.pop_back();
  }
  for (PlaneResize::Axis* axis : {&plane.x, &plane.y}) {
    if (order.empty()) break;
    if (shape[order.back()] > INT32_MAX) return "an axis is too long";
    *axis = {shape[order.back()], std::move(axes[order.back()])};
    order.pop_back();
  }
  for (const size_t axis : order) {
    if (!axes[axis].identity) return "it resizes axes that are not neighbours";
    plane.images *= shape[axis];
  }
  plane.has_pixels = plane.layout == Layout::ChannelsLast && plane.channels == shape[1];
  return plane;
}

}  // namespace octet
