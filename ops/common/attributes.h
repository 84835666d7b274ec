#pragma once

// Attributes that several operators read in the same way.

#include "runtime/graph/graph.h"

namespace octet {

/// The position of a text attribute's value among `choices`, of which the first is the default.
/// Throws, listing them, if it is none of them.
size_t choice(const Node& node, std::string_view name,
              std::initializer_list<std::string_view> choices);

/// The `axes` attribute, in its order and counted from the front; every axis if it is missing.
Shape listed_axes(const Node& node, size_t rank);

/// The attribute, which must be from 1 to 2^31.
int64_t positive_attribute(const Node& node, std::string_view name,
                           std::optional<int64_t> fallback = std::nullopt);

/// A list with `count` entries from `least` to 2^31, which are all `least` if it is missing.
Shape bounded_list(const Node& node, std::string_view name, size_t count, int64_t least);

/// For the Reduce operators and global pools: bit `i` is set if axis `i` is reduced. `axes` is the
/// node's input 1, or null if it has none. Throws if an axis is out of range.
uint32_t reduced_axes(const Node& node, size_t rank, const Tensor* axes);

}  // namespace octet
