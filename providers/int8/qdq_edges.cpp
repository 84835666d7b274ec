#include "providers/int8/qdq_edges.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "runtime/tensor_values.h"

namespace octet::int8 {
namespace {

bool is_byte(DataType type) { return type == DataType::UInt8 || type == DataType::Int8; }

}  // namespace

std::optional<Scaling> scaling_of(PatternContext& context, const Node& node) {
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

std::optional<Source> any_source(PatternContext& context, ValueId real) {
  const Node* node = context.source(real, "DequantizeLinear");
  if (!node || !context.readable(node->input(0))) return std::nullopt;
  const std::optional<Scaling> scaling = scaling_of(context, *node);
  if (!scaling) return std::nullopt;
  return Source{*scaling, node->input(0), context.uses().producer(real)};
}

std::optional<Source> unsigned_source(PatternContext& context, ValueId real) {
  const std::optional<Source> source = any_source(context, real);
  return source && !source->is_signed ? source : std::nullopt;
}

Declined not_quantized(PatternContext& context, ValueId real, const char* role) {
  const Node* node = context.source(real, "DequantizeLinear");
  if (!node) return {fmt::format("its {} is not quantized", role)};
  const DataType type = context.type(node->input(0));
  if (type != DataType::UInt8) {
    return {fmt::format("its {} is quantized to {}", role, to_string(type))};
  }
  return {fmt::format("its {} does not have one constant float32 scale and zero point", role)};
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
  const Bounds bounds = take_clamps(ahead);
  const std::optional<Sink> sink = match_quantize(ahead, bounds);
  if (sink) cursor.move_to(std::move(ahead));
  return sink;
}

}  // namespace octet::int8
