#pragma once

// Where the sequences and their tokens lie in a value, and where operators move them.

#include <octet/shape.h>

#include <optional>

namespace octet {

/// For a batch of B sequences of S tokens. An element belongs to a token, or to a pair of them.
struct TokenAxes {
  /// Has B times some number of elements, with B outermost, as in [B * heads, S, size].
  size_t batch = 0;
  /// Has S elements; or is the batch's axis, which then has B * S.
  size_t token = 1;
  /// In attention's scores and weights, the other axis of S elements.
  std::optional<size_t> key = std::nullopt;

  bool operator==(const TokenAxes&) const = default;
  bool has(size_t axis) const { return axis == batch || axis == token || axis == key; }

  /// Where each axis has gone, given a function from the old to the new.
  template <typename Move>
  TokenAxes moved(const Move& move) const {
    return {move(batch), move(token), key ? std::optional<size_t>(move(*key)) : std::nullopt};
  }
};

/// A size as `factor`, times B if `batch`, times S if `tokens`.
struct TokenSize {
  int64_t factor;
  bool batch;
  bool tokens;
};

/// Here and below, `mask` is [B, S]. Absent if the axis has not the size that `axes` implies.
std::optional<TokenSize> size_along(const Shape& shape, const TokenAxes& axes, size_t axis,
                                    const Shape& mask);

bool fits(const Shape& shape, const TokenAxes& axes, const Shape& mask);

/// The axes after a Reshape, if it leaves each element with its token whatever B and S are.
std::optional<TokenAxes> reshaped_axes(const Shape& from, const TokenAxes& axes, const Shape& to,
                                       const Shape& mask);

}  // namespace octet
