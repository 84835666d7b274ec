#include "ops/passes/skip_padding.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/common/elements.h"
#include "ops/params/attention.h"
#include "ops/params/packed_tokens.h"
#include "ops/passes/editor.h"
#include "ops/passes/pack_tokens.h"
#include "runtime/fail.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

/// The sizes that are tried where the model leaves them open: primes that other axes seldom have.
const Shape kTrialSizes = {7, 13};
/// The trial needs two kept tokens, then a hole, then a kept one.
constexpr int64_t kShortestTrial = 4;

/// Where a trial's mask is 0. A model that takes only lengths from its mask can hide only an end.
enum class Hole { Inside, AtEnd };

int64_t hole_in(Hole hole, int64_t sequence, int64_t length) {
  return hole == Hole::AtEnd ? length - 1 : 2 + sequence % (length - 3);
}

/// Inputs of ones, but for one zero in each sequence of the mask.
std::vector<Tensor> trial_inputs(const Graph& graph, ValueId mask, Hole hole) {
  Shape sizes = graph[mask].shape.value_or(kTrialSizes);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] < 0) sizes[axis] = kTrialSizes[axis];
  }
  if (sizes[0] == 0 || sizes[1] < kShortestTrial) {
    fail(ErrorCode::Unsupported, "input '{}' has too few tokens", graph[mask].name);
  }
  std::vector<Tensor> inputs;
  for (const ValueId input : graph.inputs) {
    const Value& value = graph[input];
    Shape shape = value.shape.value_or(sizes);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] < 0 && axis < sizes.size()) shape[axis] = sizes[axis];
    }
    if (value.type == DataType::Undefined || std::ranges::count(shape, -1) > 0) {
      fail(ErrorCode::Unsupported,
           "input '{}' has an open size that is not the mask's, as a cache has", value.name);
    }
    Tensor& tensor = inputs.emplace_back(value.type, shape);
    fill_elements(tensor, 1);
    for (int64_t b = 0; input == mask && b < sizes[0]; ++b) {
      store(tensor, b * sizes[1] + hole_in(hole, b, sizes[1]), 0.0);
    }
  }
  return inputs;
}

ShapeTable shapes_for(const Graph& graph, const std::vector<Tensor>& inputs) {
  std::vector<TensorInfo> infos;
  infos.reserve(inputs.size());
  for (const Tensor& input : inputs) infos.push_back({input.type(), input.shape()});
  ShapeTable shapes(graph);
  shapes.update(infos);
  return shapes;
}

/// Computes some values, and nothing whose shape alone they need.
std::vector<Tensor> compute(Graph graph, const std::vector<Tensor>& inputs,
                            const std::vector<ValueId>& values) {
  graph.outputs = values;
  const ShapeTable shapes = shapes_for(graph, inputs);
  Graph rest = shapes.remaining_graph();
  for (size_t i = 0; i < rest.values.size(); ++i) {
    if (const auto& known = shapes.share(static_cast<ValueId>(i))) rest.values[i].constant = *known;
  }
  return evaluate(rest, inputs);
}

/// Each run checks that the biases hide the padding. This finds the models in which they never
/// do, and for which the work would be in vain.
void try_mask(const Graph& graph, ValueId mask, const Shape& sizes, Hole hole) {
  const std::vector<Tensor> inputs = trial_inputs(graph, mask, hole);
  const auto chooses = [](const Node& node) { return node.op_type == "KeptTokens"; };
  const auto node = std::ranges::find_if(graph.nodes, chooses);
  if (node == graph.nodes.end()) fail(ErrorCode::Unsupported, "no output depends on the tokens");
  const std::vector<Tensor> results = compute(graph, inputs, {node->output(), node->input(2)});
  for (int64_t b = 0; b < sizes[0]; ++b) {
    if (std::ranges::binary_search(results[0].values<int64_t>(),
                                   b * sizes[1] + hole_in(hole, b, sizes[1]))) {
      if (hole == Hole::Inside) return try_mask(graph, mask, sizes, Hole::AtEnd);
      fail(ErrorCode::Unsupported, "attention does not hide the tokens for which '{}' is 0",
           graph[mask].name);
    }
  }
  // A decoder's caller may read the last position, be it padding or not.
  const BiasStrides strides(results[1].shape(), node->attributes.integers("ranks")[0], sizes);
  const Reals bias(results[1]);
  if (bias[strides.key] <= kHiddenBias && bias[strides.query] > kHiddenBias) {
    fail(ErrorCode::Unsupported, "its attention is causal, as a decoder's is");
  }
}

/// Whether the node is an Attention that only masks, on [batch, heads, tokens, size].
bool is_plain_attention(const Node& node, const ShapeTable& shapes) {
  if (!node.is("Attention") || node.inputs.size() != 4 || node.outputs.size() != 1) return false;
  const Shape& q = shapes[node.input(0)];
  const TensorInfo& mask = shapes.info(node.input(3));
  return q.size() == 4 && shapes[node.input(1)] == q &&
         shapes.type(node.input(0)) == DataType::Float32 &&
         shapes.type(node.input(2)) == DataType::Float32 &&
         (mask.type == DataType::Bool || mask.type == DataType::Float32) &&
         mask.shape.back() == q[2] && node.attributes.integer("is_causal", 0) == 0 &&
         node.attributes.real("softcap", 0) == 0 && !attention_window(node).is_limited();
}

/// The graph with such nodes spelled out, so that the proof has one form to follow.
Graph with_attention_spelled_out(const Graph& graph, const ShapeTable& shapes) {
  Graph spelled = graph;
  rewrite(spelled, [&](Editor& editor, Node& node) {
    if (!is_plain_attention(node, shapes)) return;
    const auto number = [&](float x) {
      return editor.add_constant(node.output(), "", make_scalar(x));
    };
    const auto size = static_cast<float>(shapes[node.input(0)].back());
    const ValueId mask = node.input(3);
    const ValueId keys =
        editor.add("Transpose", {node.input(1)}, {{"perm", std::vector<int64_t>{0, 1, 3, 2}}});
    ValueId scores = editor.add("MatMul", {node.input(0), keys});
    scores =
        editor.add("Mul", {scores, number(node.attributes.real("scale", 1 / std::sqrt(size)))});
    scores =
        shapes.type(mask) == DataType::Bool
            ? editor.add("Where", {mask, scores, number(-std::numeric_limits<float>::infinity())})
            : editor.add("Add", {scores, mask});
    ValueId weights = editor.add("Softmax", {scores});
    weights = editor.add("Where", {editor.add("IsNaN", {weights}), number(0), weights});
    editor.add_into("MatMul", {weights, node.input(2)}, {node.output()});
  });
  return spelled;
}

Graph skip_padding_by(const Graph& source, ValueId mask) {
  const std::vector<Tensor> inputs = trial_inputs(source, mask, Hole::Inside);
  const Graph graph = with_attention_spelled_out(source, shapes_for(source, inputs));
  const ShapeTable shapes = shapes_for(graph, inputs);
  const TokenFlow flow = trace_tokens(graph, shapes, mask);
  if (flow.softmaxes.empty()) fail(ErrorCode::Unsupported, "it has no attention over tokens");
  Graph packed = pack_tokens(graph, shapes, mask, flow);
  try_mask(packed, mask, shapes[mask], Hole::Inside);
  return packed;
}

}  // namespace

PackedEncoder skip_padding(const Graph& graph) {
  std::vector<ValueId> masks = graph.inputs;
  std::erase_if(masks, [&](ValueId v) { return graph[v].shape.value_or(Shape()).size() != 2; });
  // The name only decides which is tried first, and so whose failure is reported.
  std::stable_partition(masks.begin(), masks.end(), [&](ValueId input) {
    return graph[input].name.find("mask") != std::string::npos;
  });
  constexpr size_t kMostTried = 4;
  masks.resize(std::min(masks.size(), kMostTried));
  std::string reason = "it has no input of shape [batch, tokens] to be the mask";
  for (const ValueId mask : masks) {
    try {
      return {skip_padding_by(graph, mask), mask};
    } catch (const Error& error) {
      if (mask == masks.front()) reason = error.what();
    }
  }
  fail(ErrorCode::Unsupported, "{}", reason);
}

}  // namespace octet
