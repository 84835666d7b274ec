// Sequences without their padding. ops/params/packed_tokens.h describes the operators.

#include "ops/params/packed_tokens.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

using Places = std::span<const int64_t>;

constexpr Types kFloat32 = only(DataType::Float32);

const Shape& mask_shape(const InferContext& context, size_t i) {
  require_rank(context, i, 2, 2);
  if (context.input(i).shape.elements() == 0) invalid("the mask is empty");
  return context.input(i).shape;
}

int64_t count_places(const InferContext& context, size_t i) {
  require_rank(context, i, 1, 1);
  return typed_input(context, i, only(DataType::Int64)).shape[0];
}

Places checked_places(const Tensor& tensor, const Tensor& mask) {
  const Places places = tensor.values<int64_t>();
  if (places.empty() || places.front() < 0 || places.back() >= count_of(mask) ||
      !std::ranges::is_sorted(places)) {
    invalid("the places are not those of tokens, in order");
  }
  return places;
}

void infer_proved_shapes(const InferContext& context) {
  const Shape& mask = mask_shape(context, 0);
  std::span<const int64_t> sizes = context.node.attributes.integers("sizes");
  const auto next = [&] {
    if (sizes.empty()) invalid("it has too few sizes");
    return std::exchange(sizes, sizes.subspan(1)).front();
  };
  for (const TensorInfo& input : context.inputs.subspan(1)) {
    Shape expected;
    for (int64_t axes = next(); axes > 0; --axes) {
      int64_t size = next();
      for (const int64_t variable : mask) size = checked_multiply(size, next() != 0 ? variable : 1);
      expected.push_back(size);
    }
    if (input.shape != expected) {
      invalid("a shape is {}, not {}", to_string(input.shape), to_string(expected));
    }
  }
  context.set_output(0, DataType::Bool, {});
}

void run_proved_shapes(const OpCall& call) { fill_elements(call.outputs[0], 1); }

void infer_kept_tokens(const InferContext& context) {
  mask_shape(context, 0);
  const std::span<const int64_t> ranks = context.node.attributes.integers("ranks");
  if (ranks.size() + 2 != context.inputs.size()) invalid("it needs a rank for each bias");
  for (size_t i = 0; i < ranks.size(); ++i) typed_input(context, i + 2, kFloat32);
}

/// Whether each of a sequence's `kept` tokens sees one of them, and none of the `dropped`.
bool hides(const float* bias, const BiasStrides& strides, Places kept, Places dropped) {
  for (int64_t head = 0; head < strides.heads; ++head) {
    for (const int64_t query : strides.query == 0 ? kept.first(1) : kept) {
      const float* row = bias + head * strides.head + query * strides.query;
      const auto visible = [&](int64_t key) { return row[key * strides.key] >= kVisibleBias; };
      const auto hidden = [&](int64_t key) { return row[key * strides.key] <= kHiddenBias; };
      if (!std::ranges::any_of(kept, visible) || !std::ranges::all_of(dropped, hidden))
        return false;
    }
  }
  return true;
}

void run_kept_tokens(const OpCall& call) {
  const Shape& shape = call.inputs[0].shape();
  const int64_t length = shape[1];
  std::vector<bool> always(length);
  for (const int64_t position : call.node.attributes.integers("positions")) {
    if (position >= -length && position < length) always[(position + length) % length] = true;
  }
  std::vector<BiasStrides> biases;
  for (const int64_t rank : call.node.attributes.integers("ranks")) {
    biases.emplace_back(call.inputs[biases.size() + 2].shape(), rank, shape);
  }
  std::vector<double> mask(length);
  std::vector<int64_t> places, kept, dropped;
  for (int64_t b = 0; b < shape[0]; ++b) {
    read_run(call.inputs[0], b * length, 1, length, mask.data());
    kept.clear();
    dropped.clear();
    for (int64_t s = 0; s < length; ++s) (mask[s] != 0 || always[s] ? kept : dropped).push_back(s);
    // Some token is always listed, so that no packed value is empty.
    bool whole = kept.empty() && places.empty() && b + 1 == shape[0];
    for (size_t i = 0; i < biases.size() && !whole && !kept.empty() && !dropped.empty(); ++i) {
      const float* bias = call.inputs[i + 2].values<float>().data() + b * biases[i].sequence;
      whole = !hides(bias, biases[i], kept, dropped);
    }
    if (whole) {
      kept.resize(length);
      std::iota(kept.begin(), kept.end(), 0);
    }
    for (const int64_t s : kept) places.push_back(b * length + s);
  }
  call.outputs[0] = make_tensor({std::ssize(places)}, places);
}

size_t token_axis(const Node& node, const Shape& shape) {
  return checked_axis(node.attributes.integer("token_axis"), shape.size());
}

/// Where the elements of each token lie in a value that is not packed: `runs` runs of `bytes`.
struct TokenRuns {
  TokenRuns(const Node& node, const Tensor& value, const Shape& mask) : length(mask[1]) {
    const Shape& shape = value.shape();
    const size_t axis = token_axis(node, shape);
    bytes =
        sub_shape(shape, axis + 1).elements() * static_cast<int64_t>(element_size(value.type()));
    runs = axis == 0 ? 1 : sub_shape(shape, 1, axis).elements();
    token_stride = shape[axis] == 1 ? 0 : bytes;
    run_stride = (axis == 0 ? length : shape[axis]) * bytes;
    sequence_stride = shape[0] == 1 ? 0 : runs * run_stride;
  }

  int64_t offset(int64_t place, int64_t run) const {
    return place / length * sequence_stride + run * run_stride + place % length * token_stride;
  }

  int64_t length, bytes, runs, token_stride, run_stride, sequence_stride;
};

void infer_pack_tokens(const InferContext& context) {
  const Shape& mask = mask_shape(context, 2);
  Shape shape = context.input(0).shape;
  const size_t axis = token_axis(context.node, shape);
  require_broadcasts_to(axis == 0 ? Shape{shape[0]} : Shape{shape[0], shape[axis]},
                        axis == 0 ? Shape{mask.elements()} : mask);
  shape[0] = 1;
  shape[axis] = count_places(context, 1);
  context.set_output(0, context.input(0).type, shape);
}

void run_pack_tokens(const OpCall& call) {
  const Places places = checked_places(call.inputs[1], call.inputs[2]);
  const TokenRuns from(call.node, call.inputs[0], call.inputs[2].shape());
  std::byte* to = address_of(call.outputs[0]);
  for (int64_t run = 0; run < from.runs; ++run) {
    for (const int64_t place : places) {
      std::memcpy(to, address_of(call.inputs[0]) + from.offset(place, run), from.bytes);
      to += from.bytes;
    }
  }
}

void infer_unpack_tokens(const InferContext& context) {
  const Shape& mask = mask_shape(context, 2);
  Shape shape = context.input(0).shape;
  const size_t axis = token_axis(context.node, shape);
  if (shape[axis] != count_places(context, 1) || (axis != 0 && shape[0] != 1)) {
    invalid("a value of shape {} is not packed", to_string(shape));
  }
  shape[axis] = mask[1];
  shape[0] = axis == 0 ? mask.elements() : mask[0];
  context.set_output(0, context.input(0).type, shape);
}

void run_unpack_tokens(const OpCall& call) {
  const Places places = checked_places(call.inputs[1], call.inputs[2]);
  const Reals mask(call.inputs[2]);
  const bool zeros = call.node.attributes.integer("zeros") != 0;
  const TokenRuns to(call.node, call.outputs[0], call.inputs[2].shape());
  for (int64_t run = 0; run < to.runs; ++run) {
    const std::byte* first = address_of(call.inputs[0]) + run * std::ssize(places) * to.bytes;
    int64_t next = 0;
    for (int64_t place = 0; place < count_of(call.inputs[2]); ++place) {
      const bool listed = next < std::ssize(places) && places[next] == place;
      const std::byte* from = listed ? first + next++ * to.bytes : first;
      std::byte* target = address_of(call.outputs[0]) + to.offset(place, run);
      if (zeros && (!listed || mask[place] == 0)) {
        std::memset(target, 0, to.bytes);
      } else {
        std::memcpy(target, from, to.bytes);
      }
    }
  }
}

void infer_packed_attention(const InferContext& context) {
  require_rank(context, 0, 4, 4);
  require_rank(context, 2, 4, 4);
  const Shape& q = context.input(0).shape;
  const Shape keys{1, count_places(context, 5), q[2], q[3]};
  const Shape values{1, keys[1], q[2], context.input(2).shape[3]};
  shaped_input(context, 0, kFloat32, keys);
  shaped_input(context, 1, kFloat32, keys);
  shaped_input(context, 2, kFloat32, values);
  scalar_input(context, 3, kFloat32);
  const BiasStrides bias(typed_input(context, 4, kFloat32).shape, 4, mask_shape(context, 6));
  if (bias.heads != 1 && bias.heads != q[2]) invalid("its bias is for {} heads", bias.heads);
  context.set_output(0, DataType::Float32, values);
}

void softmax(std::vector<double>& scores, bool zeroes_nan) {
  const double largest = *std::ranges::max_element(scores);
  double sum = 0;
  for (double& score : scores) sum += score = std::exp(score - largest);
  for (double& score : scores) score = zeroes_nan && std::isnan(sum) ? 0 : score / sum;
}

void run_packed_attention(const OpCall& call) {
  const Places places = checked_places(call.inputs[5], call.inputs[6]);
  const Shape& mask = call.inputs[6].shape();
  const Reals q(call.inputs[0]), k(call.inputs[1]), v(call.inputs[2]), bias(call.inputs[4]);
  const BiasStrides strides(call.inputs[4].shape(), 4, mask);
  const int64_t heads = call.inputs[0].shape()[2];
  const int64_t key_size = call.inputs[0].shape()[3];
  const int64_t value_size = call.inputs[2].shape()[3];
  const double scale = number_at(call.inputs[3]);
  std::vector<double> weights;
  for (int64_t row = 0; row < std::ssize(places) * heads; ++row) {
    const int64_t place = places[row / heads];
    const int64_t head = row % heads;
    const Places keys = places_in(places, place / mask[1], mask[1]);
    const int64_t first_key = (keys.data() - places.data()) * heads + head;
    const int64_t bias_row =
        place / mask[1] * strides.sequence + head * strides.head + place % mask[1] * strides.query;
    weights.clear();
    for (int64_t j = 0; j < std::ssize(keys); ++j) {
      double sum = 0;
      for (int64_t i = 0; i < key_size; ++i) {
        sum += q[row * key_size + i] * k[(first_key + j * heads) * key_size + i];
      }
      weights.push_back(sum * scale + bias[bias_row + keys[j] % mask[1] * strides.key]);
    }
    softmax(weights, call.node.attributes.integer("zeroes_nan") != 0);
    for (int64_t i = 0; i < value_size; ++i) {
      double sum = 0;
      for (int64_t j = 0; j < std::ssize(keys); ++j) {
        sum += weights[j] * v[(first_key + j * heads) * value_size + i];
      }
      store(call.outputs[0], row * value_size + i, sum);
    }
  }
}

constexpr OpDef kPackedTokensOps[] = {
    {"KeptTokens", 1, infer_kept_tokens, run_kept_tokens, kVariadic, Trait::None, kPackedDomain},
    {"PackTokens", 1, infer_pack_tokens, run_pack_tokens, 3, Trait::None, kPackedDomain},
    {"PackedAttention", 1, infer_packed_attention, run_packed_attention, 7, Trait::Heavy,
     kPackedDomain},
    {"ProvedShapes", 1, infer_proved_shapes, run_proved_shapes, kVariadic, Trait::ShapeOnly,
     kPackedDomain},
    {"UnpackTokens", 1, infer_unpack_tokens, run_unpack_tokens, 3, Trait::None, kPackedDomain},
};

}  // namespace

std::span<const OpDef> packed_tokens_ops() { return kPackedTokensOps; }

}  // namespace octet
