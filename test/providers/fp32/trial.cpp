#include "test/providers/fp32/trial.h"

#include <doctest/doctest.h>

#include <cmath>
#include <cstring>

#include "session/engine.h"
#include "test/support/guarded_buffer.h"
#include "test/support/isas.h"

namespace octet::test {
namespace {

/// A copy whose last byte is followed by a page that cannot be touched.
Tensor guarded(const Tensor& tensor) {
  const auto buffer = std::make_shared<GuardedBuffer>(tensor.data(), tensor.size_bytes());
  return Tensor::view(tensor.type(), tensor.shape(), buffer->data(), buffer);
}

std::vector<Tensor> run_guarded(const Engine& engine, const std::vector<Tensor>& feeds,
                                const std::vector<Tensor>& like) {
  std::vector<Tensor> results;
  for (const Tensor& tensor : like) {
    results.push_back(guarded(tensor));
    std::memset(results.back().data(), 0x7f, tensor.size_bytes());
  }
  engine.run(feeds, results);
  return results;
}

std::string fp32_kernels(const Engine& engine, const std::vector<Tensor>& feeds) {
  std::string names;
  for (const StepInfo& step : engine.steps(feeds)) {
    if (step.provider != "fp32") continue;
    if (!names.empty()) names += ' ';
    names +=
        step.kernel == "in_place" ? step.kernel : step.kernel.substr(0, step.kernel.rfind('_'));
  }
  return names;
}

double largest_finite(const Tensor& tensor) {
  float largest = 0;
  for (const float value : tensor.values<float>()) {
    if (std::isfinite(value)) largest = std::max(largest, std::abs(value));
  }
  return largest;
}

bool same_bits(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

Tensor batch_entry(const Tensor& batch, int64_t index) {
  Shape shape = batch.shape();
  shape[0] = 1;
  return Tensor::view(batch.values<float>().data() + index * shape.elements(), shape);
}

}  // namespace

int64_t pick(std::mt19937& random, int64_t low, int64_t high) {
  return low + static_cast<int64_t>(random() % (high - low + 1));
}

int64_t one_of(std::mt19937& random, const Ints& choices) {
  return choices[random() % choices.size()];
}

ValueId Trial::feed(const Tensor& tensor) {
  feeds_.push_back(guarded(tensor));
  return input(tensor.type(), tensor.shape());
}

ValueId Trial::plain(const Shape& shape, float low, float high) {
  return feed(random_floats(random_, shape, low, high));
}

ValueId Trial::channels_last(const Shape& shape) {
  const auto rank = static_cast<int64_t>(shape.size());
  Shape stored{shape[0]};
  Ints permutation{0, rank - 1};
  for (int64_t axis = 2; axis < rank; ++axis) {
    stored.push_back(shape[axis]);
    permutation.push_back(axis - 1);
  }
  stored.push_back(shape[1]);
  return node("Transpose", {plain(stored)}, {{"perm", permutation}});
}

ValueId Trial::either_layout(const Shape& shape) {
  return shape.size() > 2 && pick(random_, 0, 1) ? channels_last(shape) : plain(shape);
}

ValueId Trial::weights(const Shape& shape, float low, float high) {
  return constant(guarded(random_floats(random_, shape, low, high)));
}

ValueId Trial::scalar(float value) { return constant(make_scalar(value)); }

ValueId Trial::list(const Ints& values) {
  return constant(make_tensor({std::ssize(values)}, values));
}

ValueId Trial::batch_norm(ValueId x, int64_t channels) {
  return node("BatchNormalization", {x, weights({channels}), weights({channels}),
                                     weights({channels}), weights({channels}, 0.5f, 2)});
}

void Trial::check(const std::vector<ValueId>& outputs, const std::string& kernels,
                  double tolerance) const {
  const Graph graph = finish(outputs);
  const auto expected = Engine(graph, {.threads = 1, .optimize = false}).run(feeds_);
  for (const Isa isa : isas_to_try(
           {Isa::AvxVnni, Isa::Avx512Vnni, Isa::Amx, Isa::Neon, Isa::NeonDot, Isa::NeonI8mm})) {
    INFO(to_string(isa));
    const Engine engine(graph, {.threads = 1, .isa = isa});
    CHECK(fp32_kernels(engine, feeds_) == kernels);
    const auto alone = run_guarded(engine, feeds_, expected);
    const auto shared = run_guarded(Engine(graph, {.threads = 3, .isa = isa}), feeds_, expected);
    for (size_t i = 0; i < expected.size(); ++i) {
      const double allowed = tolerance * std::max(1.0, largest_finite(expected[i]));
      CHECK(max_difference(alone[i], expected[i]) <= allowed);
      CHECK(same_bits(alone[i], shared[i]));
    }
  }
  if (!rotates_isas()) check_same_on_every_isa(outputs);
}

void Trial::check_same_on_every_isa(const std::vector<ValueId>& outputs) const {
  Trial quantized = *this;
  quantized.node("QuantizeLinear", {quantized.scalar(1), quantized.scalar(1)});
  const Graph graph = quantized.finish(outputs);
  const auto portable = Engine(graph, {.threads = 1, .isa = Isa::Portable}).run(feeds_);
  for (const Isa isa : supported_isas()) {
    if (isa != Isa::Avx2 && isa != Isa::Avx512) continue;
    INFO(to_string(isa), " against portable");
    const auto results = Engine(graph, {.threads = 1, .isa = isa}).run(feeds_);
    for (size_t i = 0; i < results.size(); ++i) CHECK(max_difference(results[i], portable[i]) == 0);
  }
}

void Trial::check_batch_independence(ValueId output) const {
  for (const Isa isa : supported_isas()) {
    INFO(to_string(isa));
    const Engine engine(finish({output}), {.threads = 2, .isa = isa});
    const Tensor together = engine.run(feeds_)[0];
    for (int64_t index = 0; index < together.shape()[0]; ++index) {
      std::vector<Tensor> entry;
      for (const Tensor& batch : feeds_) entry.push_back(batch_entry(batch, index));
      CHECK(same_bits(engine.run(entry)[0], batch_entry(together, index)));
    }
  }
}

}  // namespace octet::test
