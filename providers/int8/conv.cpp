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
  const Shape filter = std::get<LayerWeights>(weights).shape;
  if (filter.size() > 4) return Declined{"it has more than two spatial axes"};

  const int64_t groups = node.attributes.integer("group", 1);
  const ProductShape shape{1,
                           groups,
                           filter[1] * groups,
                           filter[0],
                           {.kernel = filter[2]},
                           {.kernel = filter.size() == 4 ? filter[3] : 1}};
  const auto sized = [&node, shape](const ShapeTable& shapes) {
    const ConvGeometry geometry = conv_geometry(node, shapes[node.input(0)], shapes[node.input(1)]);
    ProductShape result = shape;
    result.batch = geometry.batch;
    result.y = window_axis(geometry.window, 0);
    if (geometry.window.input.size() == 2) result.x = window_axis(geometry.window, 1);
    return result;
  };
  Layer layer{id, std::get<LayerInput>(input), std::move(std::get<LayerWeights>(weights)), shape,
              sized};
  const auto is_zero = [](int64_t pad) { return pad == 0; };
  layer.pointwise = groups == 1 && shape.taps() == 1 &&
                    std::ranges::all_of(node.attributes.integers("pads"), is_zero);
  layer.output_stride = shape.depth();
  layer.layout = Layout::ChannelsLast;
  if (!takes_integers(node)) layer.bias = node.input(2);
  return claim_layer(context, layer);
}

}  // namespace octet::int8
