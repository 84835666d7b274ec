// Gemm and MatMul between DQs, and MatMulInteger.

#include "providers/int8/matmul.h"

#include "ops/params/panels.h"

namespace octet::int8 {

Offer offer_matmul(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (const NodeId source = context.uses().producer(node.input(1));
      source != NodeId::None && unpacks_blocks(context.graph()[source])) {
    return Declined{"its weights are packed in blocks, for the fp32 provider"};
  }
  auto input = layer_input(context, node, 0);
  if (auto* declined = std::get_if<Declined>(&input)) return std::move(*declined);
  const bool gemm = node.is("Gemm");
  const size_t rank = context.rank(node.input(1));
  if (rank < 2) return Declined{"its second input is a vector"};
  if (gemm && node.attributes.integer("transA", 0) != 0) return Declined{"it transposes its input"};

  const bool transposed = gemm && node.attributes.integer("transB", 0) != 0;
  const size_t axis = rank - (transposed ? 2 : 1);
  auto weights = layer_weights(context, node, axis);
  const auto* constant = std::get_if<LayerWeights>(&weights);
  const Shape b = constant ? constant->shape : Shape{};
  if (!constant || b.elements() != b[rank - 2] * b.back()) {
    if (std::get<LayerInput>(input).by_row) return Declined{"its input has several zero points"};
    Offer offer = offer_variable_matmul(context, id, std::get<LayerInput>(input));
    const bool explained = std::holds_alternative<Declined>(offer) &&
                           std::holds_alternative<Declined>(weights) &&
                           context.constant(node.input(1));
    return explained ? std::get<Declined>(weights) : std::move(offer);
  }

  const int64_t depth = b.elements() / b[axis];
  const ProductShape shape{1, 1, depth, b[axis], {}, {}};
  const auto sized = [shape, a = node.input(0)](const ShapeTable& shapes) {
    ProductShape result = shape;
    result.y.input = result.y.output = shapes[a].elements() / shape.input_channels;
    return result;
  };
  Layer layer{
      id,  std::get<LayerInput>(input), std::move(std::get<LayerWeights>(weights)), shape, sized,
      true};
  layer.output_stride = transposed ? depth : 1;
  layer.depth_stride = transposed ? 1 : b[axis];
  if (gemm) {
    layer.alpha = node.attributes.real("alpha", 1);
    layer.beta = node.attributes.real("beta", 1);
    layer.bias = node.input(2);
  }
  return claim_layer(context, layer);
}

}  // namespace octet::int8
