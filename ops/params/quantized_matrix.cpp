#include "ops/params/quantized_matrix.h"

#include <algorithm>
#include <bit>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"
#include "runtime/aligned.h"

namespace octet {
namespace {

void refuse_other_attributes(const Node& node, std::initializer_list<std::string_view> known) {
  for (const Attributes::Entry& entry : node.attributes.entries()) {
    if (std::ranges::count(known, entry.first) == 0)
      fail(ErrorCode::Unsupported, "attribute '{}' is not supported", entry.first);
  }
}

int64_t bits_attribute(const Node& node) {
  const int64_t bits = node.attributes.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8)
    fail(ErrorCode::Unsupported, "attribute 'bits' is {}, but must be 2, 4 or 8", bits);
  return bits;
}

int64_t block_attribute(const Node& node, std::optional<int64_t> fallback = std::nullopt) {
  const int64_t block = positive_attribute(node, "block_size", fallback);
  if (block < 16 || !std::has_single_bit(static_cast<uint64_t>(block)))
    invalid("attribute 'block_size' is {}, but must be a power of two from 16 up", block);
  return block;
}

Tensor optional_input(std::span<const Tensor> inputs, size_t i) {
  return i < inputs.size() ? inputs[i] : Tensor();
}

/// Files give these inputs flat as well as shaped, so only the number of elements is checked.
Tensor sized_input(std::span<const Tensor> inputs, size_t i, Types allowed, const Shape& shape) {
  Tensor tensor = optional_input(inputs, i);
  if (!tensor.defined()) invalid("input {} is missing", i);
  if (!contains(allowed, tensor.type()))
    invalid("input {} cannot be {}", i, to_string(tensor.type()));
  if (count_of(tensor) != shape.elements()) {
    invalid("input {} has the shape {}, but the weights need {}", i, to_string(tensor.shape()),
            to_string(shape));
  }
  return tensor;
}

/// Zero points that share bytes, with each line's padded to whole ones.
Codes packed_zero_points(std::span<const Tensor> inputs, const QuantizedMatrix& m) {
  const int64_t bytes = ceil_divide(ceil_divide(m.depth, m.block), 8 / m.bits);
  return {sized_input(inputs, 3, only(DataType::UInt8), {m.lines, bytes}), m.bits,
          bytes * (8 / m.bits)};
}

void read_nbits(const Node& node, std::span<const Tensor> inputs, QuantizedMatrix& m) {
  refuse_other_attributes(node,
                          {"K", "N", "bits", "block_size", "accuracy_level", "weight_prepacked"});
  if (node.attributes.integer("weight_prepacked", 0) != 0)
    fail(ErrorCode::Unsupported, "attribute 'weight_prepacked' must be 0");
  if (const int64_t level = node.attributes.integer("accuracy_level", 0); level < 0 || level > 4)
    invalid("attribute 'accuracy_level' is {}, but must be from 0 to 4", level);
  m.bits = bits_attribute(node);
  const int64_t blocks = ceil_divide(m.depth, m.block);
  m.codes = {sized_input(inputs, 1, only(DataType::UInt8), {m.lines, blocks, m.block * m.bits / 8}),
             m.bits, blocks * m.block};
  m.scales = sized_input(inputs, 2, kFloats, {m.lines, blocks});
  m.default_zero_point = 1 << (m.bits - 1);
  if (const Tensor zeros = optional_input(inputs, 3); zeros.type() == DataType::UInt8) {
    m.zero_points = packed_zero_points(inputs, m);
  } else if (zeros.defined()) {
    m.zero_points = {sized_input(inputs, 3, kFloats, {m.lines, blocks}), 8, blocks};
  }
  if (const Tensor groups = optional_input(inputs, 4); groups.defined()) {
    const int64_t length = count_of(groups) == m.codes.pitch ? m.codes.pitch : m.depth;
    m.groups = sized_input(inputs, 4, only(DataType::Int32), {length});
  }
  if (optional_input(inputs, 5).defined()) sized_input(inputs, 5, only(m.scales.type()), {m.lines});
}

void read_bnb4(const Node& node, std::span<const Tensor> inputs, QuantizedMatrix& m) {
  refuse_other_attributes(node, {"K", "N", "block_size", "quant_type", "training_mode", "transB"});
  if (node.attributes.integer("transB", 1) == 0)
    fail(ErrorCode::Unsupported, "attribute 'transB' must be 1");
  const int64_t kind = node.attributes.integer("quant_type");
  if (kind != 0 && kind != 1) invalid("attribute 'quant_type' is {}, but must be 0 or 1", kind);
  const int64_t count = m.lines * m.depth;
  m.codes = {sized_input(inputs, 1, only(DataType::UInt8), {ceil_divide(count, 2)}), 4, m.depth, 0,
             true};
  m.scales = sized_input(inputs, 2, kFloats, {ceil_divide(count, m.block)});
  m.levels = kBnb4Levels[kind];
}

}  // namespace

const float kBnb4Levels[2][16] = {
    {0, 1 / 192.F, 2 / 3.F, 1, 1 / 3.F, 0.5F, 1 / 6.F, 0.25F,  //
     -0.F, -1 / 192.F, -2 / 3.F, -1, -1 / 3.F, -0.5F, -1 / 6.F, -0.25F},
    {-1, -.6961928F, -.52507305F, -.3949175F, -.28444138F, -.18477343F, -.091050036F, 0,  //
     .0795803F, .1609302F, .2461123F, .33791524F, .44070983F, .562617F, .72295684F, 1}};

QuantizedMatrix QuantizedMatrix::of_product(const Node& node, std::span<const Tensor> inputs) {
  QuantizedMatrix m{.lines = positive_attribute(node, "N"),
                    .depth = positive_attribute(node, "K"),
                    .block = block_attribute(node)};
  (node.op_type == "MatMulBnb4" ? read_bnb4 : read_nbits)(node, inputs, m);
  return m;
}

Shape unpacked_shape(const Node& gather, const Tensor& data) {
  Shape shape = data.shape();
  if (data.type() == DataType::UInt8 && !shape.empty())
    shape[shape.size() - 1] = checked_multiply(shape.back(), 8 / bits_attribute(gather));
  return shape;
}

QuantizedMatrix QuantizedMatrix::of_gather(const Node& node, std::span<const Tensor> inputs) {
  refuse_other_attributes(node, {"gather_axis", "quantize_axis", "block_size", "bits"});
  const Tensor data = optional_input(inputs, 0);
  sized_input(inputs, 0, kNibbles | only(DataType::UInt8), data.shape());
  Shape shape = unpacked_shape(node, data);
  if (shape.elements() == 0) invalid("its data is empty");
  const size_t axis = checked_axis(node.attributes.integer("quantize_axis", 1), shape.size());
  const AxisSplit split(shape, axis);
  QuantizedMatrix m{split.lines(), split.length, split.inner, bits_attribute(node),
                    block_attribute(node, 128)};
  const bool bytes = data.type() == DataType::UInt8;
  if (!bytes && m.bits != 4) invalid("attribute 'bits' is {}, but the data has 4", m.bits);
  if (bytes && m.bits < 8 && axis + 1 != shape.size())
    invalid("packed data must be quantized along its last axis");

  const int shift = data.type() == DataType::Int4 ? 8 : 0;
  m.codes = {data, bytes ? m.bits : 8, m.depth, shift};
  shape[axis] = ceil_divide(m.depth, m.block);
  m.scales = sized_input(inputs, 2, kFloats, shape);
  m.default_zero_point = bytes ? 1 << (m.bits - 1) : shift;
  if (optional_input(inputs, 3).defined()) {
    m.zero_points =
        bytes ? packed_zero_points(inputs, m)
              : Codes{sized_input(inputs, 3, only(data.type()), shape), 8, shape[axis], shift};
  }
  return m;
}

bool QuantizedMatrix::has_float_zero_points() const {
  return contains(kFloats, zero_points.tensor.type());
}

int64_t QuantizedMatrix::block_of(int64_t k) const {
  if (!groups.defined()) return k / block;
  const int64_t group = groups.values<int32_t>()[k];
  if (group < 0 || group >= divide_up(depth, block))
    invalid("g_idx names block {}, but there are {}", group, divide_up(depth, block));
  return group;
}

float QuantizedMatrix::scale(int64_t line, int64_t its_block) const {
  const int64_t index =
      levels ? its_block : line_start(line, divide_up(depth, block)) + its_block * inner;
  return static_cast<float>(Reals(scales)[scales.size() == 1 ? 0 : index]);
}

float QuantizedMatrix::zero_point(int64_t line, int64_t its_block) const {
  if (!zero_points.tensor.defined()) return static_cast<float>(default_zero_point);
  const int64_t index = zero_points.tensor.size() == 1 && zero_points.width == 8
                            ? 0
                            : line_start(line, zero_points.pitch) + its_block * inner;
  return has_float_zero_points() ? static_cast<float>(Reals(zero_points.tensor)[index])
                                 : static_cast<float>(zero_points[index]);
}

float QuantizedMatrix::weight(int64_t line, int64_t k) const {
  const uint32_t code = codes[line_start(line, codes.pitch) + k * inner];
  if (levels) return levels[code] * scale(line, flat_block(line, k));
  const int64_t its_block = block_of(k);
  return (static_cast<float>(code) - zero_point(line, its_block)) * scale(line, its_block);
}

}  // namespace octet
