#include <fmt/core.h>

#include <algorithm>

#include "providers/common/families.h"
#include "providers/int8/offers.h"

namespace octet {
namespace int8 {
namespace {

/// Tried in order. If all decline, the reason of the last one is reported.
constexpr Family kFamilies[] = {
    {"", offer_quantize_rows},
    {"", offer_table},
    {" Conv ConvInteger ", offer_conv},
    {" MatMul ", offer_attention},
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

Claim start_claim(const ClaimContext& context, const Cursor& cursor, std::string_view kernel) {
  return octet::start_claim(cursor.nodes,
                            fmt::format("{}_{}", kernel, kernels_for(context.isa()).isa_name));
}

}  // namespace int8

Offer offer_to_int8(ClaimContext& context, NodeId id) {
  if (context.graph()[id].input(0) == ValueId::None) return Declined{"it has no int8 kernel"};
  return offer_to_families(int8::kFamilies, context, id);
}

}  // namespace octet
