// ONNX Runtime's operators on weights of a few bits. They compute in full precision, whatever
// `accuracy_level` would allow.

#include <algorithm>
#include <array>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/indices.h"
#include "ops/common/shapes.h"
#include "ops/params/quantized_matrix.h"

namespace octet {
namespace {

/// The inputs as tensors without elements.
std::array<Tensor, 6> hollow_inputs(const InferContext& c) {
  std::array<Tensor, 6> tensors;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (c.has_input(i)) tensors[i] = Tensor::view(c.inputs[i].type, c.inputs[i].shape, nullptr);
  }
  return tensors;
}

void infer_product(const InferContext& c) {
  const QuantizedMatrix weights = QuantizedMatrix::of_product(c.node, hollow_inputs(c));
  Shape shape = typed_input(c, 0, only(weights.scales.type())).shape;
  require_rank(c, 0, 1);
  if (shape.back() != weights.depth)
    invalid("its input has the shape {}, but 'K' is {}", to_string(shape), weights.depth);
  shape[shape.size() - 1] = weights.lines;
  c.set_output(0, weights.scales.type(), shape);
}

void run_product(const OpCall& call) {
  const QuantizedMatrix weights = QuantizedMatrix::of_product(call.node, call.inputs);
  const Reals a(call.inputs[0]);
  const int64_t rows = count_of(call.outputs[0]) / weights.lines;
  double sums[kChunk];
  for (int64_t first = 0; first < rows; first += kChunk) {
    const int64_t count = std::min(kChunk, rows - first);
    for (int64_t n = 0; n < weights.lines; ++n) {
      std::fill_n(sums, count, call.has_input(5) ? Reals(call.inputs[5])[n] : 0);
      for (int64_t k = 0; k < weights.depth; ++k) {
        const double weight = weights.weight(n, k);
        for (int64_t r = 0; r < count; ++r) sums[r] += a[(first + r) * weights.depth + k] * weight;
      }
      for (int64_t r = 0; r < count; ++r)
        store(call.outputs[0], (first + r) * weights.lines + n, sums[r]);
    }
  }
}

size_t gather_axis(const Node& node, const Shape& data) {
  return checked_axis(node.attributes.integer("gather_axis", 0), data.size());
}

void infer_gather(const InferContext& c) {
  const std::array inputs = hollow_inputs(c);
  const QuantizedMatrix table = QuantizedMatrix::of_gather(c.node, inputs);
  const Shape data = unpacked_shape(c.node, inputs[0]);
  const size_t axis = gather_axis(c.node, data);
  const Shape leading = joined(sub_shape(data, 0, axis), typed_input(c, 1, kIndices).shape);
  c.set_output(0, table.scales.type(), joined(leading, sub_shape(data, axis + 1)));
}

void run_gather(const OpCall& call) {
  const QuantizedMatrix table = QuantizedMatrix::of_gather(call.node, call.inputs);
  const Shape data = unpacked_shape(call.node, call.inputs[0]);
  const AxisSplit split(data, gather_axis(call.node, data));
  int64_t written = 0;
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (int64_t i = 0; i < count_of(call.inputs[1]); ++i) {
      const int64_t first = outer * split.length + checked_index(call.inputs[1], i, split.length);
      for (int64_t at = first * split.inner; at < (first + 1) * split.inner; ++at) {
        const int64_t line = at / table.inner / table.depth * table.inner + at % table.inner;
        store(call.outputs[0], written++,
              double{table.weight(line, at / table.inner % table.depth)});
      }
    }
  }
}

constexpr OpDef kOps[] = {
    {"GatherBlockQuantized", 1, infer_gather, run_gather, 4, Trait::None, kMicrosoftDomain},
    {"MatMulBnb4", 1, infer_product, run_product, 3, Trait::Heavy | Trait::KeepsType,
     kMicrosoftDomain},
    {"MatMulNBits", 1, infer_product, run_product, 6, Trait::Heavy | Trait::KeepsType,
     kMicrosoftDomain},
};

}  // namespace

std::span<const OpDef> block_quantized_ops() { return kOps; }

}  // namespace octet
