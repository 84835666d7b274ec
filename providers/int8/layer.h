#pragma once

// A layer's operands, and the step that runs its product and epilogue.

#include "providers/int8/match_epilogue.h"
#include "providers/int8/offers.h"
#include "providers/int8/product.h"

namespace octet::int8 {

/// The bytes that a layer multiplies its weights by.
struct LayerInput {
  Source source;
  /// A zero point that is known only at run time, in place of the source's.
  ValueId late_zero_point = ValueId::None;
  /// The DynamicQuantizeRows that made the bytes, if the late zero points are its own.
  const Node* by_row = nullptr;
};

/// Reads operand `index` (0 or 1) through its DQ, or as ConvInteger and MatMulInteger give it.
std::variant<LayerInput, Declined> layer_input(ClaimContext& context, const Node& node,
                                               size_t index);

/// Whether the node is ConvInteger or MatMulInteger.
bool takes_integers(const Node& node);

struct LayerWeights {
  Tensor tensor;
  Shape shape;
  std::optional<PanelLayout> panels;  ///< As in `Filter`.
  std::vector<float> scales;          ///< By output channel.
  std::vector<int32_t> zero_points;   ///< As in `Filter`.
};

/// Constant 8-bit weights, whose output channels lie along `axis`.
std::variant<LayerWeights, Declined> layer_weights(ClaimContext& context, const Node& node,
                                                   size_t axis);

struct Layer {
  NodeId node;
  LayerInput input;
  LayerWeights weights;
  /// The channels, groups and taps; the rest is as for one pixel.
  ProductShape shape;
  std::function<ProductShape(const ShapeTable&)> sized;
  bool pointwise = false;     ///< One tap and no padding, whatever the sizes.
  int64_t output_stride = 0;  ///< As in `Filter`.
  int64_t depth_stride = 1;
  Layout layout = Layout::Plain;  ///< Of the input and the output.
  float alpha = 1;                ///< Scales the product.
  float beta = 1;                 ///< Scales the bias.
  ValueId bias = ValueId::None;
};

Offer claim_layer(ClaimContext& context, const Layer& layer);

/// Adds `beta` times a constant bias to what the sums mean; false if it is not one for each
/// channel.
bool add_bias(ClaimContext& context, ValueId bias, float beta, SumMeaning& meaning);

/// The operands that an epilogue adds to a claim, after the product's own.
class EpilogueOperands {
 public:
  /// Appends the inputs, and sets the output to the cursor's value.
  EpilogueOperands(const ClaimContext& context, const Cursor& cursor, MatchedEpilogue matched,
                   Layout layout, Claim& claim);

  const Epilogue& epilogue() const { return epilogue_; }
  /// For one that was matched with one channel that stands for all.
  EpilogueOperands widened(int64_t channels) const;
  /// `multipliers` is scratch for one float for each padded channel.
  Destination bind(const Kernels& kernels, const KernelArgs& args, float* multipliers) const;

 private:
  Epilogue epilogue_;
  Matrix output_;  ///< Its rows are not counted.
  int residual_ = -1;
  int factors_ = -1;
  int late_multipliers_ = -1;
  int row_scales_ = -1;
  bool one_multiplier_ = false;
};

}  // namespace octet::int8
