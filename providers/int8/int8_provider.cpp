#include <fmt/core.h>

#include <algorithm>

#include "providers/int8/offers.h"

namespace octet {
namespace int8 {
namespace {

struct Family {
  /// Operator types, each between spaces; empty for any.
  std::string_view types;
  Offer (*offer)(ClaimContext&, NodeId);
};

/// Tried in order. If all decline, the reason of the last one is reported.
constexpr Family kFamilies[] = {
    {"", offer_table},
    {" Conv ConvInteger ", offer_conv},
    {" Gemm MatMul MatMulInteger ", offer_matmul},
    {" LSTM GRU ", offer_recurrent},
    {" QuantizeLinear ", offer_quantize},
    {" DequantizeLinear ", offer_dequantize},
    {" DynamicQuantizeLinear ", offer_dynamic_quantize},
    {" Add Sub Mul Div BatchNormalization ", offer_affine},
    {" Add Sub Mul ", offer_binary},
    {" MaxPool AveragePool GlobalMaxPool GlobalAveragePool ReduceMean ", offer_pool},
    {" Softmax ", offer_softmax},
    {" Concat ", offer_concat},
    {" Split Slice ", offer_channel_split},
    {" Reshape ", offer_shuffle},
    {" DepthToSpace ", offer_depth_to_space},
    {" Resize Upsample ", offer_resize},
    {" Concat Split Slice Reshape Flatten Squeeze Unsqueeze Transpose Pad Gather Expand Tile "
     "DepthToSpace SpaceToDepth ",
     offer_movement},
};

}  // namespace

Matrix::Matrix(const Shape& shape, Layout its_layout) : layout(its_layout) {
  if (shape.empty()) return;
  columns = layout == Layout::ChannelsLast ? shape[1] : shape.back();
  rows = shape.elements() / columns;
}

int64_t Matrix::grain() const { return std::max<int64_t>(kGrainBytes / columns, 1); }

Claim start_claim(const Cursor& cursor, std::string_view kernel) {
  Claim claim;
  claim.nodes = cursor.nodes;
  claim.kernel_name = fmt::format("{}_{}", kernel, kernels_for(cursor.context.isa()).isa_name);
  return claim;
}

}  // namespace int8

Offer offer_to_int8(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  Offer offer = Declined{"it has no int8 kernel"};
  if (!node.domain.empty() || node.input(0) == ValueId::None) return offer;
  const std::string type = fmt::format(" {} ", node.op_type);
  for (const int8::Family& family : int8::kFamilies) {
    if (!family.types.empty() && family.types.find(type) == std::string_view::npos) continue;
    offer = family.offer(context, id);
    if (std::holds_alternative<Claim>(offer)) break;
  }
  return offer;
}

}  // namespace octet
