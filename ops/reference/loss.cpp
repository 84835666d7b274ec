// NegativeLogLikelihoodLoss and SoftmaxCrossEntropyLoss.

#include <algorithm>
#include <cmath>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

enum class Reduction { Mean, Sum, None };

Reduction reduction_of(const Node& node) {
  return static_cast<Reduction>(choice(node, "reduction", {"mean", "sum", "none"}));
}

void infer_loss(const InferContext& c) {
  const TensorInfo& scores = typed_input(c, 0, kFloats);
  require_rank(c, 0, 2);
  const Shape labels = joined({scores.shape[0]}, sub_shape(scores.shape, 2));
  shaped_input(c, 1, kIndices, labels);
  if (c.has_input(2)) shaped_input(c, 2, only(scores.type), {scores.shape[1]});
  c.set_output(0, scores.type, reduction_of(c.node) == Reduction::None ? labels : Shape());
  c.set_output(1, scores.type, scores.shape);
}

double log_sum_exp(const Reals& scores, const AxisSplit& split, int64_t first) {
  double largest = -HUGE_VAL;
  for (int64_t i = 0; i < split.length; ++i) {
    largest = std::max(largest, scores[first + i * split.inner]);
  }
  double sum = 0;
  for (int64_t i = 0; i < split.length; ++i) {
    sum += std::exp(scores[first + i * split.inner] - largest);
  }
  return largest + std::log(sum);
}

void run_loss(const OpCall& call) {
  const Attributes& attributes = call.node.attributes;
  const Reduction reduction = reduction_of(call.node);
  const bool normalizes = call.node.is("SoftmaxCrossEntropyLoss");
  const Reals scores(call.inputs[0]);
  const AxisSplit split(call.inputs[0].shape(), 1);
  double total = 0;
  double total_weight = 0;
  for (int64_t line = 0; line < split.lines(); ++line) {
    const int64_t first = split.line_start(line);
    const double shift = normalizes ? log_sum_exp(scores, split, first) : 0;
    for (int64_t i = 0; call.has_output(1) && i < split.length; ++i) {
      store(call.outputs[1], first + i * split.inner, scores[first + i * split.inner] - shift);
    }
    const int64_t label = Integers(call.inputs[1])[line];
    double loss = 0;
    if (!attributes.has("ignore_index") || label != attributes.integer("ignore_index")) {
      if (label < 0 || label >= split.length) {
        fail(ErrorCode::InvalidArgument, "label {} is not one of {} classes", label, split.length);
      }
      const double weight = call.has_input(2) ? Reals(call.inputs[2])[label] : 1;
      loss = (shift - scores[first + label * split.inner]) * weight;
      total += loss;
      total_weight += weight;
    }
    if (reduction == Reduction::None && call.has_output(0)) store(call.outputs[0], line, loss);
  }
  if (reduction != Reduction::None && call.has_output(0)) {
    store(call.outputs[0], 0, reduction == Reduction::Mean ? total / total_weight : total);
  }
}

constexpr OpDef kOps[] = {
    {"NegativeLogLikelihoodLoss", 12, infer_loss, run_loss, 3, Trait::KeepsType},
    {"SoftmaxCrossEntropyLoss", 12, infer_loss, run_loss, 3, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> loss_ops() { return kOps; }

}  // namespace octet
