#include "providers/fp32/offers.h"

#include <fmt/core.h>

namespace octet {
namespace fp32 {
namespace {

struct Family {
  /// Operator types, each between spaces; empty for any.
  std::string_view types;
  Offer (*offer)(ClaimContext&, NodeId);
};

constexpr std::string_view kComparisons = " Equal Less LessOrEqual Greater GreaterOrEqual ";

/// Tried in order, so a pattern of several nodes comes before its first node alone.
constexpr Family kFamilies[] = {
    {"", offer_activation},
    {" Conv ", offer_conv},
    {" ConvTranspose ", offer_conv_transpose},
    {" GRU LSTM RNN ", offer_recurrent},
    {" Einsum ", offer_einsum},
    {" Resize Upsample ", offer_resize},
    {" Attention ", offer_attention},
    {" MatMul ", offer_spelled_attention},
    {" MatMul ", offer_matrix_vector},
    {" Gemm MatMul ", offer_matmul},
    {" Add Sub Mul Div Max Min Sum Mean PRelu ", offer_arithmetic},
    {kComparisons, offer_comparison},
    {" Where ", offer_where},
    {" BatchNormalization ", offer_batch_norm},
    {" MaxPool AveragePool ", offer_pool},
    {" ReduceMean ", offer_spelled_layer_norm},
    {" GlobalAveragePool GlobalMaxPool ReduceMean ReduceSum ReduceMax ReduceMin ReduceL1 ReduceL2 "
     "ReduceSumSquare ",
     offer_reduction},
    {" LayerNormalization RMSNormalization ", offer_layer_norm},
    {" InstanceNormalization GroupNormalization ", offer_group_norm},
    {" LRN ", offer_local_response},
    {" Softmax LogSoftmax ", offer_softmax},
    {" Concat ", offer_concat},
    {" Split ", offer_split},
    {" Slice ", offer_slice},
    {" Pad ", offer_pad},
    {" Transpose ", offer_transpose},
    {" Reshape ", offer_shuffle},
    {" DepthToSpace SpaceToDepth ", offer_depth_to_space},
};

bool computes_in_float(const ClaimContext& context, const Node& node,
                       std::string_view spaced_type) {
  const auto is_float = [&](ValueId value) {
    return value == ValueId::None || context.type(value) == DataType::Float32;
  };
  const ValueId data = node.input(node.is("Where") ? 1 : 0);
  return data != ValueId::None && is_float(data) &&
         (kComparisons.find(spaced_type) != std::string_view::npos || node.is("IsNaN") ||
          std::all_of(node.outputs.begin(), node.outputs.end(), is_float));
}

}  // namespace

const Routines& routines_for([[maybe_unused]] const ClaimContext& context) {
#ifdef __x86_64__
  const Isa isa = context.isa();
  if (isa == Isa::Avx512 || isa == Isa::Avx512Vnni) return kAvx512Routines;
  if (isa == Isa::Avx2 || isa == Isa::AvxVnni) return kAvx2Routines;
  if (context.model_is_quantized()) return kFusedPortableRoutines;
#endif
  return kPortableRoutines;
}

Claim start_claim(const ClaimContext& context, NodeId id, std::string_view kernel) {
  Claim claim;
  claim.nodes = {id};
  claim.kernel_name = fmt::format("{}_{}", kernel, routines_for(context).isa);
  return claim;
}

int64_t product(const Shape& shape, size_t first, size_t last) {
  int64_t result = 1;
  for (size_t axis = first; axis < std::min(last, shape.size()); ++axis) result *= shape[axis];
  return result;
}

const Node* sole_source(const ClaimContext& context, ValueId value, std::string_view type) {
  const NodeId id = context.uses().producer(value);
  if (id == NodeId::None || context.uses().sole_consumer(value) == NodeId::None) return nullptr;
  return context.graph()[id].is(type) ? &context.graph()[id] : nullptr;
}

const Node* look_through(const ClaimContext& context, ValueId value, std::string_view type) {
  const Node* node = sole_source(context, value, type);
  const auto can_read = [&](ValueId input) {
    return input != ValueId::None && context.graph()[input].shape && !context.fused_away(input) &&
           context.shape(input).elements() > 0;
  };
  return node && std::all_of(node->inputs.begin(), node->inputs.end(), can_read) ? node : nullptr;
}

}  // namespace fp32

Offer offer_to_fp32(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  Offer offer = Declined{"it has no fp32 kernel"};
  if (!node.domain.empty()) return offer;
  const std::string type = fmt::format(" {} ", node.op_type);
  if (!fp32::computes_in_float(context, node, type))
    return Declined{"it does not compute in float32"};
  for (const fp32::Family& family : fp32::kFamilies) {
    if (!family.types.empty() && family.types.find(type) == std::string_view::npos) continue;
    offer = family.offer(context, id);
    if (std::holds_alternative<Claim>(offer)) break;
  }
  return offer;
}

}  // namespace octet
