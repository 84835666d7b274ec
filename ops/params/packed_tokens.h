#pragma once

// The operators that ops/passes/skip_padding.h writes. A file cannot use them.
//
// `mask` is the model's input of shape [B, S]. `places` lists the T tokens that are computed, each
// as b * S + s, in rising order. A packed value has 1 in place of B, and T in place of S along its
// `token_axis`; if that is 0, it has T in place of B * S.
//
// ProvedShapes(mask, values...) reads only shapes, and fails unless they are as `sizes` says: for
//   each value its rank, and for each axis a factor and the powers of B and of S.
// KeptTokens(mask, proof, biases...) gives `places`: the tokens whose mask is not 0, and those at
//   `positions`. It lists all of a sequence unless every bias hides the rest from them. `ranks`
//   has the rank of the scores that each bias is added to.
// PackTokens(x, places, mask) packs x, which may have 1 for B or S.
// UnpackTokens(x, places, mask) undoes that. With `zeros`, a token whose mask is 0 is zeros.
//   Otherwise one that is not listed repeats the first, which brings in no new extreme or NaN.
// PackedAttention(q, k, v, scale, bias, places, mask) is softmax(scale * q k + bias) v within each
//   sequence, on [1, T, heads, size]. With `zeroes_nan`, weights that would be NaN are zeros.

#include <octet/shape.h>

#include <span>
#include <string_view>

namespace octet {

constexpr std::string_view kPackedDomain = "octet.packed";

/// A key is hidden from a query if its bias is at most `kHiddenBias` while another's is at least
/// `kVisibleBias`. Its weight is then exactly 0, unless the scores themselves differ by thousands.
/// Older exports hide with -10000.
constexpr float kHiddenBias = -9000;
constexpr float kVisibleBias = -1000;

/// What is added to scores of shape [B, heads..., S, S], or [B * heads, S, S]. A stride is 0 along
/// an axis that is broadcast.
struct BiasStrides {
  /// Throws unless `bias` fits such scores of that rank.
  BiasStrides(const Shape& bias, int64_t rank, const Shape& mask);

  int64_t heads = 1;
  int64_t sequence = 0;
  int64_t head = 0;
  int64_t query = 0;
  int64_t key = 0;
};

/// The part of `places` that lies in one sequence, where sequences have `length` tokens.
std::span<const int64_t> places_in(std::span<const int64_t> places, int64_t sequence,
                                   int64_t length);

}  // namespace octet
