#include "ops/known_attributes.h"

#include <algorithm>

#include "ops/op.h"
#include "runtime/fail.h"

namespace octet {
namespace {

struct KnownAttributes {
  std::string_view op_type;
  std::string_view names;  ///< Each between spaces.
};

// What each operator has had up to `kLatestOpset`. Those that are not listed have none.
constexpr KnownAttributes kKnown[] = {
    {"AffineGrid", " align_corners "},
    {"ArgMax", " axis keepdims select_last_index "},
    {"ArgMin", " axis keepdims select_last_index "},
    {"Attention",
     " is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size "
     "scale softcap softmax_precision "},
    {"AveragePool", " auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides "},
    {"BatchNormalization", " epsilon momentum spatial training_mode "},
    {"Bernoulli", " dtype seed "},
    {"BitCast", " to "},
    {"BitShift", " direction "},
    {"BlackmanWindow", " output_datatype periodic "},
    {"Cast", " round_mode saturate to "},
    {"CastLike", " round_mode saturate "},
    {"CausalConvWithState", " activation dilation "},
    {"Celu", " alpha "},
    {"CenterCropPad", " axes "},
    {"Clip", " max min "},
    {"Col2Im", " dilations pads strides "},
    {"Compress", " axis "},
    {"Concat", " axis "},
    {"ConcatFromSequence", " axis new_axis "},
    {"ConstantOfShape", " value "},
    {"Conv", " auto_pad dilations group kernel_shape pads strides "},
    {"ConvInteger", " auto_pad dilations group kernel_shape pads strides "},
    {"ConvTranspose",
     " auto_pad dilations group kernel_shape output_padding output_shape pads strides "},
    {"CumProd", " exclusive reverse "},
    {"CumSum", " exclusive reverse "},
    {"DFT", " axis inverse onesided "},
    {"DeformConv", " dilations group kernel_shape offset_group pads strides "},
    {"DepthToSpace", " blocksize mode "},
    {"DequantizeLinear", " axis block_size output_dtype "},
    {"Dropout", " ratio seed "},
    {"Einsum", " equation "},
    {"Elu", " alpha "},
    {"EyeLike", " dtype k "},
    {"Flatten", " axis "},
    {"GRU",
     " activation_alpha activation_beta activations clip direction hidden_size layout "
     "linear_before_reset output_sequence "},
    {"Gather", " axis "},
    {"GatherElements", " axis "},
    {"GatherND", " batch_dims "},
    {"GeGLU", " approximate "},
    {"Gelu", " approximate "},
    {"Gemm", " alpha beta transA transB "},
    {"GlobalLpPool", " p "},
    {"GridSample", " align_corners mode padding_mode "},
    {"GroupNormalization", " epsilon num_groups stash_type "},
    {"GroupedMatMul", " transB "},
    {"HammingWindow", " alpha beta output_datatype periodic "},
    {"HannWindow", " output_datatype periodic "},
    {"HardSigmoid", " alpha beta "},
    {"Hardmax", " axis "},
    {"If", " else_branch then_branch "},
    {"InstanceNormalization", " epsilon "},
    {"IsInf", " detect_negative detect_positive "},
    {"LRN", " alpha beta bias size "},
    {"LSTM",
     " activation_alpha activation_beta activations clip direction hidden_size input_forget layout "
     "output_sequence "},
    {"LayerNormalization", " axis epsilon stash_type "},
    {"LeakyRelu", " alpha "},
    {"LinearAttention", " chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads "},
    {"LogCumSumExp", " axis "},
    {"LogSoftmax", " axis "},
    {"Loop", " body "},
    {"LpNormalization", " axis p "},
    {"LpPool", " auto_pad ceil_mode dilations kernel_shape p pads strides "},
    {"MaxPool", " auto_pad ceil_mode dilations kernel_shape pads storage_order strides "},
    {"MaxRoiPool", " pooled_shape spatial_scale "},
    {"MaxUnpool", " kernel_shape pads strides "},
    {"MeanVarianceNormalization", " axes epsilon "},
    {"MelWeightMatrix", " output_datatype "},
    {"Mod", " fmod "},
    {"Multinomial", " dtype sample_size seed "},
    {"NegativeLogLikelihoodLoss", " ignore_index reduction "},
    {"NonMaxSuppression", " center_point_box "},
    {"OneHot", " axis "},
    {"Optional", " type "},
    {"Pack", " axis bits group_size output_type radix "},
    {"Pad", " mode pads value "},
    {"QLinearConv", " auto_pad dilations group kernel_shape pads strides "},
    {"QuantizeLinear", " axis block_size output_dtype precision saturate "},
    {"RMSNormalization", " axis epsilon stash_type "},
    {"RNN",
     " activation_alpha activation_beta activations clip direction hidden_size layout "
     "output_sequence "},
    {"RandomNormal", " dtype mean scale seed shape "},
    {"RandomNormalLike", " dtype mean scale seed "},
    {"RandomUniform", " dtype high low seed shape "},
    {"RandomUniformLike", " dtype high low seed "},
    {"Range", " stash_type "},
    {"ReduceL1", " axes keepdims noop_with_empty_axes "},
    {"ReduceL2", " axes keepdims noop_with_empty_axes "},
    {"ReduceLogSum", " axes keepdims noop_with_empty_axes "},
    {"ReduceLogSumExp", " axes keepdims noop_with_empty_axes "},
    {"ReduceMax", " axes keepdims noop_with_empty_axes "},
    {"ReduceMean", " axes keepdims noop_with_empty_axes "},
    {"ReduceMin", " axes keepdims noop_with_empty_axes "},
    {"ReduceProd", " axes keepdims noop_with_empty_axes "},
    {"ReduceSum", " axes keepdims noop_with_empty_axes "},
    {"ReduceSumSquare", " axes keepdims noop_with_empty_axes "},
    {"Reshape", " allowzero "},
    {"Resize",
     " antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside "
     "extrapolation_value keep_aspect_ratio_policy mode nearest_mode "},
    {"ReverseSequence", " batch_axis time_axis "},
    {"RoiAlign",
     " coordinate_transformation_mode mode output_height output_width sampling_ratio "
     "spatial_scale "},
    {"RotaryEmbedding", " interleaved num_heads rotary_embedding_dim "},
    {"STFT", " onesided "},
    {"Scan",
     " body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes "
     "scan_output_directions "},
    {"Scatter", " axis "},
    {"ScatterElements", " axis reduction "},
    {"ScatterND", " reduction "},
    {"Selu", " alpha gamma "},
    {"SequenceEmpty", " dtype "},
    {"Shape", " end start "},
    {"Shrink", " bias lambd "},
    {"Slice", " axes ends starts "},
    {"Softmax", " axis "},
    {"SoftmaxCrossEntropyLoss", " ignore_index reduction "},
    {"SpaceToDepth", " blocksize mode "},
    {"Split", " axis num_outputs split "},
    {"SplitToSequence", " axis keepdims "},
    {"Squeeze", " axes "},
    {"SwiGLU", " alpha "},
    {"Swish", " alpha "},
    {"TensorScatter", " axis mode "},
    {"ThresholdedRelu", " alpha "},
    {"TopK", " axis k largest sorted "},
    {"Transpose", " perm "},
    {"Trilu", " upper "},
    {"Unique", " axis sorted "},
    {"Unpack", " axis bits group_size radix "},
    {"Unsqueeze", " axes "},
    {"Upsample", " mode scales "},
};

}  // namespace

void require_known_attributes(const Node& node) {
  if (!node.domain.empty() || node.opset <= kLatestOpset) return;
  const auto* known = std::ranges::find(kKnown, node.op_type, &KnownAttributes::op_type);
  const bool listed = known != std::end(kKnown);
  if (!listed && !find_op(node)) return;  // `require_supported` names all those together.
  for (const auto& [name, value] : node.attributes.entries()) {
    if (name.starts_with('_')) continue;  // A tool's own note.
    if (!listed || known->names.find(' ' + name + ' ') == std::string_view::npos) {
      fail(ErrorCode::Unsupported,
           "attribute '{}' is not supported: the node is of opset {}, and octet knows up to {}",
           name, node.opset, kLatestOpset);
    }
  }
}

}  // namespace octet
