#pragma once

// QuantizeLinear (Q) and DequantizeLinear (DQ) as the passes see them.

#include <optional>

#include "ops/passes/editor.h"

namespace octet {

/// The 256 real numbers that an 8-bit tensor with one scale and zero point can stand for.
struct Grid {
  float scale = 1;
  int zero_point = 0;
  DataType type = DataType::UInt8;

  float real(double integer) const { return static_cast<float>(integer - zero_point) * scale; }
  bool operator==(const Grid&) const = default;
};

bool is_8_bit(DataType type);
bool is_q_or_dq(const Node& node);

/// The grid of a Q or DQ with constant scalar parameters, if going from it to float32 and back
/// loses nothing. Null is allowed.
std::optional<Grid> grid_of(const Editor& editor, const Node* node);

/// The grid of the DQ that makes the value.
std::optional<Grid> dequantized_grid(const Editor& editor, ValueId value);

/// The Q that is the value's only use, or null.
Node* sole_quantizer(const Editor& editor, ValueId value);

/// The DQ that makes the value out of a constant, or null.
Node* dequantized_constant(const Editor& editor, ValueId value);

/// Adds a Q or DQ of `input` that makes `output`, or else a new value. Returns what it makes.
ValueId add_quantize(Editor& editor, ValueId input, const Grid& grid,
                     ValueId output = ValueId::None);
ValueId add_dequantize(Editor& editor, ValueId input, const Grid& grid,
                       ValueId output = ValueId::None);

/// Throws if the node is a Q or DQ whose constant scale cannot be right.
void require_valid_scale(const Editor& editor, const Node& node);

/// Whether the graph, or one inside it, holds any of the operators that quantizers write.
bool is_quantized(const Graph& graph);

/// A zero point or another single code, of an integer type.
Tensor make_code(DataType type, int64_t code);

}  // namespace octet
