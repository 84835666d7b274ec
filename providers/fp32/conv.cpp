#include "providers/fp32/conv.h"

#include <fmt/core.h>

namespace octet::fp32 {

int64_t groups_in_vector(const Conv& conv, int64_t lanes) {
  int64_t count = std::max<int64_t>(lanes / conv.output_channels, 1);
  while (conv.groups % count != 0) --count;
  return count;
}

FilterMatrices::FilterMatrices(const Routines& routines, const Conv& conv)
    : routines_(routines),
      taps_(conv.taps()),
      groups_(conv.groups),
      input_channels_(conv.input_channels),
      output_channels_(conv.output_channels),
      merged_(groups_in_vector(conv, routines.lanes)) {}

void FilterMatrices::pack(const float* weights, const Panel& panel, float* scratch,
                          float* target) const {
  const int64_t filter_size = taps_ * input_channels_;
  const MatrixView filters{weights + panel.column * filter_size, 1, filter_size};
  if (taps_ == 1 && merged_ == 1) return pack_panel(routines_, filters, filter_size, panel, target);

  pack_panel(routines_, filters, filter_size, panel, scratch);
  if (merged_ > 1) std::fill_n(target, taps_ * input_channels() * panel.width, 0.f);
  const int64_t columns = merged_ > 1 ? output_channels_ : panel.width;
  for (int64_t group = 0; group < merged_; ++group) {
    for (int64_t tap = 0; tap < taps_; ++tap) {
      const int64_t row = tap * input_channels() + group * input_channels_;
      routines_.copy({scratch + tap * panel.width + group * columns, taps_ * panel.width},
                     {input_channels_, columns},
                     from(Rows<float>{target, panel.width}, row, group * columns));
    }
  }
}

std::shared_ptr<const PackedFloats> pack_filters(ClaimContext& context, const Conv& conv,
                                                 const FilterMatrices& filters) {
  const Panels panels(routines_for(context), conv.taps() * filters.input_channels(),
                      filters.output_channels(), filters.groups());
  const std::string recipe = fmt::format("fp32 conv {}", conv.groups);
  return context.packed<PackedFloats>(conv.weights, recipe, [&] {
    PackedFloats packed(panels.size());
    AlignedVector<float> scratch(filters.scratch_size());
    for (int64_t i = 0; i < panels.count(); ++i) {
      filters.pack(conv.weights.values<float>().data(), panels[i], scratch.data(),
                   packed.data() + panels[i].offset);
    }
    return packed;
  });
}

Offer offer_conv(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const ConvGeometry geometry =
      conv_geometry(node, context.shape(node.input(0)), context.shape(node.input(1)));
  const Window& window = geometry.window;
  const size_t axes = window.input.size();
  if (axes > 3) return Declined{"it has more than three spatial axes"};
  const Tensor* weights = context.constant(node.input(1));
  const std::optional<std::vector<float>> bias = constant_bias(context, node);

  Conv conv{id,
            node.input(0),
            weights ? *weights : Tensor(),
            bias.value_or(std::vector<float>(geometry.output_channels)),
            geometry.batch,
            geometry.groups,
            geometry.input_channels / geometry.groups,
            geometry.output_channels / geometry.groups,
            axes < 3 ? *plane_window(window)
                     : PlaneWindow{window_axis(window, 1), window_axis(window, 2)}};
  if (axes == 3) conv.depth = window_axis(window, 0);
  if (!weights) conv.variable_weights = node.input(1);
  if (!bias) conv.variable_bias = node.input(2);

  const bool usual = axes < 3 && weights && bias;
  const bool depthwise = conv.groups > 1 && conv.input_channels == 1 && conv.output_channels == 1;
  Claim claim = usual && depthwise             ? claim_depthwise_conv(context, conv)
                : usual && winograd_pays(conv) ? claim_winograd_conv(context, conv)
                                               : claim_direct_conv(context, conv);
  claim.multiply_adds = geometry.multiply_adds();
  return claim;
}

}  // namespace octet::fp32
