#pragma once

// What the routines for attention and rotary positions take. Like routines.h, it holds no code.

#include "providers/simd/rows.h"

namespace octet::fp32 {

/// Keys are taken this many at a time. The softmax is rescaled after each such chunk, so the number
/// is part of the rounding, and the same on every instruction set.
constexpr int64_t kKeyChunk = 64;
/// The most queries whose scores exist together, on any instruction set.
constexpr int64_t kWidestStrip = 48;
/// The most queries in an `AttentionJob`.
constexpr int64_t kMostQueries = 4 * kWidestStrip;
constexpr int kMostMasks = 4;

/// The rows of attention weights that become zeros instead of NaN.
enum class ZeroedRows { None, WhollyMasked, AnyNan };

/// What a mask's element does to its score.
struct MaskRule {
  enum class Kind {
    AddsFloat,       ///< Adds itself times `if_true`.
    AddsChoice,      ///< A boolean that adds `if_true` or `if_false`.
    ReplacesIfTrue,  ///< A boolean that puts `if_true` in the score's place.
    ReplacesIfFalse  ///< Likewise `if_false`.
  };
  Kind kind = Kind::AddsFloat;
  float if_true = 1;
  float if_false = 0;
};

struct Query {
  const float* in;
  float* out;
  int64_t keys;  ///< It sees only so many of the first.
  const void* masks[kMostMasks];
};

/// A vector of `size` floats for each key.
struct KeyVectors {
  const float* data = nullptr;
  int64_t size = 0;
  int64_t key_stride = 0;
  int64_t element_stride = 1;
};

/// Attention for some queries that share their keys and values.
struct AttentionJob {
  const Query* queries = nullptr;
  int64_t count = 0;
  KeyVectors keys = {};
  KeyVectors values = {};
  float scale = 1;
  float cap = 0;  ///< Unless 0, a score x becomes cap * tanh(x) before the masks.
  MaskRule masks[kMostMasks] = {};
  int mask_count = 0;
  ZeroedRows zeroed = ZeroedRows::None;
  /// With n the sum of the two sizes: (n + 10) floats for each query, counted in whole
  /// `kWidestStrip`s, and then `kKeyChunk` * (n + 3 * `kWidestStrip` + 8).
  float* scratch = nullptr;
};

/// Turns the pair (a, b) into (a cos - b sin, b cos + a sin), rounding each product.
struct Rotation {
  Rows<const float> in = {};
  Rows<const float> cos = {};
  Rows<const float> sin = {};
  Rows<float> out = {};
  int64_t rows = 0;
  int64_t pairs = 0;
  bool interleaved = false;     ///< Pairs are neighbours, and otherwise `pairs` apart.
  bool angle_per_pair = false;  ///< Otherwise `cos` and `sin` have an entry for each element.
};

}  // namespace octet::fp32
