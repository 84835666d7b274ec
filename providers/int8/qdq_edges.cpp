#include "providers/int8/qdq_edges.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "ops/op.h"
#include "runtime/tensor_values.h"

namespace octet::int8 {
namespace {

const Node* dequantizer_of(const ClaimContext& context, ValueId real) {
  const NodeId id = context.uses().producer(real);
  if (id == NodeId::None || !context.graph()[id].is("DequantizeLinear")) return nullptr;
  return &context.graph()[id];
}

bool is_byte(DataType type) { return type == DataType::UInt8 || type == DataType::Int8; }

bool all_finite(const std::vector<double>& values) {
  return std::all_of(values.begin(), values.end(), [](double x) { return std::isfinite(x); });
}

bool compose_batch_norm(ClaimContext& context, const Node& node, ChannelAffine& affine) {
  if (node.output(1) != ValueId::None || node.attributes.integer("training_mode", 0) != 0) {
    return false;
  }
  std::vector<float> parameters[4];
  for (size_t i = 0; i < 4; ++i) {
    const Tensor* tensor = context.constant(node.input(i + 1));
    if (!tensor || tensor->size() != affine.scales.size()) return false;
    parameters[i] = to_floats(*tensor);
  }
  const auto& [gamma, beta, mean, variance] = parameters;
  const double epsilon = node.attributes.real("epsilon", 1e-5F);
  for (size_t c = 0; c < affine.scales.size(); ++c) {
    const double factor = gamma[c] / std::sqrt(variance[c] + epsilon);
    affine.scales[c] *= factor;
    affine.shifts[c] = (affine.shifts[c] - mean[c]) * factor + beta[c];
  }
  return true;
}

bool compose_arithmetic(ClaimContext& context, const Node& node, ValueId value, size_t axis,
                        ChannelAffine& affine) {
  const bool first = node.input(0) == value;
  if (!node.is("Add") && !node.is("Sub") && !node.is("Mul") && !(node.is("Div") && first)) {
    return false;
  }
  const auto operand =
      per_channel_constant(context, node.input(first ? 1 : 0), context.shape(value), axis);
  if (!operand) return false;
  const char kind = node.op_type[0];
  for (size_t c = 0; c < operand->size(); ++c) {
    const double k = (*operand)[c];
    const double factor = kind == 'M' ? k : kind == 'D' ? 1 / k : kind == 'S' && !first ? -1 : 1;
    const double term = kind == 'M' || kind == 'D' ? 0 : kind == 'S' && first ? -k : k;
    affine.scales[c] *= factor;
    affine.shifts[c] = affine.shifts[c] * factor + term;
  }
  return true;
}

}  // namespace

std::optional<Scaling> scaling_of(ClaimContext& context, const Node& node) {
  const bool quantizes = node.is("QuantizeLinear");
  const DataType bytes = context.type(quantizes ? node.output() : node.input(0));
  const DataType real = context.type(quantizes ? node.input(0) : node.output());
  if (!is_byte(bytes) || real != DataType::Float32 ||
      node.attributes.integer("precision", 0) > static_cast<int64_t>(DataType::Float32)) {
    return std::nullopt;
  }
  const Tensor* scale = context.constant(node.input(1));
  const Tensor* zero = context.constant(node.input(2));
  if (!scale || scale->size() != 1 || scale->type() != DataType::Float32 ||
      (node.input(2) != ValueId::None && (!zero || zero->size() != 1))) {
    return std::nullopt;
  }
  Scaling scaling{static_cast<float>(number_at(*scale)), 0, bytes == DataType::Int8};
  if (!std::isnormal(scaling.scale) || scaling.scale < 0) return std::nullopt;
  scaling.zero_point =
      (zero ? static_cast<int32_t>(number_at(*zero)) : 0) + (scaling.is_signed ? 128 : 0);
  return scaling;
}

std::optional<Source> any_source(ClaimContext& context, ValueId real) {
  const Node* node = dequantizer_of(context, real);
  if (!node || !context.graph()[node->input(0)].shape || context.fused_away(node->input(0))) {
    return std::nullopt;
  }
  const std::optional<Scaling> scaling = scaling_of(context, *node);
  if (!scaling) return std::nullopt;
  return Source{*scaling, node->input(0), context.uses().producer(real)};
}

std::optional<Source> unsigned_source(ClaimContext& context, ValueId real) {
  const std::optional<Source> source = any_source(context, real);
  return source && !source->is_signed ? source : std::nullopt;
}

Declined not_quantized(ClaimContext& context, ValueId real, const char* role) {
  const Node* node = dequantizer_of(context, real);
  if (!node) return {fmt::format("its {} is not quantized", role)};
  const DataType type = context.type(node->input(0));
  if (type != DataType::UInt8) {
    return {fmt::format("its {} is quantized to {}", role, to_string(type))};
  }
  return {fmt::format("its {} does not have one constant float32 scale and zero point", role)};
}

const Node* Cursor::next(std::string_view type) const {
  const NodeId id = context.fusable_consumer(value);
  if (id == NodeId::None) return nullptr;
  const Node& node = context.graph()[id];
  return node.is(type.empty() ? node.op_type : type) ? &node : nullptr;
}

void Cursor::advance() {
  nodes.push_back(context.fusable_consumer(value));
  value = context.graph()[nodes.back()].output();
}

Bounds match_clamps(Cursor& cursor) {
  Bounds bounds;
  for (const Node* node = cursor.next(); node && (node->is("Relu") || node->is("Clip"));
       node = cursor.next()) {
    std::vector<Tensor> inputs = {make_tensor<float>({2}, {bounds.low, bounds.high})};
    for (size_t i = 1; i < node->inputs.size(); ++i) {
      const Tensor* limit = cursor.context.constant(node->inputs[i]);
      if (!limit && node->inputs[i] != ValueId::None) return bounds;
      inputs.push_back(limit ? *limit : Tensor());
    }
    const std::vector<float> clamped = to_floats(evaluate(*node, inputs)[0]);
    if (!(clamped[0] <= clamped[1])) return bounds;
    bounds = {clamped[0], clamped[1]};
    cursor.advance();
  }
  return bounds;
}

std::optional<Sink> match_quantize(Cursor& cursor, Bounds bounds) {
  const Node* node = cursor.next("QuantizeLinear");
  const auto scaling = node ? scaling_of(cursor.context, *node) : std::nullopt;
  if (!scaling || scaling->is_signed) return std::nullopt;
  const auto byte_of = [&](float real) {
    const float steps = std::nearbyint(real / scaling->scale);
    return static_cast<uint8_t>(
        std::clamp(steps + static_cast<float>(scaling->zero_point), 0.0F, 255.0F));
  };
  cursor.advance();
  return Sink{scaling->scale, {scaling->zero_point, byte_of(bounds.low), byte_of(bounds.high)}};
}

std::optional<Sink> match_sink(Cursor& cursor) {
  Cursor ahead = cursor;
  const Bounds bounds = match_clamps(ahead);
  const std::optional<Sink> sink = match_quantize(ahead, bounds);
  if (sink) cursor.move_to(std::move(ahead));
  return sink;
}

std::optional<std::vector<float>> per_channel_constant(ClaimContext& context, ValueId value,
                                                       const Shape& shape, size_t axis) {
  if (value == ValueId::None || context.type(value) != DataType::Float32) return std::nullopt;
  const Shape& own = context.shape(value);
  if (own.size() > shape.size()) return std::nullopt;
  for (size_t i = 0; i < own.size(); ++i) {
    const bool on_axis = i + shape.size() - own.size() == axis;
    if (own[i] != 1 && !(on_axis && own[i] == shape[axis])) return std::nullopt;
  }
  const Tensor* tensor = context.constant(value);
  if (!tensor) return std::nullopt;
  std::vector<float> values = to_floats(*tensor);
  values.resize(shape[axis], float{values[0]});
  return values;
}

bool compose_affine(ClaimContext& context, const Node& node, ValueId value, size_t axis,
                    ChannelAffine& affine) {
  ChannelAffine composed = affine;
  const bool matched =
      node.is("BatchNormalization")
          ? axis == 1 && node.input(0) == value && compose_batch_norm(context, node, composed)
          : compose_arithmetic(context, node, value, axis, composed);
  if (!matched || !all_finite(composed.scales) || !all_finite(composed.shifts)) return false;
  affine = std::move(composed);
  return true;
}

void match_affine(Cursor& cursor, size_t axis, ChannelAffine& affine) {
  while (cursor.next() &&
         compose_affine(cursor.context, *cursor.next(), cursor.value, axis, affine)) {
    cursor.advance();
  }
}

}  // namespace octet::int8
