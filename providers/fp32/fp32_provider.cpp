#include "providers/common/families.h"
#include "providers/float_mover.h"
#include "providers/fp32/block_product.h"
#include "providers/fp32/offers.h"

namespace octet {
namespace fp32 {
namespace {

constexpr Family kComparisons = {" Equal Less LessOrEqual Greater GreaterOrEqual ",
                                 offer_comparison};

/// Tried in order, so a pattern of several nodes comes before its first node alone.
constexpr Family kFamilies[] = {
    {" LayerNormalization RMSNormalization ReduceMean Pow Mul Add ", offer_layer_norm},
    {"", offer_activation},
    {"", offer_packed_attention},
    {"", offer_grouped_attention},
    {" Conv ", offer_conv},
    {" ConvTranspose ", offer_conv_transpose},
    {" GRU LSTM RNN ", offer_recurrent},
    {" Einsum ", offer_einsum},
    {" Resize Upsample ", offer_resize},
    {" GridSample ", offer_grid_sample},
    {" RoiAlign ", offer_roi_align},
    {" Attention ", offer_attention},
    {" MatMul ", offer_spelled_attention},
    {" RotaryEmbedding ", offer_rotary},
    {" Mul ", offer_spelled_rotary},
    {" Concat ", offer_cache_append},
    {" MatMul ", offer_matrix_vector},
    {" Gemm MatMul ", offer_matmul},
    {" Gather ", offer_block_gather},
    {" Add Sub Mul Div Max Min Sum Mean PRelu ", offer_arithmetic},
    kComparisons,
    {" Where ", offer_where},
    {" BatchNormalization ", offer_batch_norm},
    {" MaxPool AveragePool ", offer_pool},
    {" GlobalAveragePool GlobalMaxPool ReduceMean ReduceSum ReduceMax ReduceMin ReduceL1 ReduceL2 "
     "ReduceSumSquare ",
     offer_reduction},
    {" InstanceNormalization GroupNormalization ", offer_group_norm},
    {" LRN ", offer_local_response},
    {" Softmax LogSoftmax ", offer_softmax},
    {" Reshape ", offer_shuffle},
    {" Concat Split Slice Pad Transpose DepthToSpace SpaceToDepth ", offer_movement},
};

bool computes_in_float(const ClaimContext& context, const Node& node) {
  const auto is_float = [&](ValueId value) {
    return value == ValueId::None || context.type(value) == DataType::Float32;
  };
  const ValueId data = node.input(node.is("Where") ? 1 : 0);
  return data != ValueId::None && is_float(data) &&
         (kComparisons.takes(node) || node.is("IsNaN") ||
          std::all_of(node.outputs.begin(), node.outputs.end(), is_float));
}

}  // namespace

const Routines& routines_for([[maybe_unused]] const Target& context) {
#ifdef __x86_64__
  const Isa isa = context.isa();
  if (isa == Isa::Avx512 || isa == Isa::Avx512Vnni || isa == Isa::Amx) return kAvx512Routines;
  if (isa == Isa::Avx2 || isa == Isa::AvxVnni) return kAvx2Routines;
  if (context.model_is_quantized()) return kFusedPortableRoutines;
#endif
  return kPortableRoutines;
}

int64_t product(const Shape& shape, size_t first, size_t last) {
  int64_t result = 1;
  for (size_t axis = first; axis < std::min(last, shape.size()); ++axis) result *= shape[axis];
  return result;
}

}  // namespace fp32

const Mover& float_mover(const Target& target) { return fp32::routines_for(target).mover; }

Offer offer_to_fp32(ClaimContext& context, NodeId id) {
  if (!fp32::computes_in_float(context, context.graph()[id])) {
    return Declined{"it does not compute in float32"};
  }
  Offer offer = offer_to_families(fp32::kFamilies, context, id);
  if (auto* claim = std::get_if<Claim>(&offer)) {
    claim->kernel_name += std::string("_") + fp32::routines_for(context).isa;
  }
  return offer;
}

}  // namespace octet
