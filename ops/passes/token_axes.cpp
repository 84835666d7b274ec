#include "ops/passes/token_axes.h"

#include <vector>

namespace octet {
namespace {

/// The factors of a value's size in the order of memory. B, and the S of tokens and of keys, are
/// -1, -2 and -3, and between them stand the products of the other factors.
std::vector<int64_t> factors_of(const Shape& shape, const TokenAxes& axes, const Shape& mask) {
  std::vector<int64_t> factors = {1};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::optional<TokenSize> size = size_along(shape, axes, axis, mask);
    if (!size) return {};
    if (size->batch) factors.insert(factors.end(), {-1, 1});
    if (size->tokens) factors.insert(factors.end(), {axis == axes.token ? -2 : -3, 1});
    factors.back() *= size->factor;
  }
  return factors;
}

}  // namespace

std::optional<TokenSize> size_along(const Shape& shape, const TokenAxes& axes, size_t axis,
                                    const Shape& mask) {
  const bool batch = axis == axes.batch;
  const bool tokens = axis == axes.token || axis == axes.key;
  const int64_t unit = (batch ? mask[0] : 1) * (tokens ? mask[1] : 1);
  if (shape[axis] == 0 || shape[axis] % unit != 0 || (tokens && shape[axis] != unit))
    return std::nullopt;
  return TokenSize{shape[axis] / unit, batch, tokens};
}

bool fits(const Shape& shape, const TokenAxes& axes, const Shape& mask) {
  return axes.batch < shape.size() && axes.token < shape.size() &&
         axes.key.value_or(0) < shape.size() && !factors_of(shape, axes, mask).empty();
}

std::optional<TokenAxes> reshaped_axes(const Shape& from, const TokenAxes& axes, const Shape& to,
                                       const Shape& mask) {
  const std::vector<int64_t> factors = factors_of(from, axes, mask);
  for (size_t batch = 0; batch < to.size(); ++batch) {
    for (size_t token = 0; token < to.size(); ++token) {
      for (size_t key = 0; key < (axes.key ? to.size() : 1); ++key) {
        const TokenAxes tried{batch, token, axes.key ? std::optional(key) : std::nullopt};
        if (factors_of(to, tried, mask) == factors) return tried;
      }
    }
  }
  return std::nullopt;
}

}  // namespace octet
