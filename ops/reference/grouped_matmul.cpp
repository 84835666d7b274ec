// GroupedMatMul: each token times the weights of the experts that were chosen for it.

#include "ops/common/checks.h"
#include "ops/common/elements.h"

namespace octet {
namespace {

enum Input : size_t { kTokens, kWeights, kGroups, kBias };

bool is_transposed(const Node& node) { return node.attributes.integer("transB", 0) != 0; }

void infer_grouped_matmul(const InferContext& c) {
  const TensorInfo& x = typed_input(c, kTokens, kFloats);
  const Shape& weights = typed_input(c, kWeights, only(x.type)).shape;
  const Shape& groups = typed_input(c, kGroups, kIndices).shape;
  require_rank(c, kWeights, 3, 3);
  require_rank(c, kGroups, 2, 2);
  const bool transposed = is_transposed(c.node);
  const int64_t columns = weights[transposed ? 1 : 2];
  shaped_input(c, kTokens, kFloats, {groups[0], weights[transposed ? 2 : 1]});
  if (c.has_input(kBias)) shaped_input(c, kBias, only(x.type), {weights[0], columns});
  c.set_output(0, x.type, {groups[0], groups[1], columns});
}

void run_grouped_matmul(const OpCall& call) {
  const Shape& out = call.outputs[0].shape();
  const int64_t columns = out[2];
  const int64_t depth = call.inputs[kTokens].shape()[1];
  const int64_t groups = call.inputs[kWeights].shape()[0];
  const int64_t depth_step = is_transposed(call.node) ? 1 : columns;
  const int64_t column_step = is_transposed(call.node) ? depth : 1;
  const Reals x(call.inputs[kTokens]);
  const Reals weights(call.inputs[kWeights]);
  for (int64_t row = 0; row < out[0] * out[1]; ++row) {
    const int64_t group = Integers(call.inputs[kGroups])[row];
    if (group < 0 || group >= groups) {
      fail(ErrorCode::InvalidArgument, "group {} is out of range for {} groups", group, groups);
    }
    const int64_t token = row / out[1] * depth;
    for (int64_t column = 0; column < columns; ++column) {
      const int64_t first = group * depth * columns + column * column_step;
      double sum = call.has_input(kBias) ? Reals(call.inputs[kBias])[group * columns + column] : 0;
      for (int64_t k = 0; k < depth; ++k) sum += x[token + k] * weights[first + k * depth_step];
      store(call.outputs[0], row * columns + column, sum);
    }
  }
}

constexpr OpDef kOps[] = {
    {"GroupedMatMul", 29, infer_grouped_matmul, run_grouped_matmul, 4, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> grouped_matmul_ops() { return kOps; }

}  // namespace octet
