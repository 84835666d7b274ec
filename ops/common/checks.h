#pragma once

// The checks and shape arithmetic that operator definitions share.

#include <optional>

#include "ops/op.h"
#include "runtime/fail.h"

namespace octet {

/// Throws an `InvalidModel` error.
template <typename... Args>
[[noreturn]] void invalid(fmt::format_string<Args...> format, Args&&... args) {
  fail_formatted(ErrorCode::InvalidModel, format, fmt::make_format_args(args...));
}

/// A set of element types. Combine sets with `|`.
enum class Types : uint32_t {};

constexpr Types only(DataType type) { return Types{1U << static_cast<uint32_t>(type)}; }
constexpr Types operator|(Types a, Types b) {
  return Types{static_cast<uint32_t>(a) | static_cast<uint32_t>(b)};
}
constexpr bool contains(Types set, DataType type) { return (set | only(type)) == set; }

constexpr Types kFloats = only(DataType::Float32) | only(DataType::Float64) |
                          only(DataType::Float16) | only(DataType::BFloat16);
constexpr Types kBytes = only(DataType::UInt8) | only(DataType::Int8);
constexpr Types kNibbles = only(DataType::UInt4) | only(DataType::Int4);
constexpr Types kIndices = only(DataType::Int32) | only(DataType::Int64);
constexpr Types kUnsigned = only(DataType::UInt8) | only(DataType::UInt16) |
                            only(DataType::UInt32) | only(DataType::UInt64);
constexpr Types kIntegers = kUnsigned | kIndices | only(DataType::Int8) | only(DataType::Int16);
constexpr Types kNumbers = kFloats | kIntegers;
constexpr Types kBool = only(DataType::Bool);
constexpr Types kAnyType = kNumbers | kBool | kNibbles;

/// Input `i`, which must be present and have one of the `allowed` types.
const TensorInfo& typed_input(const InferContext& context, size_t i, Types allowed);

/// Input `i`, which must also have the given shape.
const TensorInfo& shaped_input(const InferContext& context, size_t i, Types allowed,
                               const Shape& shape);

/// Input `i`, which must also have exactly one element.
const TensorInfo& scalar_input(const InferContext& context, size_t i, Types allowed);

/// Throws unless input `i` has from `least` to `most` dimensions.
void require_rank(const InferContext& context, size_t i, size_t least,
                  size_t most = Shape::kMaxRank);

/// Whether each listed input is either omitted or has known elements.
bool elements_known(const InferContext& context, std::initializer_list<size_t> inputs);

/// The elements of input `i`; null if it is omitted or they are not known yet.
const Tensor* elements_of(const InferContext& context, size_t i);
const Tensor* elements_of(const OpCall& call, size_t i);

/// The type that an attribute such as `to` or `dtype` names. Throws if octet lacks it.
DataType type_attribute(const Node& node, std::string_view name,
                        std::optional<DataType> fallback = std::nullopt);

/// A short int32 or int64 tensor, such as a shape or a list of axes.
Shape integer_list(const Tensor& tensor);

/// The tensor's integers, or else those of the attribute that held them in older opsets.
Shape integer_list(const Node& node, std::string_view attribute, const Tensor* tensor);

/// Counts a negative axis from the end. Throws if it is out of range.
size_t checked_axis(int64_t axis, size_t rank);

/// The `axis` attribute, through `checked_axis`.
size_t axis_attribute(const Node& node, size_t rank, std::optional<int64_t> fallback);

/// Bit `i` is set if axis `i` is listed. Throws if one is out of range or repeated.
uint32_t axis_mask(const Shape& axes, size_t rank);

/// Arithmetic on sizes that come from a model. Throws on overflow.
int64_t checked_add(int64_t a, int64_t b);
int64_t checked_multiply(int64_t a, int64_t b);

/// Rounds up, for `a >= 0` and `b > 0`.
constexpr int64_t ceil_divide(int64_t a, int64_t b) { return a / b + (a % b != 0 ? 1 : 0); }

/// Dimensions [begin, end), where `end` may be past the last.
Shape sub_shape(const Shape& shape, size_t begin, size_t end = Shape::kMaxRank);
Shape joined(const Shape& first, const Shape& second);
Shape filled_shape(size_t rank, int64_t value);

/// A tensor seen as [outer, length, inner], where the middle is one axis.
struct AxisSplit {
  AxisSplit(const Shape& shape, size_t axis);

  /// Of the `outer * inner` lines along the axis, where line `i` starts. Its stride is `inner`.
  int64_t line_start(int64_t i) const { return i / inner * length * inner + i % inner; }
  int64_t lines() const { return outer * inner; }

  int64_t outer;
  int64_t length;
  int64_t inner;
};

/// NumPy's broadcasting. Throws if the shapes do not fit together.
Shape broadcast_shapes(const Shape& a, const Shape& b);

/// Throws unless `shape` broadcasts to `target` without enlarging it.
void require_broadcasts_to(const Shape& shape, const Shape& target);

/// Row-major strides, in elements.
Shape dense_strides(const Shape& shape);

/// The strides that read a dense tensor of `shape` as if it were broadcast to `target`.
Shape broadcast_strides(const Shape& shape, const Shape& target);

/// Steps `index` through `shape` in row-major order. After the last, returns false with all zeros.
bool next_index(Shape& index, const Shape& shape);

}  // namespace octet
