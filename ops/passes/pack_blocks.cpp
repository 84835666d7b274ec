#include "ops/passes/pack_blocks.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "ops/common/checks.h"
#include "ops/passes/qdq.h"
#include "runtime/aligned.h"
#include "runtime/platform/huge_pages.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

/// A smaller matrix behind a DequantizeLinear costs little as floats.
constexpr int64_t kLeastWeights = 16 << 10;

/// The places along the depth, block by block. Nothing unless each block but the last is full.
std::optional<std::vector<int32_t>> order_by_block(const QuantizedMatrix& m) {
  std::vector<int32_t> order(m.depth);
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](int32_t k) { return m.block_of(k); });
  for (int64_t k = 0; k < m.depth; ++k) {
    if (m.block_of(order[k]) != k / m.block) return std::nullopt;
  }
  return order;
}

Coding coding_of(const QuantizedMatrix& m) {
  if (m.levels) return m.levels == kBnb4Levels[0] ? Coding::Fp4 : Coding::Nf4;
  if (m.has_float_zero_points()) return Coding::FloatZeros;
  const auto middle = static_cast<float>(1 << (m.bits - 1));
  const int64_t lines = m.zero_points.tensor.defined() ? m.lines : 1;
  for (int64_t line = 0; line < lines; ++line) {
    for (int64_t block = 0; block < divide_up(m.depth, m.block); ++block) {
      if (m.zero_point(line, block) != middle) return Coding::PackedZeros;
    }
  }
  return Coding::Centered;
}

/// The longest run of a line that always has one scale.
int64_t block_length(const QuantizedMatrix& m) {
  if (m.levels) return std::gcd(m.block, m.depth);
  return m.block >= m.depth ? round_up(m.depth, kBlockUnit) : m.block;
}

/// Writes one column into panels that start as zeros.
class ColumnWriter {
 public:
  ColumnWriter(const QuantizedMatrix& source, const BlockPanels& panels, const int32_t* order)
      : source_(source), panels_(panels), order_(order) {}

  void write(int64_t line, uint8_t* column) const {
    const int64_t start = source_.line_start(line, source_.codes.pitch);
    uint8_t* zeros = column + panels_.blocks * panels_.block_bytes;
    for (int64_t block = 0; block < panels_.blocks; ++block) {
      const int64_t first = block * panels_.block;
      uint8_t* lines = column + block * panels_.block_bytes;
      put(lines, source_.scale(line, source_.levels ? source_.flat_block(line, first) : block));
      write_codes(start, first, lines + kLineBytes);
      if (panels_.coding == Coding::FloatZeros) {
        put(zeros + block * kLineBytes, source_.zero_point(line, block));
      } else if (panels_.coding == Coding::PackedZeros) {
        const int64_t bit = block * panels_.bits;
        zeros[bit / 32 * kLineBytes + bit % 32 / 8] |=
            static_cast<int>(source_.zero_point(line, block)) << bit % 8;
      }
    }
  }

 private:
  template <typename T>
  static void put(uint8_t* to, T value) {
    std::memcpy(to, &value, sizeof value);
  }

  void write_codes(int64_t start, int64_t first, uint8_t* words) const {
    const Codes& codes = source_.codes;
    const int64_t bits = panels_.bits;
    const int64_t per_word = 32 / bits;
    const int64_t end = std::min(first + panels_.block, panels_.depth);
    const bool verbatim = !order_ && source_.inner == 1 && codes.width == bits &&
                          codes.shift == 0 && !codes.high_first;
    const auto* bytes = static_cast<const uint8_t*>(codes.tensor.data());
    for (int64_t k = first; k < end; k += per_word, words += kLineBytes) {
      uint32_t word = 0;
      if (verbatim && k + per_word <= end) {
        std::memcpy(&word, bytes + (start + k) * bits / 8, sizeof word);
      } else {
        for (int64_t i = std::min(k + per_word, end) - 1; i >= k; --i)
          word = word << bits | codes[start + (order_ ? order_[i] : i) * source_.inner];
      }
      put(words, word);
    }
  }

  const QuantizedMatrix& source_;
  const BlockPanels& panels_;
  const int32_t* order_;
};

Tensor write_panels(const QuantizedMatrix& source, const BlockLayout& layout, const Tensor& order) {
  const std::shared_ptr<std::byte> bytes = allocate_streamed_weights(layout.bytes());
  const BlockPanels panels = layout.view(bytes.get());
  const ColumnWriter writer(source, panels, static_cast<const int32_t*>(order.data()));
  for (int64_t line = 0; line < source.lines; ++line) {
    writer.write(line, reinterpret_cast<uint8_t*>(bytes.get()) +
                           line / kPanelColumns * panels.panel_bytes + line % kPanelColumns * 4);
  }
  return Tensor::view(DataType::UInt8, {layout.bytes()}, bytes.get(), bytes);
}

/// The node's inputs, of which all but the `variable` one must be constants.
std::optional<std::vector<Tensor>> constant_inputs(const Editor& editor, const Node& node,
                                                   std::optional<size_t> variable = {}) {
  std::vector<Tensor> inputs;
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    inputs.push_back(editor.constant(node.input(i)));
    if (i != variable && node.input(i) != ValueId::None && !inputs[i].defined())
      return std::nullopt;
  }
  const bool complete = node.input(0) != ValueId::None && node.input(1) != ValueId::None;
  return complete && node.outputs.size() == 1 ? std::optional(inputs) : std::nullopt;
}

/// A DequantizeLinear of a constant matrix to float32, as lines along `axis`. Nothing if its scales
/// do not vary as panels need; the node's own checks report those that fit nothing.
std::optional<QuantizedMatrix> dequantized_matrix(const Editor& editor, const Node& node,
                                                  int64_t axis) {
  std::optional<std::vector<Tensor>> inputs = constant_inputs(editor, node);
  if (!inputs || node.attributes.has("output_dtype")) return std::nullopt;
  inputs->resize(3);
  const Tensor& data = (*inputs)[0];
  const Tensor& scales = (*inputs)[1];
  const Tensor& zeros = (*inputs)[2];
  const Shape& shape = data.shape();
  if (shape.size() != 2 || shape.elements() < kLeastWeights || shape[1 - axis] < kPanelColumns ||
      !contains(kNibbles | kBytes, data.type()) || scales.type() != DataType::Float32 ||
      (zeros.defined() && (zeros.type() != data.type() || zeros.shape() != scales.shape()))) {
    return std::nullopt;
  }
  QuantizedMatrix m{shape[1 - axis], shape[axis], axis == 0 ? shape[1] : 1,
                    is_8_bit(data.type()) ? 8 : 4, shape[axis]};
  const int64_t block = node.attributes.integer("block_size", 0);
  if (block < 0) return std::nullopt;
  if (scales.size() != 1) {
    Shape expected = {m.lines};
    if (block > 0) {
      m.block = std::min(block, m.depth);
      expected = shape;
      expected[axis] = divide_up(m.depth, m.block);
    }
    const int64_t wanted = block > 0 ? axis : 1 - axis;
    const int64_t given = node.attributes.integer("axis", 1);
    if (scales.shape() != expected || (given != wanted && given != wanted - 2)) return std::nullopt;
  }
  const bool is_signed = data.type() == DataType::Int8 || data.type() == DataType::Int4;
  m.default_zero_point = is_signed ? 1 << (m.bits - 1) : 0;
  m.codes = {data, 8, m.depth, m.default_zero_point};
  m.scales = scales;
  m.zero_points = {zeros, 8, divide_up(m.depth, m.block), m.default_zero_point};
  return m;
}

bool swaps_two_axes(const Node& transpose) {
  const auto perm = transpose.attributes.integers("perm");
  return perm.empty() || (perm.size() == 2 && perm[0] == 1 && perm[1] == 0);
}

}  // namespace

size_t BlockPacker::pack(Editor& editor, Node& node) {
  if (is_any(node, {"MatMul", "Gemm", "Gather"})) {
    pack_dequantized(editor, node);
  } else if (node.domain == kMicrosoftDomain) {
    if (node.op_type == "MatMulNBits" || node.op_type == "MatMulBnb4") pack_product(editor, node);
    if (node.op_type == "GatherBlockQuantized") pack_gather(editor, node);
  }
  return std::exchange(stored_bytes_, 0);
}

const BlockPacker::Packed* BlockPacker::packed(const QuantizedMatrix& m) {
  const auto address = [](const void* data) { return reinterpret_cast<uintptr_t>(data); };
  const Key key{{address(m.codes.tensor.data()), address(m.scales.data()),
                 address(m.zero_points.tensor.data()), address(m.groups.data()), address(m.levels)},
                {m.lines, m.depth, m.inner, m.bits, m.block, m.codes.pitch, m.codes.width,
                 m.codes.shift, m.zero_points.pitch, m.default_zero_point}};
  const auto [entry, is_new] = packed_.try_emplace(key);
  if (!is_new) return entry->second ? &*entry->second : nullptr;

  const int64_t block = block_length(m);
  if (block % kBlockUnit != 0 || m.scales.type() != DataType::Float32) return nullptr;
  Tensor order;
  if (m.groups.defined()) {
    const auto places = order_by_block(m);
    if (!places) return nullptr;
    if (!std::ranges::is_sorted(*places)) order = make_tensor({m.depth}, *places);
  }
  const BlockLayout layout{m.depth, m.lines, m.bits, block, coding_of(m)};
  stored_bytes_ += m.codes.tensor.size_bytes() + m.scales.size_bytes();
  return &entry->second.emplace(Packed{layout, write_panels(m, layout, order), order});
}

ValueId BlockPacker::add_matrix(Editor& editor, ValueId after, const Packed& packed,
                                bool transposed, bool rounds_input) {
  BlockLayout layout = packed.layout;
  layout.transposed = transposed;
  layout.rounds_input = rounds_input;
  const ValueId matrix = editor.add_value(after, "unpacked");
  editor.add(layout.node(editor.add_constant(after, "blocks", packed.panels), matrix));
  return matrix;
}

void BlockPacker::pack_product(Editor& editor, const Node& node) {
  const auto inputs = constant_inputs(editor, node, 0);
  const Packed* weights = inputs ? packed(QuantizedMatrix::of_product(node, *inputs)) : nullptr;
  if (!weights) return;
  const auto add = [&](const std::string& type, std::vector<ValueId> operands, ValueId output,
                       Attributes attributes = {}) {
    Node& added = editor.add_into(type, std::move(operands), {output}, std::move(attributes));
    added.name = node.name;
    added.origin = node.op_type;
    return output;
  };
  const ValueId result = node.output();
  ValueId x = node.input(0);
  if (weights->order.defined()) {
    x = add("Gather", {x, editor.add_constant(node.input(4), "order", weights->order)},
            editor.add_value(x, "ordered"), {{"axis", int64_t{-1}}});
  }
  // ONNX Runtime does not round either where blocks are scattered.
  const bool rounds = node.attributes.integer("accuracy_level", 0) == 4 && x == node.input(0);
  const ValueId matrix = add_matrix(editor, node.input(1), *weights, false, rounds);
  if (node.input(5) == ValueId::None) {
    add("MatMul", {x, matrix}, result);
    return;
  }
  const ValueId bias =
      editor.add_constant(node.input(5), "row", (*inputs)[5].reshaped({weights->layout.columns}));
  add("Add", {add("MatMul", {x, matrix}, editor.add_value(result, "product")), bias}, result);
}

void BlockPacker::pack_gather(Editor& editor, const Node& node) {
  const auto inputs = constant_inputs(editor, node, 1);
  if (!inputs) return;
  const QuantizedMatrix stored = QuantizedMatrix::of_gather(node, *inputs);
  const bool takes_lines = (*inputs)[0].shape().size() == 2 &&
                           checked_axis(node.attributes.integer("gather_axis", 0), 2) == 0 &&
                           checked_axis(node.attributes.integer("quantize_axis", 1), 2) == 1;
  const Packed* table = takes_lines ? packed(stored) : nullptr;
  if (!table) return;
  const ValueId matrix = add_matrix(editor, node.input(0), *table, true);
  Node& gather = editor.add_into("Gather", {matrix, node.input(1)}, {node.output()});
  gather.name = node.name;
  gather.origin = node.op_type;
}

void BlockPacker::pack_dequantized(Editor& editor, Node& node) {
  const bool gathers = node.is("Gather");
  if (gathers ? node.attributes.integer("axis", 0) != 0 : !reads_blocks_as_given(node)) return;
  const size_t input = gathers ? 0 : 1;
  const bool transposed = gathers || (node.is("Gemm") && node.attributes.integer("transB", 0) != 0);
  const Node* transpose = editor.producer(node.input(input), "Transpose");
  if (transpose && !swaps_two_axes(*transpose)) return;
  const Node* source =
      dequantized_constant(editor, transpose ? transpose->input(0) : node.input(input));
  const auto stored =
      source ? dequantized_matrix(editor, *source, transposed != (transpose != nullptr) ? 1 : 0)
             : std::nullopt;
  if (!stored) return;
  // The int8 provider takes plain bytes that are looked up, or that meet quantized activations.
  if (stored->bits == 8 && !source->attributes.has("block_size") &&
      (gathers || editor.producer(node.input(0), "DequantizeLinear"))) {
    return;
  }
  if (const Packed* weights = packed(*stored))
    editor.set_input(node, input, add_matrix(editor, source->input(0), *weights, transposed));
}

}  // namespace octet
