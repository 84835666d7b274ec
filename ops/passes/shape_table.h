#pragma once

#include <memory>
#include <span>
#include <vector>

#include "ops/op.h"

namespace octet {

class ConstantFolder;

/// The type and shape of every value of a graph for one set of inputs at a time, and the elements
/// of those that follow from shapes alone: its "shape values". Moving to other inputs infers only
/// the nodes that a change reaches, and gives what a new table would.
class ShapeTable {
 public:
  /// The graph must outlive it, and stay as it is.
  explicit ShapeTable(const Graph& graph);

  /// An input that has `data` counts as a shape value. Throws, naming the node, if the shapes do
  /// not fit the graph; the table then means nothing until a later call succeeds.
  void update(std::span<const TensorInfo> inputs);

  /// The type is `Undefined` for `ValueId::None`, and where the shape depends on data.
  const TensorInfo& info(ValueId value) const { return infos_[slot(value)]; }
  const Shape& operator[](ValueId value) const { return info(value).shape; }
  DataType type(ValueId value) const { return info(value).type; }
  bool has_shape(ValueId value) const { return type(value) != DataType::Undefined; }
  /// Of a constant or a shape value; otherwise null.
  const Tensor* elements(ValueId value) const { return info(value).data; }
  /// Keeps a shape value's elements past the next update. Null for any other value.
  const std::shared_ptr<const Tensor>& share(ValueId value) const { return values_[slot(value)]; }

  /// Counts the updates.
  uint64_t version() const { return version_; }
  bool changed_since(ValueId value, uint64_t version) const {
    return versions_[slot(value)] > version;
  }

  /// For each value, a code for its type and rank, and whether it is empty or a shape value.
  const std::vector<uint16_t>& outline() const { return outline_; }

  /// The graph with every type filled in, and without the nodes that only make shape values. Value
  /// ids stay as they are.
  Graph remaining_graph() const;

 private:
  struct NodeState {
    const OpDef* op = nullptr;
    /// In `links_`: its inputs but for constants, and then its outputs.
    uint32_t first_input = 0;
    uint32_t first_output = 0;
    uint32_t end = 0;
    /// The last node before it that gives the same outputs for the same inputs. The layers of a
    /// network repeat, so most nodes can copy their twin's work.
    NodeId twin = NodeId::None;
    int64_t growth = 0;        ///< What folding it took from the folder's budget.
    bool has_weights = false;  ///< Constants whose elements may differ from its twin's.
    bool folded = false;
    bool refused = false;  ///< Too large to fold, perhaps only for what came before it.
  };

  static size_t slot(ValueId value) { return index_of(value) + 1; }
  bool copy_twin(NodeState& state, ConstantFolder& folder);
  void infer(const Node& node, NodeState& state, ConstantFolder& folder);
  void set(ValueId value, const TensorInfo& info, std::shared_ptr<const Tensor> elements);

  const Graph& graph_;
  std::vector<NodeState> nodes_;
  std::vector<ValueId> links_;
  std::vector<TensorInfo> infos_;
  std::vector<std::shared_ptr<const Tensor>> values_;
  std::vector<uint64_t> versions_;
  std::vector<uint16_t> outline_;
  std::vector<TensorInfo> operands_;  ///< Room for one node's.
  uint64_t version_ = 0;
  bool complete_ = false;
};

/// Whether two tensors have the same type, shape and bytes.
bool identical(const Tensor& a, const Tensor& b);

}  // namespace octet
