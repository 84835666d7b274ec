#pragma once

// Recognises activation functions, whether a model has them as one node or spells them out.

#include <optional>

#include "ops/patterns/activation.h"
#include "ops/patterns/cursor.h"

namespace octet {

using ActivationTest = bool (*)(const Activation&);

/// Takes the longest activation of the cursor's value that starts at `first`, one of its readers,
/// and passes `accept` if that is given.
std::optional<Activation> take_activation_from(Cursor& cursor, NodeId first,
                                               ActivationTest accept = nullptr);

/// The same if it is the value's only use, so that the value's producer can apply it.
std::optional<Activation> take_activation(Cursor& cursor, ActivationTest accept = nullptr);

/// The bounds of a Relu, or of a Clip whose bounds are constant.
std::optional<Bounds> clamp_bounds(const Graph& graph, const Node& node);

/// Takes any such nodes, and gives what they come to together.
Bounds take_clamps(Cursor& cursor);

/// Whether the activation comes to its `bounds` alone.
bool only_clamps(const Activation& activation);

/// Whether it is GELU, through Erf or through Tanh.
bool is_gelu(const Activation& activation);

/// Whether an int8 product can apply it before rounding: the quantizer leaves no quantizer before
/// such an activation, and the int8 provider fuses it. Clamps are apart, as part of the rounding.
bool has_int8_form(const Activation& activation);

}  // namespace octet
