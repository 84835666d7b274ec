#pragma once

// A product of activations and constant weights. Gemm and MatMul are 1x1 convolutions here.

#include <memory>
#include <string>
#include <vector>

#include "ops/params/panels.h"
#include "providers/common/plane_window.h"
#include "providers/int8/epilogue.h"

namespace octet::int8 {

struct ProductShape {
  int64_t batch = 1;
  int64_t groups = 1;
  int64_t input_channels = 0;   ///< Over all groups.
  int64_t output_channels = 0;  ///< Over all groups.
  WindowAxis y;
  WindowAxis x;

  int64_t taps() const { return y.kernel * x.kernel; }
  /// The number of products in each sum.
  int64_t depth() const { return input_channels / groups * taps(); }
  bool depthwise() const {
    return groups > 1 && input_channels == groups && output_channels == groups;
  }
  int64_t output_pixels() const { return batch * y.output * x.output; }
};

/// Weights as the file has them. They are read as signed, unsigned ones less 128.
struct Filter {
  Tensor tensor;
  int64_t output_stride = 0;
  /// Between positions of the depth, which runs over input channels and then taps. One of the two
  /// strides is 1.
  int64_t depth_stride = 1;
  /// By output channel, shifted like the weights; empty if all are 0.
  std::vector<int32_t> zero_points;
  /// If the tensor was packed at load. It is then signed, and only a `ByteMatrix` can be made of
  /// it.
  std::optional<PanelLayout> panels = std::nullopt;

  uint8_t flip() const { return tensor.type() == DataType::UInt8 ? 128 : 0; }
  int8_t at(int64_t output, int64_t depth) const {
    const auto* bytes = static_cast<const uint8_t*>(tensor.data());
    return static_cast<int8_t>(bytes[output * output_stride + depth * depth_stride] ^ flip());
  }
  int32_t zero_point(int64_t output) const { return zero_points.empty() ? 0 : zero_points[output]; }
  /// What a packing recipe must say about the filter besides its tensor.
  std::string recipe() const;
};

/// For each output channel, over its weights less their zero point.
struct FilterSums {
  std::vector<int64_t> total;
  std::vector<int64_t> magnitude;
};

std::shared_ptr<const FilterSums> filter_sums(Target& context, const ProductShape& shape,
                                              const Filter& filter);

struct ProductRun {
  const KernelArgs& args;
  Rows<const uint8_t> input;
  uint8_t input_zero_point;
  const Destination& destination;
};

/// One way to compute the sums. All give the same ones.
class Product {
 public:
  virtual ~Product() = default;
  virtual std::string name() const = 0;
  virtual size_t thread_scratch() const = 0;
  virtual void run(const ProductRun& run) const = 0;
};

struct ByteMatrix;
struct DenseWeights;

struct ProductSpec {
  Target& context;
  const Kernels& kernels;
  const ProductShape& shape;
  const Filter& filter;
  const FilterSums& sums;
  const Epilogue& epilogue;
  /// From `prepare_pointwise`, or null.
  const DenseWeights* pointwise = nullptr;
  const ByteMatrix* matrix = nullptr;  ///< If the weights are kept as one.
};

/// Packs the weights of a product that has one tap and no padding, whose layout does not depend on
/// the sizes, so that binding need not look for them. Those of a `ByteMatrix` are shared, and give
/// null unless they suit the dense kernel.
std::shared_ptr<const DenseWeights> prepare_pointwise(const ProductSpec& spec);

/// Takes any shape.
std::unique_ptr<Product> make_dense_conv(const ProductSpec& spec);
/// Each of these gives null for a shape that it does not take, or on which it would be slower.
std::unique_ptr<Product> make_row_product(const ProductSpec& spec);
std::unique_ptr<Product> make_depthwise_conv(const ProductSpec& spec);
std::unique_ptr<Product> make_grouped_conv(const ProductSpec& spec);
std::unique_ptr<Product> make_winograd_conv(const ProductSpec& spec);
std::unique_ptr<Product> make_zoned_conv(const ProductSpec& spec);

/// How many threads a step of so many multiply-adds is worth.
int useful_threads(const Target& context, int64_t multiply_adds);

/// Calls `task(index, thread)` for each index, on the pool if `parallel`.
template <typename Task>
void run_tasks(ThreadPool& pool, bool parallel, int64_t tasks, const Task& task) {
  if (parallel) return pool.parallel_for(tasks, task);
  for (int64_t index = 0; index < tasks; ++index) task(index, 0);
}

}  // namespace octet::int8
