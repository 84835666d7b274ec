#pragma once

// The edges of a pattern: the DequantizeLinear (DQ) that it reads through, and the QuantizeLinear
// (Q) that it ends in.

#include <optional>
#include <vector>

#include "ops/patterns/match_activation.h"
#include "providers/int8/kernels/kernels.h"
#include "providers/provider.h"

namespace octet::int8 {

/// The constant scale and zero point of a Q or DQ between float32 and bytes.
struct Scaling {
  float scale = 1;
  /// As if the bytes were unsigned: a signed zero point has 128 added.
  int32_t zero_point = 0;
  bool is_signed = false;
};

std::optional<Scaling> scaling_of(PatternContext& context, const Node& node);

/// Bytes, and the DQ that gives them their meaning.
struct Source : Scaling {
  ValueId bytes = ValueId::None;
  NodeId node = NodeId::None;
};

/// The bytes that `real` is dequantized from, signed or not.
std::optional<Source> any_source(PatternContext& context, ValueId real);
/// The same for unsigned bytes, which are all that arithmetic kernels take.
std::optional<Source> unsigned_source(PatternContext& context, ValueId real);
/// Why `unsigned_source` gave nothing.
Declined not_quantized(PatternContext& context, ValueId real, const char* role = "input");

/// A Q to unsigned bytes, with the clamps before it.
struct Sink {
  float scale = 1;
  Rounding rounding;
};

/// Takes the Q that follows, if there is one.
std::optional<Sink> match_quantize(Cursor& cursor, Bounds bounds);
/// Takes clamps and a Q, or nothing.
std::optional<Sink> match_sink(Cursor& cursor);

/// Rounding converts through int32, so what is rounded must stay below this.
constexpr double kLargestRounded = 0x1p30;
/// The most output steps in one input step for kernels that scale bytes and then subtract the
/// zero point's share. Past it, the float rounding error would be over 1/32 of a step.
constexpr double kLargestByteMultiplier = 1024;

}  // namespace octet::int8
