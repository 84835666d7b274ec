// The Reduce operators and global pools, which fold a set of axes into one value.

#include <limits>

#include "ops/common/arithmetic.h"
#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

template <Types Allowed>
void infer_reduction(const InferContext& context) {
  const TensorInfo& x = typed_input(context, 0, Allowed);
  if (!elements_known(context, {1})) return;
  const uint32_t axes = reduced_axes(context.node, x.shape.size(), elements_of(context, 1));
  const bool keep = context.node.attributes.integer("keepdims", 1) != 0;
  Shape shape;
  for (size_t i = 0; i < x.shape.size(); ++i) {
    if (!(axes >> i & 1)) {
      shape.push_back(x.shape[i]);
    } else if (keep) {
      shape.push_back(1);
    }
  }
  context.set_output(0, x.type, shape);
}

void infer_global_pool(const InferContext& context) {
  require_rank(context, 0, 2);
  positive_attribute(context.node, "p", 2);
  infer_reduction<kFloats | kBytes>(context);
}

/// The elements of the input that make one element of the output.
class Group {
 public:
  explicit Group(const OpCall& call)
      : x_(call.inputs[0]),
        axes_(reduced_axes(call.node, x_.shape().size(), elements_of(call, 1))),
        groups_(walk(~axes_, 1)),
        members_(walk(axes_, kChunk)) {
    for (size_t i = 0; i < x_.shape().size(); ++i) size_ *= axes_ >> i & 1 ? x_.shape()[i] : 1;
  }

  void next() { groups_.next(); }
  int64_t size() const { return size_; }

  template <typename Wide, typename Function>
  Wide fold(Wide result, Function function) {
    Wide values[kChunk];
    Runs& run = members_;
    for (run.restart(); run; run.next()) {
      read_run(x_, groups_.offset(0) + run.offset(0), run.step(0), run.length(), values);
      for (int64_t i = 0; i < run.length(); ++i) result = function(result, values[i]);
    }
    return result;
  }

  /// The sum of a function of each element, in double.
  template <typename Function>
  double sum(Function function) {
    return fold(0.0, [&](double total, double x) { return total + function(x); });
  }

 private:
  Runs walk(uint32_t axes, int64_t longest) const {
    Shape shape = x_.shape();
    for (size_t i = 0; i < shape.size(); ++i) {
      if (!(axes >> i & 1)) shape[i] = 1;
    }
    return Runs(shape, {dense_strides(x_.shape())}, longest);
  }

  const Tensor& x_;
  uint32_t axes_;
  Runs groups_;
  Runs members_;
  int64_t size_ = 1;
};

template <typename Function>
void reduce(const OpCall& call, Function function) {
  Group group(call);
  for (int64_t i = 0; i < count_of(call.outputs[0]); ++i, group.next()) {
    store(call.outputs[0], i, function(group));
  }
}

template <double (*Function)(Group&)>
void run_real(const OpCall& call) {
  reduce(call, Function);
}

/// For folds that must keep all 64 bits of an integer.
template <typename Function, int Identity>
void run_exact(const OpCall& call) {
  with_wide_type(call.inputs[0].type(), [&]<typename Wide>(Wide) {
    reduce(call, [](Group& group) { return group.fold(Wide{Identity}, Function{}); });
  });
}

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <typename Function>
void run_extreme(const OpCall& call) {
  constexpr bool kLargest = std::is_same_v<Function, Larger>;
  Tensor& y = call.outputs[0];
  // The extreme of nothing is the far end of the type's range, to which infinity saturates.
  if (call.inputs[0].size() == 0) {
    const double lowest = y.type() == DataType::Bool ? 0 : -kInfinity;
    return fill_elements(y, kLargest ? lowest : kInfinity);
  }
  with_wide_type(y.type(), [&]<typename Wide>(Wide) {
    using Limits = std::numeric_limits<Wide>;
    const Wide high = Limits::has_infinity ? Limits::infinity() : Limits::max();
    const Wide low = Limits::has_infinity ? -high : Limits::min();
    reduce(call, [=](Group& group) { return group.fold(kLargest ? low : high, Function{}); });
  });
}

struct PlusMagnitude {
  template <typename T>
  T operator()(T total, T x) const {
    return x > 0 ? Plus{}(total, x) : Minus{}(total, x);
  }
};

struct PlusSquare {
  template <typename T>
  T operator()(T total, T x) const {
    return Plus{}(total, Times{}(x, x));
  }
};

double mean(Group& group) { return group.fold(0.0, Plus{}) / static_cast<double>(group.size()); }

double euclidean_norm(Group& group) { return std::sqrt(group.fold(0.0, PlusSquare{})); }

double log_sum(Group& group) { return std::log(group.fold(0.0, Plus{})); }

double log_sum_exp(Group& group) {
  const double largest = group.fold(-kInfinity, Larger{});
  if (!std::isfinite(largest)) return largest;
  return largest + std::log(group.sum([=](double x) { return std::exp(x - largest); }));
}

void run_global_lp_pool(const OpCall& call) {
  const auto p = static_cast<double>(call.node.attributes.integer("p", 2));
  reduce(call, [=](Group& group) {
    return std::pow(group.sum([=](double x) { return std::pow(std::fabs(x), p); }), 1 / p);
  });
}

constexpr auto kInferFold = infer_reduction<kNumbers>;

constexpr OpDef kReductionOps[] = {
    {"GlobalAveragePool", 1, infer_global_pool, run_real<mean>, 1, Trait::KeepsType},
    {"GlobalLpPool", 2, infer_global_pool, run_global_lp_pool, 1, Trait::KeepsType},
    {"GlobalMaxPool", 1, infer_global_pool, run_extreme<Larger>, 1, Trait::KeepsType},
    {"ReduceL1", 1, kInferFold, run_exact<PlusMagnitude, 0>, 2, Trait::KeepsType},
    {"ReduceL2", 1, kInferFold, run_real<euclidean_norm>, 2, Trait::KeepsType},
    {"ReduceLogSum", 1, kInferFold, run_real<log_sum>, 2, Trait::KeepsType},
    {"ReduceLogSumExp", 1, kInferFold, run_real<log_sum_exp>, 2, Trait::KeepsType},
    {"ReduceMax", 1, infer_reduction<kNumbers | kBool>, run_extreme<Larger>, 2, Trait::KeepsType},
    {"ReduceMean", 1, kInferFold, run_real<mean>, 2, Trait::KeepsType},
    {"ReduceMin", 1, infer_reduction<kNumbers | kBool>, run_extreme<Smaller>, 2, Trait::KeepsType},
    {"ReduceProd", 1, kInferFold, run_exact<Times, 1>, 2, Trait::KeepsType},
    {"ReduceSum", 1, kInferFold, run_exact<Plus, 0>, 2, Trait::KeepsType},
    {"ReduceSumSquare", 1, kInferFold, run_exact<PlusSquare, 0>, 2, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> reduction_ops() { return kReductionOps; }

}  // namespace octet
