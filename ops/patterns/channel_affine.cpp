#include "ops/patterns/channel_affine.h"

#include <algorithm>
#include <cmath>

#include "runtime/tensor_values.h"

namespace octet {
namespace {

bool all_finite(const std::vector<double>& values) {
  return std::all_of(values.begin(), values.end(), [](double x) { return std::isfinite(x); });
}

bool compose_batch_norm(const ConstantOf& constant, const Node& node, ChannelAffine& affine) {
  if (node.output(1) != ValueId::None || node.attributes.integer("training_mode", 0) != 0) {
    return false;
  }
  std::vector<float> parameters[4];
  for (size_t i = 0; i < 4; ++i) {
    const Tensor* tensor = constant(node.input(i + 1));
    if (!tensor || tensor->shape() != Shape{affine.channels.count}) return false;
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

bool compose_arithmetic(const ConstantOf& constant, const Node& node, ValueId value,
                        ChannelAffine& affine) {
  // Before opset 7, attributes decided how operands broadcast.
  if (node.opset < 7) return false;
  const bool first = node.input(0) == value;
  if (!node.is("Add") && !node.is("Sub") && !node.is("Mul") && !(node.is("Div") && first)) {
    return false;
  }
  const auto operand = per_channel_constant(constant(other_input(node, value)), affine.channels);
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

std::optional<std::vector<float>> per_channel_constant(const Tensor* tensor,
                                                       const Channels& channels) {
  if (!tensor || tensor->type() != DataType::Float32) return std::nullopt;
  const Shape& own = tensor->shape();
  if (own.size() > channels.rank) return std::nullopt;
  for (size_t i = 0; i < own.size(); ++i) {
    const bool on_axis = i + channels.rank - own.size() == channels.axis;
    if (own[i] != 1 && !(on_axis && own[i] == channels.count)) return std::nullopt;
  }
  std::vector<float> values = to_floats(*tensor);
  values.resize(channels.count, float{values[0]});
  return values;
}

bool compose_affine(const ConstantOf& constant, const Node& node, ValueId value,
                    ChannelAffine& affine) {
  ChannelAffine composed = affine;
  const bool matched = node.is("BatchNormalization")
                           ? affine.channels.axis == 1 && node.input(0) == value &&
                                 compose_batch_norm(constant, node, composed)
                           : compose_arithmetic(constant, node, value, composed);
  if (!matched || !all_finite(composed.scales) || !all_finite(composed.shifts)) return false;
  affine = std::move(composed);
  return true;
}

bool compose_affine(PatternContext& context, const Node& node, ValueId value,
                    ChannelAffine& affine) {
  return compose_affine([&](ValueId id) { return context.constant(id); }, node, value, affine);
}

void take_affine(Cursor& cursor, ChannelAffine& affine) {
  while (cursor.next() && compose_affine(cursor.context, *cursor.next(), cursor.value, affine)) {
    cursor.advance();
  }
}

}  // namespace octet
