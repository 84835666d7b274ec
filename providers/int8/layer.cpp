#include "providers/int8/layer.h"

#include <algorithm>
#include <cmath>

#include "ops/params/dynamic_range.h"
#include "providers/int8/byte_matrix.h"
#include "providers/int8/staging.h"
#include "providers/int8/tables.h"
#include "providers/panels.h"
#include "runtime/aligned.h"
#include "runtime/tensor_values.h"

namespace octet::int8 {
namespace {

bool is_byte(const Tensor* tensor) {
  return tensor && (tensor->type() == DataType::UInt8 || tensor->type() == DataType::Int8);
}

const Node* dequantized_constant(const ClaimContext& context, ValueId value) {
  const Node* node = context.source(value, "DequantizeLinear");
  return node && context.graph().constant(node->input(0)) ? node : nullptr;
}

/// A constant with one element or one for each channel, repeated to one for each.
std::optional<std::vector<float>> by_channel(ClaimContext& context, ValueId value,
                                             size_t channels) {
  if (value == ValueId::None) return std::vector<float>(channels);
  const Tensor* tensor = context.constant(value);
  if (!tensor || (tensor->size() != 1 && tensor->size() != channels)) return std::nullopt;
  std::vector<float> values = to_floats(*tensor);
  values.resize(channels, float{values[0]});
  return values;
}

/// The int32 bias that quantizers write, whose unit is that of the sums.
bool add_integer_bias(ClaimContext& context, ValueId bias, float beta, SumMeaning& meaning) {
  const Node* node = dequantized_constant(context, bias);
  const Tensor* integers = node ? context.constant(node->input(0)) : nullptr;
  const size_t channels = meaning.bias.size();
  if (!integers || integers->type() != DataType::Int32 || integers->size() != channels)
    return false;
  const auto scales = by_channel(context, node->input(1), channels);
  const auto zeros = by_channel(context, node->input(2), channels);
  if (!scales || !zeros) return false;
  const auto values = integers->values<int32_t>();
  for (size_t c = 0; c < channels; ++c) {
    const double unit = meaning.affine.scales[c];
    if ((*zeros)[c] != 0 ||
        !(std::abs(double{(*scales)[c]} * beta - unit) <= 1e-6 * std::abs(unit)) ||
        std::abs(int64_t{values[c]}) + meaning.reach[c] > INT32_MAX) {
      return false;
    }
  }
  std::copy(values.begin(), values.end(), meaning.bias.begin());
  return true;
}

/// The panels of weights that were packed at load, if they are as the kernels want them.
std::optional<StoredPanels> packed_at_load(const ClaimContext& context, ValueId weights) {
  const std::optional<StoredPanels> stored = stored_panels(context, weights);
  if (!stored) return std::nullopt;
  const int64_t depth = stored->layout.depth;
  const int64_t columns = stored->layout.columns;
  const Kernels& kernels = kernels_for(context.isa());
  const bool fits = is_large_matrix(depth, columns) &&
                    stored->layout == byte_layout(kernels, context.type(weights), depth, columns) &&
                    reinterpret_cast<uintptr_t>(stored->elements.data()) % kAlignment == 0;
  return fits ? stored : std::nullopt;
}

/// What matching settles of a layer.
struct MatchedLayer {
  LayerInput input;
  Layout layout;
  Filter filter;
  std::shared_ptr<const FilterSums> sums;
  EpilogueOperands operands;
  std::shared_ptr<const DenseWeights> pointwise = nullptr;
  std::shared_ptr<const ByteMatrix> matrix = nullptr;
  std::vector<int32_t> totals = {};  ///< Those of `sums`, padded, if the zero point comes late.

  ProductSpec spec(Target& target, const ProductShape& shape) const {
    return {target, kernels_for(target.isa()), shape,           filter,
            *sums,  operands.epilogue(),       pointwise.get(), matrix.get()};
  }
};

class LayerKernel final : public Kernel {
 public:
  LayerKernel(const MatchedLayer& layer, const ProductSpec& spec, const Shape& input)
      : kernels_(spec.kernels),
        input_(input, layer.layout),
        source_(layer.input.source),
        late_zero_point_(layer.input.late_zero_point != ValueId::None),
        by_row_(layer.input.by_row != nullptr),
        padded_channels_(round_up(spec.shape.output_channels, kChannelPadding) + kChannelPadding),
        totals_(layer.totals),
        operands_(layer.operands),
        product_(choose_product(spec)) {
    // Rows that have their own zero points are never signed.
    needs.shared_scratch = 8 * padded_channels_ + (by_row_ ? 4 * input_.rows : 0) +
                           (source_.is_signed ? input_.rows * input_.columns : 0);
    needs.thread_scratch = product_->thread_scratch();
    needs.multiply_adds =
        spec.shape.output_pixels() * spec.shape.output_channels * spec.shape.depth();
  }

  std::string name() const override { return product_->name() + "_" + kernels_.isa_name; }

  void run(const KernelArgs& args) const override {
    auto* multipliers = reinterpret_cast<float*>(args.shared_scratch);
    auto* late_bias = reinterpret_cast<int32_t*>(args.shared_scratch) + padded_channels_;
    Destination destination = operands_.bind(kernels_, args, multipliers);
    auto zero_point = static_cast<uint8_t>(source_.zero_point);
    if (by_row_) {
      int32_t* zero_points = late_bias + padded_channels_;
      std::copy_n(args.inputs[1].as<const uint8_t>(), input_.rows, zero_points);
      destination.row_zero_points = zero_points;
      destination.weight_totals = totals_.data();
    } else if (late_zero_point_) {
      zero_point = *args.inputs[1].as<const uint8_t>() ^ (source_.is_signed ? 128 : 0);
      kernels_.scale_integers(std::ssize(totals_), totals_.data(), -zero_point, late_bias);
      destination.late_bias = late_bias;
    }
    Rows<const uint8_t> input = input_.in(args.inputs[0]);
    if (source_.is_signed) {
      auto* flipped = reinterpret_cast<uint8_t*>(late_bias + padded_channels_);
      kernels_.map({input_.rows, input_.columns}, input, {flipped, input_.columns},
                   &sign_flip_table());
      input = {flipped, input_.columns};
    }
    product_->run({args, input, zero_point, destination});
  }

 private:
  static std::unique_ptr<Product> choose_product(const ProductSpec& spec) {
    if (auto product = make_row_product(spec)) return product;
    if (auto product = make_depthwise_conv(spec)) return product;
    if (auto product = make_grouped_conv(spec)) return product;
    if (auto product = make_winograd_conv(spec)) return product;
    if (auto product = make_zoned_conv(spec)) return product;
    return make_dense_conv(spec);
  }

  const Kernels& kernels_;
  Matrix input_;
  Source source_;
  bool late_zero_point_;
  bool by_row_;
  int64_t padded_channels_;
  const std::vector<int32_t>& totals_;
  const EpilogueOperands& operands_;
  std::unique_ptr<Product> product_;
};

}  // namespace

bool takes_integers(const Node& node) { return node.is("ConvInteger") || node.is("MatMulInteger"); }

std::variant<LayerInput, Declined> layer_input(ClaimContext& context, const Node& node,
                                               size_t index) {
  const ValueId value = node.input(index);
  if (!takes_integers(node)) {
    if (const auto source = any_source(context, value)) return LayerInput{*source};
    return not_quantized(context, value, index == 0 ? "input" : "second input");
  }
  LayerInput input;
  input.source.bytes = value;
  input.source.is_signed = context.type(value) == DataType::Int8;
  input.source.zero_point = input.source.is_signed ? 128 : 0;
  const ValueId zero = node.input(2 + index);
  if (zero == ValueId::None) return input;
  if (const NodeId id = context.uses().producer(zero); id != NodeId::None && index == 0) {
    const Node& source = context.graph()[id];
    if (node.is("MatMulInteger") && quantizes_rows(source) && source.output() == value &&
        source.output(2) == zero) {
      return LayerInput{input.source, zero, &source};
    }
  }
  if (!context.is_single(zero)) return Declined{"its input has several zero points"};
  if (const Tensor* constant = context.constant(zero)) {
    input.source.zero_point += static_cast<int32_t>(number_at(*constant));
  } else {
    input.late_zero_point = zero;
  }
  return input;
}

std::variant<LayerWeights, Declined> layer_weights(ClaimContext& context, const Node& node,
                                                   size_t axis) {
  const bool integers = takes_integers(node);
  const Node* dequantize = integers ? nullptr : dequantized_constant(context, node.input(1));
  if (!integers && !dequantize) return Declined{"its weights are not quantized constants"};
  const ValueId bytes = integers ? node.input(1) : dequantize->input(0);
  const auto stored = node.is("MatMulInteger") ? packed_at_load(context, bytes) : std::nullopt;
  const Tensor* tensor = stored ? &stored->elements : context.constant(bytes);
  if (!is_byte(tensor)) return Declined{"its weights are not 8-bit constants"};

  const Shape shape =
      stored ? Shape{stored->layout.depth, stored->layout.columns} : tensor->shape();
  const auto rank = static_cast<int64_t>(shape.size());
  const auto channels = static_cast<size_t>(shape[axis]);
  const auto scales = integers ? std::vector<float>(channels, 1)
                               : by_channel(context, dequantize->input(1), channels);
  const auto zeros = by_channel(context, integers ? node.input(3) : dequantize->input(2), channels);
  const bool misplaced =
      !integers && !context.is_single(dequantize->input(1)) &&
      (dequantize->attributes.integer("block_size", 0) != 0 ||
       (dequantize->attributes.integer("axis", 1) + rank) % rank != static_cast<int64_t>(axis));
  if (!scales || !zeros || misplaced) {
    return Declined{"its weights' scales are neither one constant nor one for each output channel"};
  }
  LayerWeights weights{*tensor, shape, std::nullopt, *scales, {}};
  if (stored) weights.panels = stored->layout;
  for (const float zero : *zeros) {
    weights.zero_points.push_back(static_cast<int32_t>(zero) -
                                  (tensor->type() == DataType::UInt8 ? 128 : 0));
  }
  if (std::count(weights.zero_points.begin(), weights.zero_points.end(), 0) == std::ssize(*zeros)) {
    weights.zero_points.clear();
  }
  return weights;
}

bool add_bias(ClaimContext& context, ValueId bias, float beta, SumMeaning& meaning) {
  if (bias == ValueId::None) return true;
  const Shape shape = context.fixed_shape(bias);
  if (!shape.empty() && shape.back() != shape.elements()) return false;
  if (add_integer_bias(context, bias, beta, meaning)) return true;
  const auto values = by_channel(context, bias, meaning.bias.size());
  for (size_t c = 0; values && c < values->size(); ++c) {
    meaning.affine.shifts[c] = double{(*values)[c]} * beta;
  }
  return values.has_value();
}

Offer claim_layer(ClaimContext& context, const Layer& layer) {
  const Node& node = context.graph()[layer.node];
  const Source& source = layer.input.source;
  const bool late_zero_point = layer.input.late_zero_point != ValueId::None;
  const ProductShape& shape = layer.shape;
  if (!context.ask(
          [sized = layer.sized](const ShapeTable& s) { return has_small_offsets(sized(s)); })) {
    return Declined{"its padded input has over 2^31 elements"};
  }
  const Node* by_row = layer.input.by_row;
  if (by_row && !layer.weights.zero_points.empty()) {
    return Declined{"its rows and its weights both have zero points"};
  }
  const auto channels = static_cast<size_t>(shape.output_channels);
  const Filter filter{layer.weights.tensor, layer.output_stride, layer.depth_stride,
                      layer.weights.zero_points, layer.weights.panels};
  std::shared_ptr<const FilterSums> sums = filter_sums(context, shape, filter);

  const size_t rank = context.rank(node.output());
  SumMeaning meaning(
      {rank, layer.layout == Layout::ChannelsLast ? 1 : rank - 1, shape.output_channels});
  const int64_t farthest =
      late_zero_point ? 255 : std::max(source.zero_point, 255 - source.zero_point);
  for (size_t c = 0; c < channels; ++c) {
    meaning.reach[c] = farthest * sums->magnitude[c];
    meaning.affine.scales[c] = source.scale * layer.weights.scales[c] * layer.alpha;
    if (meaning.reach[c] > INT32_MAX && !takes_integers(node)) {
      return Declined{"its sums could overflow 32 bits"};
    }
  }
  if (!add_bias(context, layer.bias, layer.beta, meaning)) {
    return Declined{"its bias is not a constant for each output channel"};
  }

  Cursor cursor{context, node.output(), {layer.node}};
  if (source.node != NodeId::None) cursor.nodes.push_back(source.node);
  MatchedEpilogue matched = takes_integers(node)
                                ? match_integer_epilogue(context, cursor, std::move(meaning),
                                                         by_row ? by_row->output(1) : ValueId::None)
                                : match_epilogue(cursor, std::move(meaning));
  Epilogue& epilogue = matched.epilogue;
  for (size_t c = 0; c < channels && !late_zero_point; ++c) {
    epilogue.bias[c] = static_cast<int32_t>(epilogue.bias[c] - source.zero_point * sums->total[c]);
  }
  if (!filter.zero_points.empty()) {
    epilogue.weight_zero_points = filter.zero_points;
    epilogue.weight_zero_points.resize(channels + kChannelPadding);
  }
  if (late_zero_point || (!filter.zero_points.empty() && !shape.depthwise()))
    epilogue.direct = false;

  Claim claim = start_claim(context, cursor, "gemm");
  claim.inputs = {operand(source.bytes, layer.layout)};
  if (late_zero_point) claim.inputs.push_back({layer.input.late_zero_point});
  MatchedLayer settled{layer.input,
                       layer.layout,
                       filter,
                       std::move(sums),
                       {context, cursor, std::move(matched), layer.layout, claim}};
  if (late_zero_point) {
    settled.totals.assign(settled.sums->total.begin(), settled.sums->total.end());
    settled.totals.resize(round_up(shape.output_channels, kChannelPadding) + kChannelPadding);
  }
  if (layer.layout == Layout::Plain && is_large_matrix(shape.depth(), shape.output_channels))
    settled.matrix = prepare_byte_matrix(settled.spec(context, shape));
  if (layer.pointwise) settled.pointwise = prepare_pointwise(settled.spec(context, shape));
  claim.bind = [settled = std::move(settled), sized = layer.sized](const ShapeTable& shapes,
                                                                   Target& target) {
    const ProductShape product = sized(shapes);
    return std::make_unique<LayerKernel>(settled, settled.spec(target, product),
                                         shapes[settled.input.source.bytes]);
  };
  return claim;
}

EpilogueOperands::EpilogueOperands(const ClaimContext& context, const Cursor& cursor,
                                   MatchedEpilogue matched, Layout layout, Claim& claim)
    : epilogue_(std::move(matched.epilogue)) {
  output_.layout = layout;
  output_.columns = std::ssize(epilogue_.bias) - kChannelPadding;
  if (matched.residual != ValueId::None) {
    residual_ = static_cast<int>(claim.inputs.size());
    claim.inputs.push_back(operand(matched.residual, layout));
  }
  if (matched.factors != ValueId::None) {
    factors_ = static_cast<int>(claim.inputs.size());
    claim.inputs.push_back(operand(matched.factors, layout));
  }
  if (matched.late_multipliers != ValueId::None) {
    late_multipliers_ = static_cast<int>(claim.inputs.size());
    one_multiplier_ = context.is_single(matched.late_multipliers);
    claim.inputs.push_back({matched.late_multipliers});
  }
  if (matched.row_scales != ValueId::None) {
    row_scales_ = static_cast<int>(claim.inputs.size());
    claim.inputs.push_back({matched.row_scales});
  }
  claim.outputs = {operand(cursor.value, layout)};
}

EpilogueOperands EpilogueOperands::widened(int64_t channels) const {
  EpilogueOperands wide = *this;
  if (output_.columns == channels) return wide;
  const auto widen = [&](auto& values) {
    if (!values.empty()) values.assign(channels + kChannelPadding, +values[0]);
  };
  Epilogue& own = wide.epilogue_;
  widen(own.bias);
  for (auto* values : {&own.multipliers, &own.offsets, &own.slopes, &own.byte_multipliers})
    widen(*values);
  wide.output_.columns = channels;
  return wide;
}

Destination EpilogueOperands::bind(const Kernels& kernels, const KernelArgs& args,
                                   float* multipliers) const {
  Destination destination{kernels,
                          epilogue_,
                          {args.outputs[0].data, output_.stride(args.outputs[0])},
                          {},
                          epilogue_.multipliers.data(),
                          nullptr,
                          epilogue_.weight_zero_points.data()};
  if (residual_ >= 0) {
    destination.residual = {args.inputs[residual_].data, output_.stride(args.inputs[residual_])};
  }
  if (factors_ >= 0) {
    destination.factors = {args.inputs[factors_].as<float>(),
                           output_.stride(args.inputs[factors_])};
  }
  if (row_scales_ >= 0) destination.row_scales = args.inputs[row_scales_].as<const float>();
  if (late_multipliers_ >= 0) {
    const auto* factors = args.inputs[late_multipliers_].as<const float>();
    if (one_multiplier_) {
      kernels.scale_floats(output_.columns, destination.multipliers, *factors, multipliers);
    } else {
      std::copy_n(factors, output_.columns, multipliers);
    }
    destination.multipliers = multipliers;
  }
  return destination;
}

}  // namespace octet::int8
