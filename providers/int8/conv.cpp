// Conv between DQs, and ConvInteger.

#include "ops/params/window.h"
#include "providers/int8/layer.h"

namespace octet::int8 {

Offer offer_conv(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  auto input = layer_input(context, node, 0);
  if (auto* declined = std::get_if<Declined>(&input)) return std::move(*declined);
  auto weights = layer_weights(context, node, 0);
  if (auto* declined = std::get_if<Declined>(&weights)) return std::move(*declined);
  const ConvGeometry geometry =
      conv_geometry(node, context.shape(node.input(0)), context.shape(node.input(1)));
  const Window& window = geometry.window;
  if (window.input.size() > 2) return Declined{"it has more than two spatial axes"};

  Layer layer{
      id,
      std::get<LayerInput>(input),
      std::move(std::get<LayerWeights>(weights)),
      {geometry.batch, geometry.groups, geometry.input_channels, geometry.output_channels,
       window_axis(window, 0), window.input.size() == 2 ? window_axis(window, 1) : WindowAxis{}}};
  layer.output_stride = layer.shape.depth();
  layer.layout = Layout::ChannelsLast;
  if (!takes_integers(node)) layer.bias = node.input(2);
  return claim_layer(context, layer);
}

}  // namespace octet::int8
