#include "test/providers/int8/trial.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "ops/passes/passes.h"
#include "session/engine.h"
#include "session/matching.h"
#include "test/support/guarded_buffer.h"
#include "test/support/isas.h"

namespace octet::test {
namespace {

Tensor byte_scalar(const Scale& scale) {
  return scale.type == DataType::Int8 ? make_scalar(static_cast<int8_t>(scale.zero_point))
                                      : make_scalar(static_cast<uint8_t>(scale.zero_point));
}

std::shared_ptr<ThreadPool> pool_of(int threads) {
  static const auto kOne = make_thread_pool(1);
  static const auto kThree = make_thread_pool(3);
  return threads == 1 ? kOne : kThree;
}

bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.shape() == b.shape() && std::memcmp(a.data(), b.data(), a.size_bytes()) == 0;
}

void check_steps(const std::vector<StepInfo>& steps, const Expect& expect, Isa isa) {
  int computing = 0;
  std::string kernels;
  for (const StepInfo& step : steps) {
    kernels += step.kernel + " ";
    if (step.ops.empty() || step.kernel == "view" || step.kernel == "in_place") continue;
    INFO(step.ops[0], ": ", step.reason);
    CHECK(step.provider == "int8");
    ++computing;
  }
  INFO(kernels);
  const bool tiled = (isa == Isa::Amx || isa == Isa::NeonI8mm) && expect.on_matrix_unit;
  const bool direct = isa == Isa::NeonDot && expect.kernel == "winograd";
  CHECK(kernels.find(tiled ? "gemm_tiles" : direct ? "gemm" : expect.kernel) != std::string::npos);
  if (expect.steps >= 0) CHECK(computing == expect.steps);
}

/// Runs a step alone between guard pages. Operands that may have gaps between pixels get them,
/// and the gaps must stay as they were.
void run_guarded(const Graph& graph, const Claim& claim, const Kernel& kernel, ThreadPool& pool) {
  constexpr int64_t kGap = 5;
  std::vector<GuardedBuffer> memory;
  std::vector<Buffer> buffers;
  std::vector<Operand> operands = claim.inputs;
  operands.insert(operands.end(), claim.outputs.begin(), claim.outputs.end());
  for (const Operand& operand : operands) {
    if (operand.value == ValueId::None) {
      memory.emplace_back(0);
      buffers.emplace_back();
      continue;
    }
    const Value& value = graph[operand.value];
    const int64_t channels = value.shape->size() > 1 ? (*value.shape)[1] : 1;
    const int64_t gaps = operand.strided ? (value.shape->elements() / channels - 1) * kGap : 0;
    memory.emplace_back((value.shape->elements() + gaps) * element_size(value.type));
    std::memset(memory.back().data(), 0x3c, memory.back().size());
    if (value.constant.defined()) {
      std::memcpy(memory.back().data(), value.constant.data(), value.constant.size_bytes());
    }
    buffers.push_back({memory.back().data(), channels + (operand.strided ? kGap : 0)});
  }
  const size_t thread_bytes = (kernel.needs.thread_scratch + 63) / 64 * 64;
  const GuardedBuffer shared((kernel.needs.shared_scratch + 63) / 64 * 64);
  const GuardedBuffer own(thread_bytes * pool.threads());
  const std::span<const Buffer> all(buffers);
  kernel.run({all.first(claim.inputs.size()), all.subspan(claim.inputs.size()), pool, shared.data(),
              own.data(), thread_bytes});

  bool gaps_kept = true;
  for (size_t i = claim.inputs.size(); i < operands.size(); ++i) {
    const size_t width = element_size(graph[operands[i].value].type);
    const size_t stride = buffers[i].pixel_stride * width;
    for (size_t end = stride; operands[i].strided && end <= memory[i].size(); end += stride) {
      const std::byte* gap = memory[i].data() + end - kGap * width;
      gaps_kept &= gap[0] == std::byte{0x3c} && gap[kGap * width - 1] == std::byte{0x3c};
    }
  }
  CHECK(gaps_kept);
}

void check_bounds(Graph graph, const std::vector<Tensor>& feeds, const SessionOptions& options) {
  expand_operators(graph);
  simplify(graph);
  normalize_quantization(graph);
  std::vector<TensorInfo> inputs;
  for (const Tensor& feed : feeds) inputs.push_back({feed.type(), feed.shape()});
  Graph specialized = specialize(graph, inputs);
  Environment environment;
  environment.options = options;
  environment.budget = std::make_shared<MemoryBudget>(0);
  ShapeTable shapes(graph);
  shapes.update(inputs);
  SharedTails tails;
  Matching matching(shapes, environment, {.fixed_shapes = true}, tails);
  const auto& kernels = matching.bind(shapes);
  for (size_t i = 0; i < kernels.size(); ++i) {
    // Layout conversions have no nodes.
    const Claim& claim = matching.steps[i].claim;
    if (kernels[i] && !claim.nodes.empty())
      run_guarded(specialized, claim, *kernels[i], *options.thread_pool);
  }
}

}  // namespace

Scale Trial::scale(float size, DataType type) {
  const int zero_point = one_of({0, 255, 128, between(0, 255), between(100, 150)});
  return {size, zero_point - (type == DataType::Int8 ? 128 : 0), type};
}

ValueId Trial::feed(Tensor tensor) {
  feeds_.push_back(std::move(tensor));
  return input(feeds_.back().type(), feeds_.back().shape());
}

ValueId Trial::quantize(ValueId real, const Scale& scale) {
  return node("QuantizeLinear",
              {real, constant(make_scalar(scale.scale)), constant(byte_scalar(scale))});
}

ValueId Trial::dequantize(ValueId bytes, const Scale& scale) {
  return node("DequantizeLinear",
              {bytes, constant(make_scalar(scale.scale)), constant(byte_scalar(scale))});
}

ValueId Trial::activation(const Shape& shape, const Scale& scale) {
  return dequantize(feed(random_bytes(random, scale.type, shape)), scale);
}

ValueId Trial::image(const Shape& shape, const Scale& scale) {
  const ValueId pooled = node("MaxPool", {activation(shape, scale)},
                              {{"kernel_shape", std::vector<int64_t>(shape.size() - 2, 1)}});
  return round_trip(pooled, scale);
}

ValueId Trial::weights(Tensor bytes, const std::vector<float>& scales, int64_t axis,
                       bool zero_points) {
  const Shape shape = scales.size() == 1 ? Shape{} : Shape{std::ssize(scales)};
  Tensor zeros = random_bytes(random, bytes.type(), shape);
  if (!zero_points) {
    std::memset(zeros.data(), bytes.type() == DataType::UInt8 ? 128 : 0, zeros.size());
  }
  return node("DequantizeLinear",
              {constant(std::move(bytes)), constant(make_tensor(shape, scales)), constant(zeros)},
              {{"axis", axis}});
}

ValueId Trial::integers(const std::vector<int64_t>& values) {
  return constant(make_tensor({std::ssize(values)}, values));
}

void Trial::check(const std::vector<ValueId>& outputs, const Expect& expect) {
  const Graph graph = finish(outputs);
  const std::vector<Tensor> expected = Engine(graph, {.threads = 1, .optimize = false}).run(feeds_);
  std::vector<Tensor> first;
  for (const Isa isa : isas_to_try({Isa::Avx512})) {
    for (const int threads : {1, 3}) {
      INFO(to_string(isa), " with ", threads, " threads");
      const SessionOptions options{.isa = isa, .thread_pool = pool_of(threads)};
      const Engine engine(graph, options);
      check_steps(engine.steps(feeds_), expect, isa);
      const std::vector<Tensor> results = engine.run(feeds_);
      if (first.empty()) first = results;
      CHECK(std::equal(results.begin(), results.end(), first.begin(), same_bytes));
      if (threads == 1) check_bounds(graph, feeds_, options);
    }
  }
  for (size_t i = 0; i < first.size(); ++i) {
    const Tensor zeros(expected[i].type(), expected[i].shape());
    const bool real = zeros.type() == DataType::Float32;
    const double unit = real ? max_difference(expected[i], zeros) : 1;
    CHECK(max_difference(first[i], expected[i]) <= expect.tolerance * unit);
    const auto* bytes = static_cast<const uint8_t*>(first[i].data());
    const auto size = static_cast<double>(first[i].size_bytes());
    const int differing = std::inner_product(bytes, bytes + first[i].size_bytes(),
                                             static_cast<const uint8_t*>(expected[i].data()), 0,
                                             std::plus(), std::not_equal_to());
    CHECK(differing <= expect.differing * size + 3);
  }
}

}  // namespace octet::test
