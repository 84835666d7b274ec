// Operators that rescale elements by statistics of the tensor, or by stored ones.

#include <algorithm>
#include <cmath>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

/// A set of elements of a tensor: those that `runs` visits, counted from `first`.
struct Elements {
  int64_t first;
  const Runs& runs;

  /// Calls `visit(index in the tensor)`.
  template <typename Visit>
  void for_each(Visit visit) const {
    for (Runs run = runs; run; run.next()) {
      for (int64_t i = 0; i < run.length(); ++i) visit(first + run.offset(0) + i * run.step(0));
    }
  }
};

struct Moments {
  double mean = 0;
  double variance = 0;
};

/// Unless `centred`, the mean is taken to be zero.
Moments moments_of(const Tensor& tensor, const Elements& elements, bool centred = true) {
  const Reals x(tensor);
  double count = 0;
  double sum = 0;
  double squares = 0;
  elements.for_each([&](int64_t i) {
    sum += x[i];
    ++count;
  });
  const double mean = centred ? sum / count : 0;
  elements.for_each([&](int64_t i) { squares += (x[i] - mean) * (x[i] - mean); });
  return {mean, squares / count};
}

Runs adjacent(int64_t count) { return Runs({count}, {{1}}); }

double inverse_deviation(const Node& node, const Moments& moments) {
  return 1 / std::sqrt(moments.variance + node.attributes.real("epsilon", 1e-5F));
}

/// Normalizes some elements, and applies element `parameter` of the scale and bias, inputs 1 and 2.
void normalize(const OpCall& call, const Elements& elements, const Moments& moments,
               int64_t parameter) {
  const Reals x(call.inputs[0]);
  const double factor = Reals(call.inputs[1])[parameter] * inverse_deviation(call.node, moments);
  const double bias = Reals(call.inputs[2])[parameter];
  elements.for_each(
      [&](int64_t i) { store(call.outputs[0], i, (x[i] - moments.mean) * factor + bias); });
}

void infer_like_input(const InferContext& context) {
  const TensorInfo& x = typed_input(context, 0, kFloats);
  context.set_output(0, x.type, x.shape);
}

bool is_training(const Node& node) { return node.attributes.integer("training_mode", 0) != 0; }

/// The shape of BatchNormalization's parameters. Opset 7 allowed one for each pixel.
Shape batch_parameter_shape(const Node& node, const Shape& x) {
  if (x.size() == 1) return {1};
  return node.attributes.integer("spatial", 1) != 0 ? Shape{x[1]} : sub_shape(x, 1);
}

void infer_batch_normalization(const InferContext& context) {
  require_rank(context, 0, 1);
  const Shape parameters = batch_parameter_shape(context.node, context.inputs[0].shape);
  for (const size_t i : {1, 2, 3, 4}) shaped_input(context, i, kFloats, parameters);
  for (size_t i = is_training(context.node) ? 3 : 1; i < context.outputs.size(); ++i) {
    if (context.node.output(i) == ValueId::None) continue;
    fail(ErrorCode::Unsupported, "output {} is for training, which is not supported", i);
  }
  infer_like_input(context);
  for (const size_t i : {1, 2}) context.set_output(i, context.inputs[i + 2].type, parameters);
}

void run_batch_normalization(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const int64_t channels = count_of(call.inputs[1]);
  const int64_t batch = x.shape()[0];
  const int64_t plane = count_of(x) / std::max<int64_t>(batch * channels, 1);
  const Runs runs({batch, plane}, {{channels * plane, 1}});
  const double momentum = call.node.attributes.real("momentum", 0.9F);
  for (int64_t channel = 0; channel < channels; ++channel) {
    const Elements elements{channel * plane, runs};
    const Moments stored{Reals(call.inputs[3])[channel], Reals(call.inputs[4])[channel]};
    const Moments used = is_training(call.node) ? moments_of(x, elements) : stored;
    const auto update = [&](size_t output, double before, double now) {
      if (!call.has_output(output)) return;
      store(call.outputs[output], channel, before * momentum + now * (1 - momentum));
    };
    if (call.has_output(0)) normalize(call, elements, used, channel);
    update(1, stored.mean, used.mean);
    update(2, stored.variance, used.variance);
  }
}

void normalize_groups(const OpCall& call, int64_t groups) {
  const Shape& shape = call.inputs[0].shape();
  const int64_t per_group = shape[1] / groups;
  const int64_t plane = sub_shape(shape, 2).elements();
  const int64_t channels_per_parameter = shape[1] / count_of(call.inputs[1]);
  const Runs group_runs = adjacent(per_group * plane);
  const Runs plane_runs = adjacent(plane);
  for (int64_t first = 0; first < shape[0] * shape[1]; first += per_group) {
    const Moments moments = moments_of(call.inputs[0], {first * plane, group_runs});
    for (int64_t i = first; i < first + per_group; ++i) {
      normalize(call, {i * plane, plane_runs}, moments, i % shape[1] / channels_per_parameter);
    }
  }
}

void infer_instance_normalization(const InferContext& context) {
  require_rank(context, 0, 2);
  for (const size_t i : {1, 2}) shaped_input(context, i, kFloats, {context.inputs[0].shape[1]});
  infer_like_input(context);
}

void run_instance_normalization(const OpCall& call) {
  normalize_groups(call, call.inputs[0].shape()[1]);
}

void infer_group_normalization(const InferContext& context) {
  require_rank(context, 0, 2);
  const int64_t channels = context.inputs[0].shape[1];
  const int64_t groups = context.node.attributes.integer("num_groups");
  if (groups < 1 || channels % groups != 0) {
    invalid("{} channels do not divide into {} groups", channels, groups);
  }
  // Opset 18 has a scale and bias for each group.
  const Shape parameters = {context.node.opset < 21 ? groups : channels};
  for (const size_t i : {1, 2}) shaped_input(context, i, kFloats, parameters);
  infer_like_input(context);
}

void run_group_normalization(const OpCall& call) {
  normalize_groups(call, call.node.attributes.integer("num_groups"));
}

/// Checks LayerNormalization's or RMSNormalization's inputs; returns the shape of the statistics.
Shape check_layer(const InferContext& context) {
  const Shape& x = typed_input(context, 0, kFloats).shape;
  require_broadcasts_to(typed_input(context, 1, kFloats).shape, x);
  if (context.has_input(2)) require_broadcasts_to(typed_input(context, 2, kFloats).shape, x);
  const size_t axis = axis_attribute(context.node, x.size(), -1);
  return joined(sub_shape(x, 0, axis), filled_shape(x.size() - axis, 1));
}

void infer_layer_normalization(const InferContext& context) {
  const Shape statistics = check_layer(context);
  const DataType stashed = type_attribute(context.node, "stash_type", DataType::Float32);
  infer_like_input(context);
  for (const size_t i : {1, 2}) context.set_output(i, stashed, statistics);
}

void infer_rms_normalization(const InferContext& context) {
  check_layer(context);
  context.set_output(0, context.inputs[1].type, context.inputs[0].shape);
}

template <bool Centred>
void run_layer_normalization(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const Shape& shape = x.shape();
  const size_t axis = axis_attribute(call.node, shape.size(), -1);
  const Shape rows = sub_shape(shape, 0, axis);
  const Shape row = sub_shape(shape, axis);
  const int64_t length = row.elements();
  const Tensor* bias = elements_of(call, 2);
  const Shape scale_strides = broadcast_strides(call.inputs[1].shape(), shape);
  const Shape bias_strides = broadcast_strides(bias ? bias->shape() : Shape(), shape);
  const Runs row_runs = adjacent(length);
  const Runs parameter_runs(row, {sub_shape(scale_strides, axis), sub_shape(bias_strides, axis)});
  for (Runs outer(rows, {scale_strides, bias_strides}, 1); outer; outer.next()) {
    const int64_t first = outer.position() * length;
    const Moments moments = moments_of(x, {first, row_runs}, Centred);
    const double factor = inverse_deviation(call.node, moments);
    if (Centred && call.has_output(1)) store(call.outputs[1], outer.position(), moments.mean);
    if (Centred && call.has_output(2)) store(call.outputs[2], outer.position(), factor);
    for (Runs run = parameter_runs; run && call.has_output(0); run.next()) {
      for (int64_t i = 0; i < run.length(); ++i) {
        const auto at = [&](size_t n) { return outer.offset(n) + run.offset(n) + i * run.step(n); };
        const int64_t index = first + run.position() + i;
        const double scaled =
            (Reals(x)[index] - moments.mean) * factor * Reals(call.inputs[1])[at(0)];
        store(call.outputs[0], index, bias ? scaled + Reals(*bias)[at(1)] : scaled);
      }
    }
  }
}

uint32_t standardized_axes(const Node& node, size_t rank) {
  const Shape axes = node.attributes.integers("axes");
  if (axes.empty() && node.opset >= 29 && node.attributes.has("axes")) return (1U << rank) - 1;
  return axis_mask(axes.empty() ? Shape{0, 2, 3} : axes, rank);
}

void infer_mean_variance_normalization(const InferContext& context) {
  standardized_axes(context.node, context.input(0).shape.size());
  infer_like_input(context);
}

void run_mean_variance_normalization(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const uint32_t axes = standardized_axes(call.node, x.shape().size());
  Shape kept = x.shape();
  Shape folded = x.shape();
  for (size_t i = 0; i < kept.size(); ++i) (axes >> i & 1 ? kept : folded)[i] = 1;
  const Shape strides = dense_strides(x.shape());
  const double epsilon = call.node.opset < 29 ? 1e-9 : call.node.attributes.real("epsilon", 1e-9F);
  const Runs members(folded, {strides});
  for (Runs group(kept, {strides}, 1); group; group.next()) {
    const Elements elements{group.offset(0), members};
    const Moments moments = moments_of(x, elements);
    const double divisor = std::sqrt(moments.variance) + epsilon;
    elements.for_each(
        [&](int64_t i) { store(call.outputs[0], i, (Reals(x)[i] - moments.mean) / divisor); });
  }
}

void infer_lp_normalization(const InferContext& context) {
  axis_attribute(context.node, context.input(0).shape.size(), -1);
  const int64_t p = context.node.attributes.integer("p", 2);
  if (p != 1 && p != 2) invalid("attribute 'p' is {}, but must be 1 or 2", p);
  infer_like_input(context);
}

void run_lp_normalization(const OpCall& call) {
  const Reals x(call.inputs[0]);
  const Shape& shape = call.inputs[0].shape();
  const AxisSplit split(shape, axis_attribute(call.node, shape.size(), -1));
  const bool squares = call.node.attributes.integer("p", 2) == 2;
  const Runs runs({split.length}, {{split.inner}});
  for (int64_t line = 0; line < split.lines(); ++line) {
    const Elements elements{split.line_start(line), runs};
    double sum = 0;
    elements.for_each([&](int64_t i) { sum += squares ? x[i] * x[i] : std::fabs(x[i]); });
    const double norm = squares ? std::sqrt(sum) : sum;
    elements.for_each([&](int64_t i) { store(call.outputs[0], i, norm == 0 ? 0 : x[i] / norm); });
  }
}

void infer_lrn(const InferContext& context) {
  require_rank(context, 0, 2);
  positive_attribute(context.node, "size");
  infer_like_input(context);
}

void run_lrn(const OpCall& call) {
  const Attributes& attributes = call.node.attributes;
  const int64_t size = attributes.integer("size");
  const double weight = attributes.real("alpha", 1e-4F) / static_cast<double>(size);
  const double beta = attributes.real("beta", 0.75F);
  const double bias = attributes.real("bias", 1.0F);
  const Reals x(call.inputs[0]);
  const AxisSplit split(call.inputs[0].shape(), 1);
  for (int64_t i = 0; i < count_of(call.inputs[0]); ++i) {
    const int64_t channel = i / split.inner % split.length;
    const int64_t last = std::min(size / 2, split.length - 1 - channel);
    double sum = 0;
    for (int64_t offset = -std::min((size - 1) / 2, channel); offset <= last; ++offset) {
      const double neighbour = x[i + offset * split.inner];
      sum += neighbour * neighbour;
    }
    store(call.outputs[0], i, x[i] / std::pow(bias + weight * sum, beta));
  }
}

constexpr OpDef kNormalizationOps[] = {
    {"BatchNormalization", 7, infer_batch_normalization, run_batch_normalization, 5,
     Trait::KeepsType},
    {"GroupNormalization", 18, infer_group_normalization, run_group_normalization, 3,
     Trait::KeepsType},
    {"InstanceNormalization", 6, infer_instance_normalization, run_instance_normalization, 3,
     Trait::KeepsType},
    {"LRN", 1, infer_lrn, run_lrn, 1, Trait::KeepsType},
    // ONNX Runtime's optimizer writes this one into models of every opset.
    {"LayerNormalization", 1, infer_layer_normalization, run_layer_normalization<true>, 3,
     Trait::KeepsType},
    {"LpNormalization", 1, infer_lp_normalization, run_lp_normalization, 1, Trait::KeepsType},
    {"MeanVarianceNormalization", 9, infer_mean_variance_normalization,
     run_mean_variance_normalization, 1, Trait::KeepsType},
    {"RMSNormalization", 23, infer_rms_normalization, run_layer_normalization<false>, 2},
};

}  // namespace

std::span<const OpDef> normalization_ops() { return kNormalizationOps; }

}  // namespace octet
