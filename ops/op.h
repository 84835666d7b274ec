#pragma once

// What an operator is: a name, an opset range, shape inference, a reference kernel and traits.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "runtime/graph/graph.h"

namespace octet {

/// A value's type and concrete shape. `type` is `Undefined` for an omitted or unknown one.
struct TensorInfo {
  DataType type = DataType::Undefined;
  Shape shape = {};
  const Tensor* data = nullptr;  ///< The elements, where they are known.
};

/// What `OpDef::infer` sees. Every input that is present has a known type and shape.
struct InferContext {
  const Node& node;
  std::span<const TensorInfo> inputs;
  std::span<TensorInfo> outputs;

  bool has_input(size_t i) const {
    return i < inputs.size() && inputs[i].type != DataType::Undefined;
  }
  /// Throws if the input is missing.
  const TensorInfo& input(size_t i) const;
  /// Does nothing if the node omits that output.
  void set_output(size_t i, DataType type, const Shape& shape) const;
};

/// Runs the bodies of If, Loop and Scan. A session's runner uses the fast providers.
class SubgraphRunner {
 public:
  virtual ~SubgraphRunner() = default;
  /// `inputs` match `graph.inputs`, captures included. The results own their memory.
  virtual std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs) = 0;
};

/// What `OpDef::reference` sees. An omitted input or output is an undefined tensor.
struct OpCall {
  const Node& node;
  std::span<const Tensor> inputs;
  /// Those that `infer` described are allocated but hold garbage, and must be written in place.
  /// The kernel assigns the others itself.
  std::span<Tensor> outputs;
  SubgraphRunner* subgraphs = nullptr;

  bool has_input(size_t i) const { return i < inputs.size() && inputs[i].defined(); }
  bool has_output(size_t i) const { return node.output(i) != ValueId::None; }
};

/// What passes, providers and the quantizer may assume of every node of an operator, whatever its
/// attributes. A trait includes the bits of those that it implies. test/ops/traits_test.cpp holds
/// the reference kernels to them.
enum class Trait : uint32_t {
  None = 0,
  /// Output 0 has the element type of input 0.
  KeepsType = 1 << 0,
  /// There is one output. Each of its elements is the same function of the elements at that place
  /// in the inputs, once they are broadcast to its shape.
  Elementwise = 1 << 1,
  /// Both of those: Add and Relu, but not Less, Cast or Where.
  Arithmetic = Elementwise | KeepsType,
  /// Each element of each output is a copy of one in the data, which is input 0, or every input of
  /// a variadic operator. Which one does not depend on the data's elements or type.
  MovesData = 1 << 2 | KeepsType,
  /// Moves data into one output, which holds each element exactly once.
  Rearranges = 1 << 3 | MovesData,
  /// With one output, that is input 0's bytes under another shape.
  View = 1 << 4 | KeepsType,
  /// Both of those: Reshape and its kin, but not Dropout, which may have a second output.
  Reshapes = View | Rearranges,
  /// A product that repays planning it for each new shape. Results never rest on this one.
  Heavy = 1 << 5,
  /// The one output is linear in input 0 and in input 1, the weights, but for a bias in input 2.
  Layer = 1 << 6 | Heavy | KeepsType,
  /// Reads only its input's shape; the input may have null data.
  ShapeOnly = 1 << 7,
  /// May give other results for the same inputs, so it is never folded into a constant.
  Random = 1 << 8,
  /// The one output is input 0 with some elements changed. The kernel may be given the same memory
  /// for both, and then touches only those.
  Updates = 1 << 9 | KeepsType,
};

constexpr Trait operator|(Trait a, Trait b) {
  return static_cast<Trait>(static_cast<uint32_t>(a) | static_cast<uint32_t>(b));
}

constexpr size_t kVariadic = SIZE_MAX;

struct OpDef {
  std::string_view name;
  int first_opset;
  /// Checks the inputs and attributes, throwing `Error` so that no kernel has to, and describes
  /// the outputs. If that takes elements which are not known yet, it describes none and is called
  /// again at run time with all of them. Callers add the node's name to errors.
  void (*infer)(const InferContext&);
  /// The plain implementation: fallback, constant folder, table builder and test oracle.
  /// It throws only for bad elements, such as an index out of range, and allocates nothing where
  /// `Shape` can hold its temporaries.
  void (*reference)(const OpCall&);
  /// Checked at load, so that no pass or provider mistakes a surplus input for an optional one.
  size_t max_inputs;
  Trait traits = Trait::None;
  std::string_view domain = {};

  bool has(Trait trait) const { return (traits | trait) == traits; }
};

/// The newest standard opset whose changes the operators follow.
constexpr int kLatestOpset = 29;

/// The definition with the highest `first_opset` not above the node's, or null.
const OpDef* find_op(const Node& node);

/// False for a node without a definition.
bool has_trait(const Node& node, Trait trait);

/// Every definition, sorted by domain, name and opset.
std::span<const OpDef> all_ops();

/// Throws one `Unsupported` error that lists every operator, in subgraphs too, without a
/// definition, or `InvalidModel` for a node with more inputs than its operator takes.
void require_supported(const Graph& graph);

/// Infers, allocates and runs one node on the reference kernel. Without a runner, subgraphs are
/// evaluated node by node.
std::vector<Tensor> evaluate(const Node& node, std::span<const Tensor> inputs,
                             SubgraphRunner* subgraphs = nullptr);

/// Runs a whole graph with `evaluate`.
std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs);

}  // namespace octet
