#include "ops/params/block_layout.h"

#include <algorithm>
#include <cstring>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/params/quantized_matrix.h"
#include "runtime/aligned.h"

namespace octet {
namespace {

template <typename T>
T read_at(const uint8_t* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

/// Code `index` of a column whose first word is at `words`.
uint32_t code_at(const uint8_t* words, int64_t bits, int64_t index) {
  const int64_t bit = index * bits;
  return read_at<uint32_t>(words + bit / 32 * kLineBytes) >> bit % 32 & ((1U << bits) - 1);
}

float zero_point_of(const BlockPanels& matrix, const uint8_t* column, int64_t block) {
  const uint8_t* zeros = column + matrix.blocks * matrix.block_bytes;
  if (matrix.coding == Coding::FloatZeros) return read_at<float>(zeros + block * kLineBytes);
  return static_cast<float>(matrix.coding == Coding::PackedZeros
                                ? code_at(zeros, matrix.bits, block)
                                : 1U << (matrix.bits - 1));
}

}  // namespace

BlockLayout BlockLayout::of(const Node& node) {
  const int64_t coding = node.attributes.integer("coding", 0);
  if (coding < 0 || coding > static_cast<int64_t>(Coding::Nf4))
    invalid("attribute 'coding' cannot be {}", coding);
  const BlockLayout layout{positive_attribute(node, "depth"),
                           positive_attribute(node, "columns"),
                           node.attributes.integer("bits"),
                           positive_attribute(node, "block"),
                           static_cast<Coding>(coding),
                           node.attributes.integer("transposed", 0) != 0,
                           node.attributes.integer("rounds_input", 0) != 0};
  if (layout.bits != 4 && (layout.coding >= Coding::Fp4 || (layout.bits != 2 && layout.bits != 8)))
    invalid("attribute 'bits' cannot be {}", layout.bits);
  if (layout.block % kBlockUnit != 0)
    invalid("its block, {}, is not a multiple of {}", layout.block, kBlockUnit);
  return layout;
}

Node BlockLayout::node(ValueId panels, ValueId matrix) const {
  const Attributes attributes = {{"depth", depth},
                                 {"columns", columns},
                                 {"bits", bits},
                                 {"block", block},
                                 {"coding", static_cast<int64_t>(coding)},
                                 {"transposed", int64_t{transposed}},
                                 {"rounds_input", int64_t{rounds_input}}};
  return {"UnpackBlocks", {panels}, {matrix}, attributes, 1, std::string(kOctetDomain)};
}

int64_t BlockLayout::bytes() const {
  return Shape{divide_up(columns, kStripColumns), kStripPanels, view(nullptr).panel_bytes}
      .elements();
}

BlockPanels BlockLayout::view(const void* panels) const {
  const int64_t blocks = divide_up(depth, block);
  const int64_t block_bytes = (1 + block * bits / 32) * kLineBytes;
  const int64_t zero_lines = coding == Coding::FloatZeros    ? blocks
                             : coding == Coding::PackedZeros ? divide_up(blocks * bits, 32)
                                                             : 0;
  return {static_cast<const uint8_t*>(panels),
          depth,
          bits,
          block,
          blocks,
          block_bytes,
          blocks * block_bytes + zero_lines * kLineBytes,
          coding,
          coding >= Coding::Fp4 ? kBnb4Levels[coding == Coding::Nf4 ? 1 : 0] : nullptr};
}

void unpack_column(const BlockPanels& matrix, int64_t column, float* out, int64_t step) {
  const uint8_t* first =
      matrix.data + column / kPanelColumns * matrix.panel_bytes + column % kPanelColumns * 4;
  for (int64_t block = 0; block < matrix.blocks; ++block) {
    const uint8_t* lines = first + block * matrix.block_bytes;
    const auto scale = read_at<float>(lines);
    const float zero_point = zero_point_of(matrix, first, block);
    const int64_t start = block * matrix.block;
    for (int64_t i = 0; i < std::min(matrix.block, matrix.depth - start); ++i) {
      const uint32_t code = code_at(lines + kLineBytes, matrix.bits, i);
      out[(start + i) * step] =
          (matrix.levels ? matrix.levels[code] : static_cast<float>(code) - zero_point) * scale;
    }
  }
}

}  // namespace octet
