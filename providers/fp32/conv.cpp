#include "providers/fp32/conv.h"

#include <fmt/core.h>

#include "providers/common/zones.h"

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

FilterMatrices::FilterMatrices(const Routines& routines, const Shape& weights)
    : routines_(routines),
      taps_(weights[2]),
      groups_(1),
      input_channels_(weights[1]),
      output_channels_(weights[0]),
      merged_(1) {}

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

PackedFloats FilterMatrices::pack(const Tensor& weights) const {
  const Panels all = panels();
  PackedFloats packed(all.size());
  AlignedVector<float> scratch(scratch_size());
  for (int64_t i = 0; i < all.count(); ++i)
    pack(weights.values<float>().data(), all[i], scratch.data(), packed.data() + all[i].offset);
  return packed;
}

std::shared_ptr<const PackedFloats> pack_filters(Target& context, const Conv& conv,
                                                 const FilterMatrices& filters) {
  if (conv.weights.shape().size() == 1) return std::make_shared<const PackedFloats>(conv.weights);
  return context.packed<PackedFloats>(conv.weights, fmt::format("fp32 conv {}", conv.groups),
                                      [&] { return filters.pack(conv.weights); });
}

std::optional<StoredPanels> store_filters(const Target& target, const Node& node,
                                          const Tensor& weights) {
  const Shape& shape = weights.shape();
  if (node.attributes.integer("group", 1) != 1 || shape[0] < kMaxPanelWidth) return std::nullopt;
  const Routines& routines = routines_for(target);
  const PanelLayout layout{.depth = shape[1] * shape[2],
                           .columns = shape[0],
                           .width = routines.panel_width,
                           .lanes = routines.lanes,
                           .transposed = true,
                           .taps = shape[2]};
  return StoredPanels{layout, FilterMatrices(routines, shape).pack(weights).tensor(layout.size())};
}

Conv::Conv(const Node& node, const ShapeTable& shapes, const Tensor& its_weights)
    : weights(its_weights) {
  const ConvGeometry geometry = conv_geometry(node, shapes[node.input(0)], shapes[node.input(1)]);
  batch = geometry.batch;
  groups = geometry.groups;
  input_channels = geometry.input_channels / groups;
  output_channels = geometry.output_channels / groups;
  multiply_adds = geometry.multiply_adds();
  if (const auto plane = plane_window(geometry.window)) {
    window = *plane;
  } else {
    depth = window_axis(geometry.window, 0);
    window = {window_axis(geometry.window, 1), window_axis(geometry.window, 2)};
  }
}

namespace {

bool is_depthwise(const Node& node, const Tensor& weights) {
  const int64_t groups = node.attributes.integer("group", 1);
  return groups > 1 && weights.shape()[0] == groups && weights.shape()[1] == 1;
}

/// Extends the claim of a 1x1 convolution to the depthwise one after it, if that pays.
bool join_depthwise(ClaimContext& context, Claim& claim, const Node& node, const Tensor& weights,
                    const Epilogue& between) {
  const ValueId map = claim.outputs[0].value;
  const Node* next = Cursor{context, map}.next("Conv");
  const Tensor* filters =
      next && next->input(0) == map ? context.constant(next->input(1)) : nullptr;
  if (!filters || !is_depthwise(*next, *filters)) return false;
  std::optional<std::vector<float>> bias = constant_bias(context, *next);
  if (!bias || !context.ask([&node, weights, next, filters = *filters](const ShapeTable& shapes) {
        return joining_pays({node, shapes, weights}, {*next, shapes, filters});
      })) {
    return false;
  }
  const std::vector<NodeId> first = std::exchange(claim.nodes, {context.fusable_consumer(map)});
  Epilogue after(context, claim, Layout::ChannelsLast, std::move(*bias));
  claim.nodes.insert(claim.nodes.begin(), first.begin(), first.end());
  claim.kernel_name = "conv_depthwise";
  claim.bind = [&node, weights, between, next, filters = *filters, after = std::move(after)](
                   const ShapeTable& shapes, Target& target) {
    const Conv pointwise(node, shapes, weights), depthwise(*next, shapes, filters);
    auto kernel = bind_pointwise_depthwise(target, pointwise, between, depthwise, after);
    kernel->needs.multiply_adds = pointwise.multiply_adds + depthwise.multiply_adds;
    return kernel;
  };
  return true;
}

}  // namespace

Offer offer_conv(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const size_t axes = context.rank(node.input(0)) - 2;
  if (axes > 3) return Declined{"it has more than three spatial axes"};
  const int64_t groups = node.attributes.integer("group", 1);
  const std::optional<StoredPanels> stored = stored_panels(context, node.input(1));
  const bool is_packed = stored && groups == 1 && stored->layout.taps > 0 &&
                         stored->layout.group == 1 &&
                         stored->layout.width == routines_for(context).panel_width &&
                         stored->layout.lanes == routines_for(context).lanes;
  const Tensor* constant = is_packed ? &stored->elements : context.constant(node.input(1));

  const Tensor weights = constant ? *constant : Tensor();
  const std::optional<std::vector<float>> bias = constant_bias(context, node);

  const bool usual = axes < 3 && constant && bias;

  const bool depthwise = usual && is_depthwise(node, weights);
  const auto pays = [&node, weights, axes](const ShapeTable& shapes) {
    return (axes == 1 ? signal_winograd_pays : winograd_pays)({node, shapes, weights});
  };
  const bool winograd = usual && !depthwise &&
                        (is_packed ? stored->layout.taps : weights.shape().back()) >= 3 &&
                        context.ask(pays);

  const bool zoned = usual && groups == 1 && axes == 2 && node.attributes.has("dilations") &&
                     context.ask([&node, weights](const ShapeTable& shapes) {
                       const Conv conv(node, shapes, weights);
                       return zones_pay(conv.window, conv.input_channels, conv.output_channels);
                     });

  Claim claim = start_claim({id}, depthwise  ? "depthwise"
                                  : winograd ? "winograd"
                                  : zoned    ? "conv_zones"
                                             : "conv");
  std::optional<ConvSource> source;
  // A vocoder has one before each convolution, whose input the residual keeps alive anyway.
  const Node* leaky = winograd && axes == 1 ? context.source(node.input(0), "LeakyRelu") : nullptr;
  float slope = 1;
  if (leaky && context.readable(leaky->input(0))) {
    slope = leaky->attributes.real("alpha", 0.01f);
    claim.nodes.push_back(context.uses().producer(node.input(0)));
    claim.inputs = {operand(leaky->input(0))};
  } else if (depthwise || winograd || zoned) {
    claim.inputs = {operand(node.input(0))};
  } else {
    source.emplace(context, claim, node.input(0));
  }
  const auto add_input = [&](size_t input) {
    claim.inputs.push_back({node.input(input)});
    return claim.inputs.size() - 1;
  };
  VariableInputs variable;
  if (!constant) variable.weights = add_input(1);
  if (!bias) variable.bias = add_input(2);
  Epilogue epilogue(context, claim, Layout::ChannelsLast,
                    bias.value_or(std::vector<float>(context.extent(node.output(), 1))),
                    bias.has_value());
  const bool reads_pixels_only =
      source && source->is_readable_in_place() && claim.inputs.size() == 1;
  if (usual && axes == 2 && groups == 1 && reads_pixels_only &&
      join_depthwise(context, claim, node, weights, epilogue)) {
    return claim;
  }
  claim.bind = [&node, weights, depthwise, zoned, axes, slope, variable, source = std::move(source),
                epilogue = std::move(epilogue)](const ShapeTable& shapes, Target& target) {
    const Conv conv(node, shapes, weights);
    std::unique_ptr<Kernel> kernel =
        source      ? bind_direct_conv(target, conv, *source, variable, epilogue)
        : depthwise ? bind_depthwise_conv(target, conv, epilogue)
        : zoned     ? bind_zoned_conv(target, conv, epilogue)
        : axes == 1 ? bind_signal_conv(target, conv, slope, epilogue)
                    : bind_winograd_conv(target, conv, epilogue);
    kernel->needs.multiply_adds = conv.multiply_adds;
    return kernel;
  };
  return claim;
}

}  // namespace octet::fp32
