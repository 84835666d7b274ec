#pragma once

// The edges of a pattern: the DequantizeLinear (DQ) that it reads through, and the QuantizeLinear
// (Q) that it ends in.

#include <optional>
#include <vector>

#include "ops/patterns/activation.h"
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

std::optional<Scaling> scaling_of(ClaimContext& context, const Node& node);

/// Bytes, and the DQ that gives them their meaning.
struct Source : Scaling {
  ValueId bytes = ValueId::None;
  NodeId node = NodeId::None;
};

/// The bytes that `real` is dequantized from, signed or not.
std::optional<Source> any_source(ClaimContext& context, ValueId real);
/// The same for unsigned bytes, which are all that arithmetic kernels take.
std::optional<Source> unsigned_source(ClaimContext& context, ValueId real);
/// Why `unsigned_source` gave nothing.
Declined not_quantized(ClaimContext& context, ValueId real, const char* role = "input");

/// The end of a pattern that is being matched, and the nodes that it has taken so far.
struct Cursor {
  ClaimContext& context;
  ValueId value;
  std::vector<NodeId> nodes;

  /// The only reader of `value`, if it is free to fuse and is the standard operator `type`.
  const Node* next(std::string_view type = {}) const;
  /// Takes that reader, and moves to its output.
  void advance();
  /// Takes what a copy of this cursor went on to match.
  void move_to(Cursor&& ahead) {
    value = ahead.value;
    nodes = std::move(ahead.nodes);
  }
};

/// Takes any Relu and Clip nodes.
Bounds match_clamps(Cursor& cursor);

/// A Q to unsigned bytes, with the clamps before it.
struct Sink {
  float scale = 1;
  Rounding rounding;
};

/// Takes the Q that follows, if there is one.
std::optional<Sink> match_quantize(Cursor& cursor, Bounds bounds);
/// Takes clamps and a Q, or nothing.
std::optional<Sink> match_sink(Cursor& cursor);

/// `x * scales[channel] + shifts[channel]`.
struct ChannelAffine {
  std::vector<double> scales;
  std::vector<double> shifts;

  explicit ChannelAffine(size_t channels) : scales(channels, 1), shifts(channels, 0) {}
};

/// The elements of a float constant that varies along `axis` of `shape` at most, one a channel.
std::optional<std::vector<float>> per_channel_constant(ClaimContext& context, ValueId value,
                                                       const Shape& shape, size_t axis);

/// Composes `affine` with a node that scales or shifts the channels of `value` by constants.
/// For any other node it gives false and changes nothing.
bool compose_affine(ClaimContext& context, const Node& node, ValueId value, size_t axis,
                    ChannelAffine& affine);

/// Takes every such node that follows.
void match_affine(Cursor& cursor, size_t axis, ChannelAffine& affine);

/// Rounding converts through int32, so what is rounded must stay below this.
constexpr double kLargestRounded = 0x1p30;
/// The most output steps in one input step for kernels that scale bytes and then subtract the
/// zero point's share. Past it, the float rounding error would be over 1/32 of a step.
constexpr double kLargestByteMultiplier = 1024;

}  // namespace octet::int8
