#include "test/support/random_graph.h"

#include <algorithm>
#include <cmath>

#include "test/support/graph_builder.h"

namespace octet::test {
namespace {

using Ints = std::vector<int64_t>;

// Grows a graph of [N, C, H, W] values by applying random operators to random earlier values.
//
// In a quantized graph, one rounding that goes the other way spreads through later layers, so that
// no tolerance would be both safe and sharp. Its scales and constants are therefore small multiples
// of powers of two. Float arithmetic on those is exact, and the results must be identical.
class Grower {
 public:
  Grower(int seed, bool quantized) : random_(seed), quantized_(quantized) {
    const Shape shape{pick({1, 1, 2, 3}), channels(), between(1, 12), between(1, 12)};
    input_ = numbers(shape, 2);
    keep({g_.input(DataType::Float32, shape), shape});
    for (int64_t count = between(2, 10); count > 0; --count) grow();
    outputs_.push_back(maps_.back().value);
    if (chance(40)) outputs_.push_back(any_map().value);
    if (chance(30)) outputs_.push_back(classifier(maps_.back()));
  }

  Graph graph() const { return g_.finish(outputs_); }
  const Tensor& input() const { return input_; }

 private:
  struct Map {
    ValueId value;
    Shape shape;
  };

  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  bool chance(int percent) { return between(0, 99) < percent; }
  int64_t pick(const Ints& choices) { return choices[between(0, std::ssize(choices) - 1)]; }
  int64_t channels() { return pick({1, 2, 3, 4, 5, 8, 13, 16, 17, 24, 32, 33, 48, 67}); }
  Map any_map() { return chance(60) ? maps_.back() : maps_[between(0, std::ssize(maps_) - 1)]; }

  ValueId ints(const Ints& values) {
    return g_.constant(make_tensor({std::ssize(values)}, values));
  }
  ValueId real(float value) { return g_.constant(make_scalar(value)); }

  Tensor numbers(const Shape& shape, float extent) {
    Tensor tensor = random_floats(random_, shape, -extent, extent);
    if (quantized_) {
      for (float& value : tensor.values<float>()) value = std::round(value * 4) / 4;
    }
    return tensor;
  }

  ValueId round_trip(ValueId value) {
    if (!quantized_) return value;
    if (chance(50)) {  // Otherwise on the latest grid, as around data movement.
      scale_ = std::ldexp(1.0F, static_cast<int>(between(-6, -3)));
      zero_point_ = static_cast<int>(pick({0, 128, between(1, 255)}));
      is_signed_ = chance(25);
    }
    const ValueId scale = real(scale_);
    const ValueId zero_point =
        g_.constant(is_signed_ ? make_scalar(static_cast<int8_t>(zero_point_ - 128))
                               : make_scalar(static_cast<uint8_t>(zero_point_)));
    const ValueId integers = g_.node("QuantizeLinear", {value, scale, zero_point});
    if (chance(3)) outputs_.push_back(integers);
    return g_.node("DequantizeLinear", {integers, scale, zero_point});
  }

  void keep(Map map) { maps_.push_back({round_trip(map.value), map.shape}); }

  // `shape[axis]` is the number of output channels.
  ValueId weights(const Shape& shape, int64_t axis) {
    const auto taps = static_cast<float>(shape.elements()) / static_cast<float>(shape[axis]);
    if (!quantized_) return g_.constant(numbers(shape, 2 / std::sqrt(taps)));
    const Shape each = chance(70) ? Shape{shape[axis]} : Shape{};
    Tensor scales(DataType::Float32, each);
    for (float& scale : scales.values<float>()) {
      scale = std::ldexp(1.0F, -6 - std::ilogb(taps) / 2 - static_cast<int>(between(0, 1)));
    }
    const DataType type = chance(85) ? DataType::Int8 : DataType::UInt8;
    Tensor zero_points(type, each);
    if (type == DataType::UInt8) {
      for (uint8_t& zero : zero_points.values<uint8_t>()) zero = between(126, 130);
    }
    return g_.node("DequantizeLinear",
                   {g_.constant(random_bytes(random_, type, shape)), g_.constant(scales),
                    g_.constant(zero_points)},
                   {{"axis", axis}});
  }

  ValueId activation(ValueId x) {
    switch (between(0, quantized_ ? 4 : 6)) {
      case 0:
      case 1: return g_.node("Relu", {x});
      case 2: return g_.node("Clip", {x, real(chance(50) ? 0 : -1), real(2)});
      case 3: return x;
      case 4: return g_.node("LeakyRelu", {round_trip(x)}, {{"alpha", 0.25F}});
      case 5: return g_.node("HardSwish", {x});
      default: return g_.node("Mul", {x, g_.node("Sigmoid", {x})});
    }
  }

  ValueId channel_affine(ValueId x, int64_t channels) {
    const auto each = [&](const Shape& shape) { return g_.constant(numbers(shape, 1)); };
    // The int8 provider rounds a shift to a whole unit of the sum, which these factors keep exact.
    const auto factors = [&](const Shape& shape) {
      Tensor tensor(DataType::Float32, shape);
      for (float& value : tensor.values<float>())
        value = static_cast<float>(pick({-4, -1, 0, 2, 4, 4})) / 4;
      return quantized_ ? g_.constant(tensor) : each(shape);
    };
    if (chance(25)) return g_.node("Mul", {x, factors({channels, 1, 1})});
    if (chance(33)) return g_.node("Add", {x, each({channels, 1, 1})});
    const ValueId variance =
        g_.constant(make_tensor({channels}, std::vector<float>(channels, 0.75)));
    return g_.node("BatchNormalization",
                   {x, factors({channels}), each({channels}), each({channels}), variance},
                   {{"epsilon", 0.25F}});
  }

  // A random window that fits `shape`, which becomes the output's.
  Attributes window(Shape& shape, Shape& kernel, bool dilates) {
    const bool square = chance(75);
    Ints sizes(2), strides(2), dilations(2), pads(4);
    for (size_t i = 0; i < 2; ++i) {
      const bool same = square && i == 1;
      sizes[i] = same ? sizes[0] : pick({1, 1, 2, 3, 3, 3, 5});
      strides[i] = same ? strides[0] : pick({1, 1, 1, 2});
      dilations[i] = same ? dilations[0] : pick({1, 1, 1, 1, dilates ? 2 : 1});
      const int64_t reach = (sizes[i] - 1) * dilations[i] + 1;
      pads[i] = square ? reach / 2 : between(0, reach - 1);
      pads[i + 2] = std::max(square ? (reach - 1) / 2 : between(0, reach - 1),
                             reach - shape[i + 2] - pads[i]);
      shape[i + 2] = (shape[i + 2] + pads[i] + pads[i + 2] - reach) / strides[i] + 1;
      kernel.push_back(sizes[i]);
    }
    return {
        {"kernel_shape", sizes}, {"strides", strides}, {"dilations", dilations}, {"pads", pads}};
  }

  std::optional<Map> map_like(const Shape& shape, size_t except_axis = 4) {
    std::vector<Map> found;
    for (const Map& map : maps_) {
      Shape other = map.shape;
      if (except_axis < 4) other[except_axis] = shape[except_axis];
      if (other == shape) found.push_back(map);
    }
    if (found.empty()) return std::nullopt;
    return found[between(0, std::ssize(found) - 1)];
  }

  void conv(Map x) {
    const int64_t inputs = x.shape[1];
    const int64_t groups = pick({1, 1, 1, inputs, inputs % 2 == 0 ? 2 : 1});
    int64_t outputs = groups * (groups == inputs && groups > 1 ? pick({1, 1, 2}) : channels());
    if (chance(30)) outputs = inputs;
    x.shape[1] = outputs;
    Shape filter{outputs, inputs / groups};
    Attributes attributes = window(x.shape, filter, true);
    attributes.set("group", groups);
    std::vector<ValueId> operands{x.value, weights(filter, 0)};
    if (chance(70)) operands.push_back(g_.constant(numbers({outputs}, 1)));
    ValueId y = g_.node("Conv", operands, attributes);
    if (chance(25)) y = channel_affine(y, outputs);
    if (const auto residual = map_like(x.shape); residual && chance(60)) {
      y = g_.node("Add", {chance(50) ? round_trip(y) : y, residual->value});
    }
    keep({activation(y), x.shape});
  }

  void pool(Map x) {
    // An average divides by a number that is not a power of two.
    const bool average = !quantized_ && chance(50);
    Shape kernel;
    Attributes attributes = window(x.shape, kernel, false);
    if (average) attributes.set("count_include_pad", between(0, 1));
    move({g_.node(average ? "AveragePool" : "MaxPool", {x.value}, attributes), x.shape});
  }

  // Data movement stays on its input's grid, so it needs no Q of its own.
  void move(const Map& map) { chance(50) ? keep(map) : maps_.push_back(map); }

  void concat(Map x) {
    const size_t axis = chance(85) ? 1 : 2;
    std::vector<ValueId> parts{x.value};
    for (int64_t count = between(1, 2); count > 0; --count) {
      const Map part = *map_like(x.shape, axis);
      parts.push_back(part.value);
      x.shape[axis] += part.shape[axis];
    }
    keep({g_.node("Concat", parts, {{"axis", static_cast<int64_t>(axis)}}), x.shape});
  }

  void split(Map x) {
    if (x.shape[1] < 2) return;
    const int64_t first = between(1, x.shape[1] - 1);
    const Ints sizes{first, x.shape[1] - first};
    const std::vector<ValueId> parts =
        chance(50)
            ? g_.node_with_outputs(2, "Split", {x.value, ints(sizes)}, {{"axis", int64_t{1}}})
            : std::vector{g_.node("Slice", {x.value, ints({0}), ints({first}), ints({1})}),
                          g_.node("Slice", {x.value, ints({first}), ints({INT64_MAX}), ints({1})})};
    for (size_t i = 0; i < 2; ++i) {
      x.shape[1] = sizes[i];
      move({parts[i], x.shape});
    }
  }

  void shuffle(const Map& x) {
    const Shape& s = x.shape;
    if (s[1] % 2 != 0) return;
    ValueId y = g_.node("Reshape", {x.value, ints({s[0], 2, s[1] / 2, s[2], s[3]})});
    y = g_.node("Transpose", {y}, {{"perm", Ints{0, 2, 1, 3, 4}}});
    move({g_.node("Reshape", {y, ints({s[0], s[1], s[2], s[3]})}), s});
  }

  void resample(Map x) {
    if (x.shape[2] * x.shape[3] > 64) {
      std::swap(x.shape[2], x.shape[3]);
      return move({g_.node("Transpose", {x.value}, {{"perm", Ints{0, 1, 3, 2}}}), x.shape});
    }
    if (chance(50)) {
      x.shape[2] += 1;
      x.shape[3] += 2;
      return move({g_.node("Pad", {x.value, ints({0, 0, 0, 1, 0, 0, 1, 1})}), x.shape});
    }
    x.shape[2] *= 2;
    x.shape[3] *= 2;
    const ValueId scales = g_.constant(make_tensor<float>({4}, {1, 1, 2, 2}));
    move({g_.node("Resize", {x.value, ValueId::None, scales}), x.shape});
  }

  // Squeeze and excite.
  void gate(const Map& x) {
    ValueId y = round_trip(g_.node(quantized_ ? "GlobalMaxPool" : "GlobalAveragePool", {x.value}));
    y = round_trip(g_.node("Conv", {y, weights({x.shape[1], x.shape[1], 1, 1}, 0)}));
    y = round_trip(g_.node("HardSigmoid", {y}, {{"alpha", 0.25F}}));
    keep({g_.node("Mul", {y, x.value}), x.shape});
  }

  ValueId classifier(const Map& x) {
    const ValueId features = g_.node("Flatten", {g_.node("GlobalMaxPool", {x.value})});
    const int64_t classes = channels();
    const ValueId bias = g_.constant(numbers({classes}, 1));
    if (chance(50)) {
      return g_.node("Add",
                     {g_.node("MatMul", {features, weights({x.shape[1], classes}, 1)}), bias});
    }
    return round_trip(g_.node("Gemm", {features, weights({classes, x.shape[1]}, 0), bias},
                              {{"transB", int64_t{1}}}));
  }

  void grow() {
    const Map x = any_map();
    switch (between(0, 13)) {
      case 0: return pool(x);
      case 1:
      case 2: return concat(x);
      case 3: return split(x);
      case 4: return shuffle(x);
      case 5: return resample(x);
      case 6: return gate(x);
      case 7: return keep({activation(channel_affine(x.value, x.shape[1])), x.shape});
      case 8: {
        const char* op_type = chance(70) ? "Add" : "Mul";
        return keep({activation(g_.node(op_type, {x.value, map_like(x.shape)->value})), x.shape});
      }
      default: return conv(x);
    }
  }

  std::mt19937 random_;
  bool quantized_;
  GraphBuilder g_;
  Tensor input_;
  std::vector<Map> maps_;
  std::vector<ValueId> outputs_;
  float scale_ = 1.0F / 32;
  int zero_point_ = 128;
  bool is_signed_ = false;
};

}  // namespace

RandomGraph random_graph(int seed, bool quantized) {
  const Grower grower(seed, quantized);
  return {grower.graph(), grower.input()};
}

}  // namespace octet::test
