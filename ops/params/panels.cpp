#include "ops/params/panels.h"

#include <algorithm>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "runtime/aligned.h"

namespace octet {

PanelLayout PanelLayout::of(const Node& node) {
  const PanelLayout layout{positive_attribute(node, "depth"),
                           positive_attribute(node, "columns"),
                           positive_attribute(node, "width"),
                           positive_attribute(node, "lanes", 1),
                           positive_attribute(node, "group", 1),
                           node.attributes.integer("flip", 0),
                           node.attributes.integer("transposed", 0) != 0,
                           node.attributes.integer("taps", 0)};
  if (layout.taps != 0 && (layout.taps < 0 || layout.depth % layout.taps != 0))
    invalid("its depth, {}, is not a multiple of its {} taps", layout.depth, layout.taps);
  if (layout.width % layout.lanes != 0)
    invalid("its width, {}, is not a multiple of its {} lanes", layout.width, layout.lanes);
  return layout;
}

Node PanelLayout::node(ValueId panels, ValueId matrix) const {
  const Attributes attributes = {{"depth", depth},
                                 {"columns", columns},
                                 {"width", width},
                                 {"lanes", lanes},
                                 {"group", group},
                                 {"flip", flip},
                                 {"transposed", int64_t{transposed}},
                                 {"taps", taps}};
  return {"UnpackPanels", {panels}, {matrix}, attributes, 1, std::string(kOctetDomain)};
}

int64_t PanelLayout::size() const {
  return Shape{round_up(depth, group), round_up(columns, lanes)}.elements();
}

Shape PanelLayout::shape() const {
  if (taps > 0) return {columns, depth / taps, taps};
  return transposed ? Shape{columns, depth} : Shape{depth, columns};
}

int64_t PanelLayout::offset(int64_t row, int64_t column) const {
  if (taps > 0) row = row % taps * (depth / taps) + row / taps;

  const int64_t first = column / width * width;
  const int64_t own = std::min(width, round_up(columns - first, lanes));
  return first * round_up(depth, group) + (row / group * own + column - first) * group +
         row % group;
}

}  // namespace octet
