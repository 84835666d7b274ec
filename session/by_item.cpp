#include "session/by_item.h"

#include <algorithm>

#include "ops/common/checks.h"
#include "ops/op.h"
#include "ops/params/panels.h"
#include "runtime/graph/subgraphs.h"

namespace octet {
namespace {

/// An item with fewer convolution outputs than this leaves room in the cache for others.
constexpr double kLeastActivations = 1 << 20;
/// With more weights than this for each of those outputs, reusing the weights pays better.
constexpr double kMostWeightsPerActivation = 2;

/// Whether item `i` of the outputs depends on item `i` of the inputs alone. The caller checks that
/// every value that is `batched` has the batch as its first dimension.
bool keeps_items_apart(const ShapeTable& shapes, const Node& node,
                       const std::vector<bool>& batched) {
  const auto is_batched = [&](ValueId id) { return id != ValueId::None && batched[index_of(id)]; };
  const Shape& output = shapes[node.output()];
  const auto is_shared = [&](ValueId id) {
    if (id == ValueId::None) return true;
    const Shape& shape = shapes[id];
    return !is_batched(id) && (shape.size() < output.size() || shape[0] == 1);
  };
  const auto all_inputs = [&](const auto& test) {
    return std::all_of(node.inputs.begin(), node.inputs.end(), test);
  };
  if (has_trait(node, Trait::Elementwise)) {
    return all_inputs([&](ValueId id) {
      return is_batched(id) ? shapes[id].size() == output.size() : is_shared(id);
    });
  }
  if (node.is("Concat"))
    return all_inputs(is_batched) && axis_attribute(node, output.size(), 1) > 0;

  if (std::any_of(node.inputs.begin() + 1, node.inputs.end(), is_batched)) return false;
  if (is_any(node, {"QuantizeLinear", "DequantizeLinear"})) {
    return shapes[node.input(1)].elements() == 1;
  }
  if (node.is("Gemm")) return node.attributes.integer("transA", 0) == 0 && is_shared(node.input(2));
  if (node.is("MaxPool")) return node.output(1) == ValueId::None;
  if (node.is("BatchNormalization")) return node.attributes.integer("training_mode", 0) == 0;
  if (node.is("ReduceMean")) {
    const Shape axes = integer_list(node, "axes", shapes.elements(node.input(1)));
    return !axes.empty() && (axis_mask(axes, shapes[node.input(0)].size()) & 1) == 0;
  }
  if (node.is("Flatten")) return node.attributes.integer("axis", 1) == 1;
  if (node.is("Reshape")) {
    const Tensor* shape = shapes.elements(node.input(1));
    return shape && integer_list(*shape)[0] <= 0;
  }
  return is_any(node, {"Conv", "AveragePool", "GlobalAveragePool"});
}

}  // namespace

bool runs_best_by_item(const Graph& graph, const ShapeTable& shapes) {
  // What is computed from shapes could depend on the size of the batch.
  const auto reads_shape = [](const Node& node) {
    return has_trait(node, Trait::ShapeOnly) || has_bodies(node);
  };
  if (graph.inputs.size() != 1) return false;
  const Shape& input = shapes[graph.inputs[0]];
  if (input.empty() || input[0] < 2 || std::ranges::any_of(graph.nodes, reads_shape)) return false;

  std::vector<bool> batched(graph.values.size());
  batched[index_of(graph.inputs[0])] = true;
  const auto is_batched = [&](ValueId id) { return id != ValueId::None && batched[index_of(id)]; };
  const auto is_known = [&](ValueId id) { return id == ValueId::None || shapes.has_shape(id); };
  const auto elements = [&](ValueId id) { return static_cast<double>(shapes[id].elements()); };
  double activations = 0;
  double weights = 0;
  for (const Node& node : graph.nodes) {
    if (shapes.share(node.output())) continue;
    if (std::none_of(node.inputs.begin(), node.inputs.end(), is_batched)) {
      if (!restores_weights(node) && !is_any(node, {"Reshape", "Transpose", "Cast"})) return false;
      continue;
    }
    if (node.output() == ValueId::None || !is_known(node.output()) ||
        !std::all_of(node.inputs.begin(), node.inputs.end(), is_known)) {
      return false;
    }
    const Shape& output = shapes[node.output()];
    if (output.empty() || output[0] != input[0] || !keeps_items_apart(shapes, node, batched)) {
      return false;
    }
    batched[index_of(node.output())] = true;
    if (node.is("Conv")) activations += elements(node.output()) / static_cast<double>(input[0]);
    if (node.is("Conv") || node.is("Gemm")) weights += elements(node.input(1));
  }
  return std::all_of(graph.outputs.begin(), graph.outputs.end(), is_batched) &&
         activations >= kLeastActivations && weights <= kMostWeightsPerActivation * activations;
}

}  // namespace octet
