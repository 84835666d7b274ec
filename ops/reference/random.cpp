// Operators that draw random numbers. With a `seed`, every run draws the same ones.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>
#include <random>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"

namespace octet {
namespace {

// The standard fixes the engine's output but not the distributions', so those are written here.
class Generator {
 public:
  explicit Generator(uint32_t seed) : engine_(seed) {}
  explicit Generator(const Node& node)
      : engine_(node.attributes.has("seed") ? std::bit_cast<uint32_t>(node.attributes.real("seed"))
                                            : std::random_device()()) {}

  /// In [0, 1), even as a float.
  double uniform() { return std::ldexp(static_cast<double>(engine_() >> 8), -24); }

  /// In [0, 1), with 53 bits: the numbers of NumPy's `RandomState`.
  double fine_uniform() {
    const uint64_t high = engine_() >> 5;
    return static_cast<double>(high << 26 | engine_() >> 6) * 0x1p-53;
  }

  double normal() {
    const double radius = std::sqrt(-2 * std::log(1 - uniform()));
    return radius * std::cos(2 * std::numbers::pi * uniform());
  }

 private:
  std::mt19937 engine_;
};

void infer_shaped(const InferContext& c) {
  c.set_output(0, type_attribute(c.node, "dtype", DataType::Float32),
               c.node.attributes.integers("shape"));
}

void infer_like(const InferContext& c) {
  c.set_output(0, type_attribute(c.node, "dtype", c.input(0).type), c.input(0).shape);
}

void run_uniform(const OpCall& call) {
  Generator generator(call.node);
  const double low = call.node.attributes.real("low", 0.f);
  const double high = call.node.attributes.real("high", 1.f);
  for (int64_t i = 0; i < count_of(call.outputs[0]); ++i) {
    store(call.outputs[0], i, low + (high - low) * generator.uniform());
  }
}

void run_normal(const OpCall& call) {
  Generator generator(call.node);
  const double mean = call.node.attributes.real("mean", 0.f);
  const double scale = call.node.attributes.real("scale", 1.f);
  for (int64_t i = 0; i < count_of(call.outputs[0]); ++i) {
    store(call.outputs[0], i, mean + scale * generator.normal());
  }
}

void run_bernoulli(const OpCall& call) {
  Generator generator(call.node);
  for (int64_t i = 0; i < count_of(call.outputs[0]); ++i) {
    store(call.outputs[0], i, generator.uniform() < Reals(call.inputs[0])[i] ? 1.0 : 0.0);
  }
}

void infer_multinomial(const InferContext& c) {
  const Shape& shape = typed_input(c, 0, kFloats).shape;
  require_rank(c, 0, 2, 2);
  if (shape[1] == 0) invalid("there are no classes to draw from");
  c.set_output(0, type_attribute(c.node, "dtype", DataType::Int32),
               {shape[0], positive_attribute(c.node, "sample_size", 1)});
}

void run_multinomial(const OpCall& call) {
  Generator generator(call.node);
  const int64_t classes = call.inputs[0].shape()[1];
  const int64_t draws = call.outputs[0].shape()[1];
  Tensor scratch(DataType::Float64, {classes});
  const std::span<double> sums = scratch.values<double>();
  for (int64_t row = 0; row < call.inputs[0].shape()[0]; ++row) {
    read_run(call.inputs[0], row * classes, 1, classes, sums.data());
    const double largest = *std::max_element(sums.begin(), sums.end());
    double total = 0;
    for (double& sum : sums) sum = total += std::exp(sum - largest);
    for (int64_t i = 0; i < draws; ++i) {
      const auto drawn =
          std::upper_bound(sums.begin(), sums.end() - 1, generator.uniform() * total);
      store<int64_t>(call.outputs[0], row * draws + i, drawn - sums.begin());
    }
  }
}

void infer_dropout(const InferContext& c) {
  const TensorInfo& x = typed_input(c, 0, kFloats);
  if (c.has_input(1)) scalar_input(c, 1, kFloats);
  if (c.has_input(2)) scalar_input(c, 2, kBool);
  c.node.attributes.integer("seed", 0);
  c.set_output(0, x.type, x.shape);
  c.set_output(1, DataType::Bool, x.shape);
}

void run_dropout(const OpCall& call) {
  if (!call.has_input(2) || Integers(call.inputs[2])[0] == 0) {
    if (call.has_output(0)) convert_elements(call.inputs[0], call.outputs[0]);
    if (call.has_output(1)) fill_elements(call.outputs[1], 1);
    return;
  }
  const double ratio = call.has_input(1) ? Reals(call.inputs[1])[0] : 0.5;
  if (!(ratio >= 0 && ratio < 1)) {
    fail(ErrorCode::InvalidArgument, "the ratio is {}, but must be at least 0 and below 1", ratio);
  }
  const Attributes& attributes = call.node.attributes;
  Generator generator(attributes.has("seed") ? static_cast<uint32_t>(attributes.integer("seed"))
                                             : std::random_device()());
  for (int64_t i = 0; i < count_of(call.inputs[0]); ++i) {
    const double kept = generator.fine_uniform() >= ratio ? 1 : 0;
    if (call.has_output(0))
      store(call.outputs[0], i, Reals(call.inputs[0])[i] * kept / (1 - ratio));
    if (call.has_output(1)) store(call.outputs[1], i, kept);
  }
}

constexpr OpDef kOps[] = {
    {"Bernoulli", 15, infer_like, run_bernoulli, 1, Trait::Random},
    {"Dropout", 12, infer_dropout, run_dropout, 3, Trait::Random | Trait::KeepsType},
    {"Multinomial", 7, infer_multinomial, run_multinomial, 1, Trait::Random},
    {"RandomNormal", 1, infer_shaped, run_normal, 0, Trait::Random},
    {"RandomNormalLike", 1, infer_like, run_normal, 1, Trait::Random},
    {"RandomUniform", 1, infer_shaped, run_uniform, 0, Trait::Random},
    {"RandomUniformLike", 1, infer_like, run_uniform, 1, Trait::Random},
};

}  // namespace

std::span<const OpDef> random_ops() { return kOps; }

}  // namespace octet
