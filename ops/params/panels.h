#pragma once

// UnpackPanels, an operator of octet's own. A provider replaces a large matrix of weights by the
// panels that its kernel reads and this node, so that the matrix itself can be freed. The kernel
// looks through the node, which runs only if something else needs the matrix.

#include "runtime/graph/graph.h"

namespace octet {

constexpr std::string_view kOctetDomain = "octet";

/// A matrix of `depth` rows, cut into panels of `width` columns that follow one another. The last
/// panel is only as wide as the multiple of `lanes` that it needs. A panel holds `group` rows at a
/// time, interleaved, and the depth is padded to whole groups.
struct PanelLayout {
  int64_t depth = 0;
  int64_t columns = 0;
  int64_t width = 0;
  int64_t lanes = 1;
  int64_t group = 1;
  int64_t flip = 0;         ///< XORed with each element of one byte.
  bool transposed = false;  ///< The operator's result has a row for each column.
  /// If set, the result is a convolution's filters, [columns, depth / taps, taps], and the rows of
  /// a panel go by tap and then by input channel.
  int64_t taps = 0;

  /// Throws if an attribute is out of range.
  static PanelLayout of(const Node& node);
  /// The node that makes `matrix` from `panels`, a tensor of `size()` elements.
  Node node(ValueId panels, ValueId matrix) const;

  bool operator==(const PanelLayout&) const = default;
  int64_t size() const;
  /// Of the operator's result.
  Shape shape() const;

  int64_t offset(int64_t row, int64_t column) const;
};

inline bool unpacks_panels(const Node& node) {
  return node.domain == kOctetDomain && node.op_type == "UnpackPanels";
}

/// See ops/params/block_layout.h.
inline bool unpacks_blocks(const Node& node) {
  return node.domain == kOctetDomain && node.op_type == "UnpackBlocks";
}

/// Whether the node makes weights out of their stored form. Kernels look through such a node, so it
/// is never folded.
inline bool restores_weights(const Node& node) {
  return node.is("DequantizeLinear") || unpacks_panels(node) || unpacks_blocks(node);
}

}  // namespace octet
