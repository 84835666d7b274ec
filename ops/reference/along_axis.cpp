// Operators that work on each line along one axis: Softmax, ranking and running totals.

#include <algorithm>
#include <bit>
#include <utility>

#include "ops/common/arithmetic.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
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

/// An order in which NaN is above every number, as in NumPy.
template <typename T>
bool is_above(T a, T b) {
  return a > b || (std::isnan(a) && !std::isnan(b));
}

/// Where a line's largest or smallest element is. NaN counts as both.
int64_t find_extreme(const Tensor& x, const AxisSplit& split, int64_t line, bool largest,
                     bool last_of_equals) {
  int64_t found = 0;
  with_wide_type(x.type(), [&]<typename Wide>(Wide) {
    const int64_t start = split.line_start(line);
    const auto beats = [&](Wide a, Wide b) {
      return largest || std::isnan(a) ? is_above(a, b) : a < b;
    };
    Wide best = Reader<Wide>(x)[start];
    Wide values[kChunk];
    for (int64_t first = 1; first < split.length; first += kChunk) {
      const int64_t count = std::min(kChunk, split.length - first);
      read_run(x, start + first * split.inner, split.inner, count, values);
      for (int64_t i = 0; i < count; ++i) {
        if (last_of_equals ? !beats(best, values[i]) : beats(values[i], best)) {
          best = values[i];
          found = first + i;
        }
      }
    }
  });
  return found;
}

void run_hardmax(const OpCall& call) {
  const AxisSplit split = softmax_lines(call.node, call.inputs[0].shape());
  fill_elements(call.outputs[0], 0);
  for (int64_t line = 0; line < split.lines(); ++line) {
    const int64_t found = find_extreme(call.inputs[0], split, line, true, false);
    store(call.outputs[0], split.line_start(line) + found * split.inner, 1.0);
  }
}

void infer_arg_extreme(const InferContext& context) {
  const Shape& x = typed_input(context, 0, kNumbers).shape;
  const size_t axis = axis_attribute(context.node, x.size(), 0);
  if (x[axis] == 0) invalid("axis {} of {} is empty", axis, to_string(x));
  Shape leading = sub_shape(x, 0, axis);
  if (context.node.attributes.integer("keepdims", 1) != 0) leading.push_back(1);
  context.set_output(0, DataType::Int64, joined(leading, sub_shape(x, axis + 1)));
}

template <bool Largest>
void run_arg_extreme(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const AxisSplit split(x.shape(), axis_attribute(call.node, x.shape().size(), 0));
  const bool last = call.node.attributes.integer("select_last_index", 0) != 0;
  const std::span<int64_t> y = call.outputs[0].values<int64_t>();
  for (int64_t line = 0; line < split.lines(); ++line) {
    y[line] = find_extreme(x, split, line, Largest, last);
  }
}

void infer_top_k(const InferContext& context) {
  const TensorInfo& x = typed_input(context, 0, kNumbers);
  const size_t axis = axis_attribute(context.node, x.shape.size(), -1);
  const bool k_is_input = context.node.opset >= 10;
  if (k_is_input && !scalar_input(context, 1, kIndices).data) return;
  Shape shape = x.shape;
  shape[axis] =
      k_is_input ? Integers(*context.inputs[1].data)[0] : context.node.attributes.integer("k");
  if (shape[axis] < 0 || shape[axis] > x.shape[axis]) {
    invalid("k is {}, but axis {} has {} element(s)", shape[axis], axis, x.shape[axis]);
  }
  context.set_output(0, x.type, shape);
  context.set_output(1, DataType::Int64, shape);
}

/// Unsigned keys whose order is that of `is_above`, so that one sort serves every type.
uint64_t key_of(uint64_t value) { return value; }
uint64_t key_of(int64_t value) { return static_cast<uint64_t>(value) ^ (uint64_t{1} << 63); }
uint64_t key_of(double value) {
  if (std::isnan(value)) return UINT64_MAX;
  const auto magnitude = std::bit_cast<int64_t>(std::fabs(value));
  return key_of(value < 0 ? -magnitude : magnitude);
}

void run_top_k(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const size_t axis = axis_attribute(call.node, x.shape().size(), -1);
  const AxisSplit in(x.shape(), axis);
  const AxisSplit out(call.outputs[call.has_output(0) ? 0 : 1].shape(), axis);
  const uint64_t flip = call.node.attributes.integer("largest", 1) != 0 ? UINT64_MAX : 0;

  // A heap of the best so far, with the worst on top. A usual k needs no allocation.
  struct Entry {
    uint64_t key;
    int64_t index;
    bool operator<(const Entry& other) const {
      return key != other.key ? key < other.key : index < other.index;
    }
  };
  constexpr int64_t kFew = 1024;
  Entry few[kFew];
  Tensor many = out.length > kFew ? Tensor(DataType::Int64, {out.length, 2}) : Tensor();
  Entry* best = many.defined() ? static_cast<Entry*>(many.data()) : few;
  Entry* end = best + out.length;
  for (int64_t line = 0; line < in.lines(); ++line) {
    const int64_t start = in.line_start(line);
    for (int64_t i = 0; i < in.length; ++i) {
      Entry entry{0, i};
      with_wide_type(x.type(), [&]<typename Wide>(Wide) {
        entry.key = key_of(Reader<Wide>(x)[start + i * in.inner]) ^ flip;
      });
      if (i >= out.length) {
        if (*best < entry) continue;
        std::pop_heap(best, end);
      }
      Entry* slot = best + std::min(i, out.length - 1);
      *slot = entry;
      std::push_heap(best, slot + 1);
    }
    std::sort_heap(best, end);
    for (int64_t i = 0; i < out.length; ++i) {
      const int64_t index = best[i].index;
      const int64_t to = out.line_start(line) + i * out.inner;
      if (call.has_output(0)) copy_elements(x, start + index * in.inner, call.outputs[0], to);
      if (call.has_output(1)) store(call.outputs[1], to, index);
    }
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
    {"ArgMax", 1, infer_arg_extreme, run_arg_extreme<true>, 1},
    {"ArgMin", 1, infer_arg_extreme, run_arg_extreme<false>, 1},
    {"CumProd", 26, infer_running, run_running<Times, 1>, 2, Trait::KeepsType},
    {"CumSum", 11, infer_running, run_running<Plus, 0>, 2, Trait::KeepsType},
    {"Hardmax", 1, infer_softmax, run_hardmax, 1, Trait::KeepsType},
    {"LogCumSumExp", 29, infer_log_cum_sum_exp, run_log_cum_sum_exp, 1, Trait::KeepsType},
    {"LogSoftmax", 1, infer_softmax, run_softmax<true>, 1, Trait::KeepsType},
    {"Softmax", 1, infer_softmax, run_softmax<false>, 1, Trait::KeepsType},
    {"TopK", 1, infer_top_k, run_top_k, 2, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> along_axis_ops() { return kAlongAxisOps; }

}  // namespace octet
