#include "ops/params/panels.h"

#include <cstring>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/params/block_layout.h"

namespace octet {
namespace {

void infer_unpack_panels(const InferContext& c) {
  const PanelLayout layout = PanelLayout::of(c.node);
  const TensorInfo& panels = shaped_input(c, 0, only(DataType::Float32) | kBytes, {layout.size()});
  c.set_output(0, panels.type, layout.shape());
}

void run_unpack_panels(const OpCall& call) {
  const PanelLayout layout = PanelLayout::of(call.node);
  const size_t bytes = element_size(call.inputs[0].type());
  for (int64_t row = 0; row < layout.depth; ++row) {
    for (int64_t column = 0; column < layout.columns; ++column) {
      std::byte* to =
          address_of(call.outputs[0], layout.transposed ? column * layout.depth + row
                                                        : row * layout.columns + column);
      std::memcpy(to, address_of(call.inputs[0], layout.offset(row, column)), bytes);
      if (bytes == 1) *to ^= static_cast<std::byte>(layout.flip);
    }
  }
}

void infer_unpack_blocks(const InferContext& c) {
  const BlockLayout layout = BlockLayout::of(c.node);
  shaped_input(c, 0, only(DataType::UInt8), {layout.bytes()});
  c.set_output(0, DataType::Float32,
               layout.transposed ? Shape{layout.columns, layout.depth}
                                 : Shape{layout.depth, layout.columns});
}

void run_unpack_blocks(const OpCall& call) {
  const BlockLayout layout = BlockLayout::of(call.node);
  const BlockPanels panels = layout.view(call.inputs[0].data());
  float* out = call.outputs[0].values<float>().data();
  for (int64_t column = 0; column < layout.columns; ++column) {
    unpack_column(panels, column, out + column * (layout.transposed ? layout.depth : 1),
                  layout.transposed ? 1 : layout.columns);
  }
}

constexpr OpDef kOps[] = {
    {"UnpackBlocks", 1, infer_unpack_blocks, run_unpack_blocks, 1, Trait::None, kOctetDomain},
    {"UnpackPanels", 1, infer_unpack_panels, run_unpack_panels, 1, Trait::KeepsType, kOctetDomain},
};

}  // namespace

std::span<const OpDef> panels_ops() { return kOps; }

}  // namespace octet
