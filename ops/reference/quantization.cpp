// QuantizeLinear, DequantizeLinear and DynamicQuantizeLinear, at every granularity.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"
#include "ops/params/dynamic_range.h"
#include "runtime/half.h"

namespace octet {
namespace {

constexpr Types kQuantized = kNibbles | kBytes | only(DataType::Int16) | only(DataType::UInt16);

/// The input as [outer, length, inner], where `block` neighbours along the middle share a scale.
struct Granularity {
  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t block;
  bool blocked;  ///< Whether scales vary along the outer and inner axes too.
};

Granularity granularity_of(const Node& node, const Shape& x, const Shape& scale) {
  const int64_t block = node.attributes.integer("block_size", 0);
  if (block < 0) invalid("attribute 'block_size' is negative");
  if (scale.elements() == 1) return {1, 1, x.elements(), 1, false};
  const size_t axis = axis_attribute(node, x.size(), 1);
  Shape expected = {x[axis]};
  if (block > 0) {
    expected = x;
    expected[axis] = ceil_divide(x[axis], block);
  }
  if (scale != expected) {
    invalid("the scale has the shape {}, but axis {} of the input {} needs {}", to_string(scale),
            axis, to_string(x), to_string(expected));
  }
  const AxisSplit split(x, axis);
  return {split.outer, split.length, split.inner,
          std::max<int64_t>(1, std::min(block, split.length)), block > 0};
}

/// Checks the scale and zero point, and describes the output.
void describe_conversion(const InferContext& context, DataType result) {
  const Shape& x = context.input(0).shape;
  const Shape& scale = context.input(1).shape;
  granularity_of(context.node, x, scale);
  if (context.has_input(2)) {
    const Shape& zero_point = context.inputs[2].shape;
    if (zero_point != scale && (zero_point.elements() != 1 || scale.elements() != 1)) {
      invalid("the zero point has the shape {}, but the scale has {}", to_string(zero_point),
              to_string(scale));
    }
  }
  context.set_output(0, result, x);
}

/// Writes `function(x, scale, zero point)` of each element.
template <typename Real, typename Function>
void convert(const Tensor& x, const Tensor& scale, const Tensor* zero_point,
             const Granularity& grain, Tensor& y, Function function) {
  Real values[kChunk];
  Real scales[kChunk];
  Real zero_points[kChunk] = {};
  const auto convert_runs = [&](Runs run, int64_t first, int64_t first_scale) {
    for (; run; run.next()) {
      const int64_t count = run.length();
      const int64_t at = first_scale + run.offset(1);
      const int64_t parameters = run.step(1) == 0 ? 1 : count;
      read_run(x, first + run.offset(0), 1, count, values);
      read_run(scale, at, run.step(1), parameters, scales);
      if (zero_point) read_run(*zero_point, at, run.step(1), parameters, zero_points);
      if (parameters == 1) {
        for (int64_t i = 0; i < count; ++i) values[i] = function(values[i], *scales, *zero_points);
      } else {
        for (int64_t i = 0; i < count; ++i) {
          values[i] = function(values[i], scales[i], zero_points[i]);
        }
      }
      write_run(y, first + run.offset(0), count, values);
    }
  };
  const auto [outer, length, inner, block, blocked] = grain;
  if (!blocked) {
    const Shape shape = {outer, length, inner};
    return convert_runs(Runs(shape, {dense_strides(shape), {0, 1, 0}}, kChunk), 0, 0);
  }
  const int64_t whole = length / block;
  const Shape strides = {block * inner, inner, 1};
  const Runs whole_blocks({whole, block, inner}, {strides, {inner, 0, 1}}, kChunk);
  const Runs short_block({1, length % block, inner}, {strides, {inner, 0, 1}}, kChunk);
  for (int64_t i = 0; i < outer; ++i) {
    const int64_t first_block = i * ceil_divide(length, block);
    convert_runs(whole_blocks, i * length * inner, first_block * inner);
    convert_runs(short_block, (i * length + whole * block) * inner, (first_block + whole) * inner);
  }
}

/// The nearest value of a float type.
double rounded_to(DataType type, double value) {
  const auto single = static_cast<float>(value);
  if (type == DataType::Float16) return static_cast<float>(Float16(single));
  if (type == DataType::BFloat16) return static_cast<float>(BFloat16(single));
  return type == DataType::Float64 ? value : single;
}

std::pair<float, float> range_of(DataType type) {
  switch (type) {
    case DataType::UInt4: return {0, 15};
    case DataType::Int4: return {-8, 7};
    case DataType::UInt8: return {0, UINT8_MAX};
    case DataType::Int8: return {INT8_MIN, INT8_MAX};
    case DataType::UInt16: return {0, UINT16_MAX};
    default: return {INT16_MIN, INT16_MAX};
  }
}

/// Rounds ties to even, and only then adds the zero point. NaN becomes the lowest value, as in
/// ONNX Runtime.
template <typename Real>
Real level_of(Real quotient, Real zero_point, std::pair<float, float> range) {
  // A sum this large has no fraction bits, so adding it rounds, with no call to the C library.
  constexpr Real kRounder = Real{1.5} / std::numeric_limits<Real>::epsilon();
  const Real level = quotient + kRounder - kRounder + zero_point;
  return std::min<Real>(std::max<Real>(range.first, level), range.second);
}

void quantize_elements(const Tensor& x, const Tensor& scale, const Tensor* zero_point,
                       const Granularity& grain, DataType precision, Tensor& y) {
  const std::pair range = range_of(y.type());
  if (precision == DataType::Float32) {
    return convert<float>(x, scale, zero_point, grain, y, [=](float value, float step, float zero) {
      return level_of(value / step, zero, range);
    });
  }
  convert<double>(x, scale, zero_point, grain, y, [=](double value, double step, double zero) {
    const double quotient = rounded_to(precision, value) / rounded_to(precision, step);
    return level_of(rounded_to(precision, quotient), zero, range);
  });
}

DataType precision_of(const Node& node, DataType scale) {
  const DataType type =
      type_attribute(node, "precision", contains(kFloats, scale) ? scale : DataType::Float32);
  if (!contains(kFloats, type)) invalid("attribute 'precision' must name a float type");
  return type;
}

void infer_quantize(const InferContext& context) {
  constexpr Types kReal = kFloats | only(DataType::Int32);
  typed_input(context, 0, kReal);
  precision_of(context.node, typed_input(context, 1, kReal).type);
  const bool has_zero_point = context.has_input(2);
  const DataType implied =
      has_zero_point ? typed_input(context, 2, kQuantized).type : DataType::UInt8;
  const DataType type = type_attribute(context.node, "output_dtype", implied);
  if (has_zero_point && type != implied) {
    invalid("attribute 'output_dtype' is {}, but the zero point is {}", to_string(type),
            to_string(implied));
  }
  if (!contains(kQuantized, type)) invalid("cannot quantize to {}", to_string(type));
  describe_conversion(context, type);
}

void run_quantize(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& scale = call.inputs[1];
  quantize_elements(x, scale, elements_of(call, 2),
                    granularity_of(call.node, x.shape(), scale.shape()),
                    precision_of(call.node, scale.type()), call.outputs[0]);
}

void infer_dequantize(const InferContext& context) {
  const DataType stored = typed_input(context, 0, kQuantized | only(DataType::Int32)).type;
  if (context.has_input(2)) typed_input(context, 2, only(stored));
  const DataType type =
      type_attribute(context.node, "output_dtype", typed_input(context, 1, kFloats).type);
  if (!contains(kFloats, type)) invalid("cannot dequantize to {}", to_string(type));
  describe_conversion(context, type);
}

void run_dequantize(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& scale = call.inputs[1];
  const Granularity grain = granularity_of(call.node, x.shape(), scale.shape());
  Tensor& y = call.outputs[0];
  // An int32 is rounded to float before it is scaled, as float kernels do.
  const auto scaled = [](auto value, auto step, auto zero) {
    return static_cast<float>(value - zero) * step;
  };
  if (x.type() == DataType::Int32 || y.type() == DataType::Float64) {
    return convert<double>(x, scale, elements_of(call, 2), grain, y, scaled);
  }
  convert<float>(x, scale, elements_of(call, 2), grain, y, scaled);
}

void infer_dynamic_quantize(const InferContext& context) {
  context.set_output(0, DataType::UInt8, typed_input(context, 0, only(DataType::Float32)).shape);
  context.set_output(1, DataType::Float32, {});
  context.set_output(2, DataType::UInt8, {});
}

void infer_dynamic_quantize_rows(const InferContext& context) {
  require_rank(context, 0, 1);
  Shape shape = typed_input(context, 0, only(DataType::Float32)).shape;
  context.set_output(0, DataType::UInt8, shape);
  shape[shape.size() - 1] = 1;
  context.set_output(1, DataType::Float32, shape);
  context.set_output(2, DataType::UInt8, shape);
}

/// DynamicQuantizeLinear takes the whole tensor for one row.
void run_dynamic_quantize(const OpCall& call) {
  const Shape& shape = call.inputs[0].shape();
  const bool by_row = quantizes_rows(call.node);
  const int64_t rows = by_row ? sub_shape(shape, 0, shape.size() - 1).elements() : 1;
  const int64_t length = by_row ? shape.back() : shape.elements();
  for (int64_t row = 0; row < rows; ++row) {
    const auto x = call.inputs[0].values<float>().subspan(row * length, length);
    float low = 0;
    float high = 0;
    for (const float value : x) {
      low = std::min(low, value);
      high = std::max(high, value);
    }
    const DynamicScaling scaling(low, high);
    if (call.has_output(0)) {
      uint8_t* codes = call.outputs[0].values<uint8_t>().data() + row * length;
      for (const float value : x) {
        const float steps = by_row ? value * (1 / scaling.scale) : value / scaling.scale;
        *codes++ = static_cast<uint8_t>(level_of<float>(steps, scaling.zero_point, {0, UINT8_MAX}));
      }
    }
    if (call.has_output(1)) call.outputs[1].values<float>()[row] = scaling.scale;
    if (call.has_output(2)) call.outputs[2].values<uint8_t>()[row] = scaling.zero_point;
  }
}

constexpr OpDef kQuantizationOps[] = {
    {"DequantizeLinear", 10, infer_dequantize, run_dequantize, 3},
    {"DequantizeLinear", 1, infer_dequantize, run_dequantize, 3, Trait::None, kMicrosoftDomain},
    {"DynamicQuantizeLinear", 11, infer_dynamic_quantize, run_dynamic_quantize, 1},
    {"DynamicQuantizeRows", 1, infer_dynamic_quantize_rows, run_dynamic_quantize, 1, Trait::None,
     kRowsDomain},
    {"QuantizeLinear", 10, infer_quantize, run_quantize, 3},
    {"QuantizeLinear", 1, infer_quantize, run_quantize, 3, Trait::None, kMicrosoftDomain},
};

}  // namespace

std::span<const OpDef> quantization_ops() { return kQuantizationOps; }

}  // namespace octet
