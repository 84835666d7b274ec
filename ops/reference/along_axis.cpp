// Operators that work on each line along one axis: Softmax and its kin, and running totals.

#include <algorithm>
#include <utility>

#include "ops/common/arithmetic.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/extremes.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

/// Before opset 13, Softmax and its kin treat all the axes from `axis` on as one.
AxisSplit softmax_lines(const Node& node, const Shape& shape) {
  const bool flattens = node.opset < 13;
  AxisSplit split(shape, axis_attribute(node, shape.size(), flattens ? 1 : -1));
  if (flattens) split.length *= std::exchange(split.inner, 1);
  return split;
}

void infer_softmax(const InferContext& context) {
  const TensorInfo& x = typed_input(context, 0, kFloats);
  softmax_lines(context.node, x.shape);
  context.set_output(0, x.type, x.shape);
}

template <bool Logarithm>
void run_softmax(const OpCall& call) {
  const Reals x(call.inputs[0]);
  const AxisSplit split = softmax_lines(call.node, call.inputs[0].shape());
  for (int64_t line = 0; line < split.lines(); ++line) {
    const int64_t begin = split.line_start(line);
    const int64_t end = begin + split.length * split.inner;
    double largest = x[begin];
    double sum = 0;
    // The terms of 1 are kept apart as well, so that a logarithm near 0 keeps its digits.
    double ones = 0;
    double others = 0;
    for (int64_t i = begin; i < end; i += split.inner) largest = std::max(largest, x[i]);
    for (int64_t i = begin; i < end; i += split.inner) {
      const double term = std::exp(x[i] - largest);
      sum += term;
      (term == 1 ? ones : others) += term;
    }
    const double log_sum = std::log1p(ones - 1 + others);
    for (int64_t i = begin; i < end; i += split.inner) {
      const double shifted = x[i] - largest;
      store(call.outputs[0], i, Logarithm ? shifted - log_sum : std::exp(shifted) / sum);
    }
  }
}

void run_hardmax(const OpCall& call) {
  const AxisSplit split = softmax_lines(call.node, call.inputs[0].shape());
  fill_elements(call.outputs[0], 0);
  for (int64_t line = 0; line < split.lines(); ++line) {
    int64_t found = 0;
    find_extremes(call.inputs[0], split, line, {&found, 1}, {});
    store(call.outputs[0], split.line_start(line) + found * split.inner, 1.0);
  }
}

void infer_running(const InferContext& context) {
  const TensorInfo& x = typed_input(context, 0, kNumbers);
  scalar_input(context, 1, kIndices);
  context.set_output(0, x.type, x.shape);
}

template <typename Function, int Identity>
void run_running(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const AxisSplit split(x.shape(), checked_axis(Integers(call.inputs[1])[0], x.shape().size()));
  const bool exclusive = call.node.attributes.integer("exclusive", 0) != 0;
  const bool reverse = call.node.attributes.integer("reverse", 0) != 0;
  with_wide_type(x.type(), [&]<typename Wide>(Wide) {
    for (int64_t line = 0; line < split.lines(); ++line) {
      const int64_t start = split.line_start(line);
      Wide total = Identity;
      for (int64_t i = 0; i < split.length; ++i) {
        const int64_t at = start + (reverse ? split.length - 1 - i : i) * split.inner;
        const Wide before = std::exchange(total, Function{}(total, Reader<Wide>(x)[at]));
        store(call.outputs[0], at, exclusive ? before : total);
      }
    }
  });
}

void infer_log_cum_sum_exp(const InferContext& context) {
  const TensorInfo& x = typed_input(context, 0, kFloats);
  axis_attribute(context.node, x.shape.size(), 0);
  context.set_output(0, x.type, x.shape);
}

double log_add_exp(double a, double b) {
  if (std::isnan(a) || std::isnan(b)) return a + b;
  const double larger = std::max(a, b);
  return std::isinf(larger) ? larger : larger + std::log1p(std::exp(std::min(a, b) - larger));
}

void run_log_cum_sum_exp(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const AxisSplit split(x.shape(), axis_attribute(call.node, x.shape().size(), 0));
  for (int64_t line = 0; line < split.lines(); ++line) {
    double total = 0;
    for (int64_t i = 0, at = split.line_start(line); i < split.length; ++i, at += split.inner) {
      total = i == 0 ? Reals(x)[at] : log_add_exp(total, Reals(x)[at]);
      store(call.outputs[0], at, total);
    }
  }
}

constexpr OpDef kAlongAxisOps[] = {
    {"CumProd", 26, infer_running, run_running<Times, 1>, 2, Trait::KeepsType},
    {"CumSum", 11, infer_running, run_running<Plus, 0>, 2, Trait::KeepsType},
    {"Hardmax", 1, infer_softmax, run_hardmax, 1, Trait::KeepsType},
    {"LogCumSumExp", 29, infer_log_cum_sum_exp, run_log_cum_sum_exp, 1, Trait::KeepsType},
    {"LogSoftmax", 1, infer_softmax, run_softmax<true>, 1, Trait::KeepsType},
    {"Softmax", 1, infer_softmax, run_softmax<false>, 1, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> along_axis_ops() { return kAlongAxisOps; }

}  // namespace octet
