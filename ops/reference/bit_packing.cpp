// Pack and Unpack: small codes as a stream of bits in 8-bit or 32-bit words.

#include <bit>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

constexpr Types kWords = only(DataType::UInt8) | only(DataType::UInt32);

/// `group` codes are the digits of one number of `width` bits, the least significant first.
struct Packing {
  Packing(const Node& node, DataType word) : word_bits(word == DataType::UInt8 ? 8 : 32) {
    if (!contains(kWords, word)) invalid("cannot pack into {}", to_string(word));
    const Attributes& attributes = node.attributes;
    if (attributes.has("bits")) {
      const int64_t bits = attributes.integer("bits");
      if (bits < 1 || bits > 8 || attributes.has("radix") || attributes.has("group_size")) {
        invalid("attribute 'bits' must be from 1 to 8, without 'radix' or 'group_size'");
      }
      radix = int64_t{1} << bits;
    } else {
      radix = attributes.integer("radix");
      group = attributes.integer("group_size");
      if (radix < 2 || radix > 256 || group < 1) {
        invalid("cannot pack groups of {} codes of radix {}", group, radix);
      }
    }
    int64_t numbers = 1;
    for (int64_t i = 0; i < group; ++i) numbers = checked_multiply(numbers, radix);
    width = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(numbers - 1)));
  }

  int64_t words_for(int64_t codes) const {
    return ceil_divide(checked_multiply(ceil_divide(codes, group), width), word_bits);
  }

  int64_t word_bits;
  int64_t radix = 0;
  int64_t group = 1;
  int64_t width = 0;
};

AxisSplit lines_of(const Node& node, const Tensor& tensor) {
  return {tensor.shape(), axis_attribute(node, tensor.shape().size(), -1)};
}

void infer_pack(const InferContext& c) {
  Shape shape = typed_input(c, 0, only(DataType::UInt8)).shape;
  const DataType word = type_attribute(c.node, "output_type", DataType::UInt8);
  int64_t& length = shape[axis_attribute(c.node, shape.size(), -1)];
  length = Packing(c.node, word).words_for(length);
  c.set_output(0, word, shape);
}

void run_pack(const OpCall& call) {
  Tensor& words = call.outputs[0];
  const Packing packing(call.node, words.type());
  const AxisSplit from = lines_of(call.node, call.inputs[0]);
  const AxisSplit to = lines_of(call.node, words);
  const Reader<uint64_t> codes(call.inputs[0]);
  fill_elements(words, 0);
  for (int64_t line = 0; line < from.lines(); ++line) {
    for (int64_t first = 0, bit = 0; first < from.length; first += packing.group) {
      uint64_t number = 0;
      for (int64_t i = std::min(first + packing.group, from.length); i-- > first;) {
        number = number * packing.radix + codes[from.line_start(line) + i * from.inner];
      }
      for (int64_t i = 0; i < packing.width; ++i, ++bit) {
        const int64_t at = to.line_start(line) + bit / packing.word_bits * to.inner;
        store(words, at,
              Reader<uint64_t>(words)[at] | (number >> i & 1) << bit % packing.word_bits);
      }
    }
  }
}

void infer_unpack(const InferContext& c) {
  Shape shape = typed_input(c, 0, kWords).shape;
  const Packing packing(c.node, c.input(0).type);
  int64_t& length = shape[axis_attribute(c.node, shape.size(), -1)];
  if (!scalar_input(c, 1, kIndices).data) return;
  const int64_t count = Integers(*c.inputs[1].data)[0];
  if (count < 0 || packing.words_for(count) != length) {
    invalid("{} codes do not fill {} words", count, length);
  }
  length = count;
  c.set_output(0, DataType::UInt8, shape);
}

void run_unpack(const OpCall& call) {
  const Packing packing(call.node, call.inputs[0].type());
  const AxisSplit from = lines_of(call.node, call.inputs[0]);
  const AxisSplit to = lines_of(call.node, call.outputs[0]);
  const Reader<uint64_t> words(call.inputs[0]);
  for (int64_t line = 0; line < to.lines(); ++line) {
    for (int64_t first = 0, bit = 0; first < to.length; first += packing.group) {
      uint64_t number = 0;
      for (int64_t i = 0; i < packing.width; ++i, ++bit) {
        const uint64_t word = words[from.line_start(line) + bit / packing.word_bits * from.inner];
        number |= (word >> bit % packing.word_bits & 1) << i;
      }
      for (int64_t i = first; i < std::min(first + packing.group, to.length); ++i) {
        store<uint64_t>(call.outputs[0], to.line_start(line) + i * to.inner,
                        number % packing.radix);
        number /= packing.radix;
      }
    }
  }
}

constexpr OpDef kOps[] = {
    {"Pack", 29, infer_pack, run_pack, 1},
    {"Unpack", 29, infer_unpack, run_unpack, 2},
};

}  // namespace

std::span<const OpDef> bit_packing_ops() { return kOps; }

}  // namespace octet
