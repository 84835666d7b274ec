#pragma once

#include <span>
#include <vector>

#include "runtime/graph/graph.h"

namespace octet {

/// Who makes and who reads each value: a snapshot that goes stale when the graph changes.
class Uses {
 public:
  explicit Uses(const Graph& graph);

  /// `NodeId::None` for an input, a constant or `ValueId::None`.
  NodeId producer(ValueId value) const;
  /// In graph order; a node that reads the value twice appears twice.
  std::span<const NodeId> consumers(ValueId value) const { return consumers_[index_of(value)]; }

  /// Whether the value is seen from outside: a graph output, or marked with `expose`.
  bool exposed(ValueId value) const { return exposed_[index_of(value)]; }
  void expose(ValueId value) { exposed_[index_of(value)] = true; }

  /// The node that is the value's only use, so that the two may fuse; otherwise `NodeId::None`.
  NodeId sole_consumer(ValueId value) const;

 private:
  std::vector<NodeId> producers_;
  std::vector<std::vector<NodeId>> consumers_;
  std::vector<bool> exposed_;
};

}  // namespace octet
