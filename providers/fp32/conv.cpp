#include "providers/fp32/conv.h"

namespace octet::fp32 {

FilterMatrices::FilterMatrices(const Routines& routines, const Conv& conv)
    : routines_(routines), conv_(conv) {
  for (int64_t count = 2; count * conv.output_channels <= routines.lanes; ++count) {
    if (conv.groups % count == 0) merged_ = count;
  }
}

void FilterMatrices::pack(const Panel& panel, float* target) {
  const int64_t taps = conv_.window.taps();
  const int64_t channels = conv_.input_channels;
  const int64_t filter_size = taps * channels;
  const MatrixView filters{conv_.weights.values<float>().data() + panel.column * filter_size, 1,
                           filter_size};
  if (taps == 1 && merged_ == 1) return pack_panel(routines_, filters, channels, panel, target);

  by_channel_.resize(filter_size * panel.width);
  pack_panel(routines_, filters, filter_size, panel, by_channel_.data());
  if (merged_ > 1) std::fill_n(target, taps * input_channels() * panel.width, 0.f);
  const int64_t columns = merged_ > 1 ? conv_.output_channels : panel.width;
  for (int64_t group = 0; group < merged_; ++group) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t row = tap * input_channels() + group * channels;
      routines_.copy({by_channel_.data() + tap * panel.width + group * columns, taps * panel.width},
                     {channels, columns}, from(Rows{target, panel.width}, row, group * columns));
    }
  }
}

Offer offer_conv(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const ConvGeometry geometry =
      conv_geometry(node, context.shape(node.input(0)), context.shape(node.input(1)));
  const std::optional<PlaneWindow> window = plane_window(geometry.window);
  if (!window) return Declined{"it has more than two spatial axes"};
  const Tensor* weights = context.constant(node.input(1));
  std::optional<std::vector<float>> bias = constant_bias(context, node);
  if (!weights || !bias) return Declined{"its weights or bias are not constant"};

  const Conv conv{id,
                  node.input(0),
                  *weights,
                  std::move(*bias),
                  geometry.batch,
                  geometry.groups,
                  geometry.input_channels / geometry.groups,
                  geometry.output_channels / geometry.groups,
                  *window};
  const bool depthwise = conv.groups > 1 && conv.input_channels == 1 && conv.output_channels == 1;
  Claim claim = depthwise ? claim_depthwise_conv(context, conv)
                : winograd_pays(routines_for(context.isa()), conv)
                    ? claim_winograd_conv(context, conv)
                    : claim_direct_conv(context, conv);
  claim.multiply_adds = geometry.multiply_adds();
  return claim;
}

}  // namespace octet::fp32
