#pragma once

// The checks of inputs and attributes that operator definitions share.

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

}  // namespace octet
