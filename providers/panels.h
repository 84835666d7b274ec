#pragma once

// Packing at load: large weights that only matrix products or 1-D convolutions read are replaced by
// a provider's panels, so that a session holds them once.

#include <optional>

#include "ops/params/panels.h"
#include "providers/provider.h"

namespace octet {

struct StoredPanels {
  PanelLayout layout;
  Tensor elements;  ///< Of the matrix's type, and aligned as kernels need.
};

/// Each gives the panels that its provider would read for `matrix`, input 1 of `node`; or nothing
/// if it would not take that node, or not with a layout that loses nothing.
std::optional<StoredPanels> pack_for_fp32(const Target& target, const Node& node,
                                          const Tensor& matrix);
std::optional<StoredPanels> pack_for_int8(const Target& target, const Node& node,
                                          const Tensor& matrix);

/// The panels that `matrix` is unpacked from, if it is.
inline std::optional<StoredPanels> stored_panels(const PatternContext& context, ValueId matrix) {
  const NodeId id = context.uses().producer(matrix);
  if (id == NodeId::None || !unpacks_panels(context.graph()[id])) return std::nullopt;
  const Tensor* elements = context.graph().constant(context.graph()[id].input(0));
  if (!elements) return std::nullopt;
  return StoredPanels{PanelLayout::of(context.graph()[id]), *elements};
}

}  // namespace octet
