#pragma once

// Quantizing to a range that is found during the run.
//
// DynamicQuantizeRows(x) is DynamicQuantizeLinear for each row, which runs along the last axis, but
// it multiplies x by 1 / scale rather than divide. Its scales and zero points have the shape of x,
// with 1 for that axis. Files spell it in standard operators (ops/passes/row_quantization.h), and
// cannot use it.

#include <algorithm>

#include "runtime/graph/graph.h"

namespace octet {

constexpr std::string_view kRowsDomain = "octet.rows";

inline bool quantizes_rows(const Node& node) {
  return node.domain == kRowsDomain && node.op_type == "DynamicQuantizeRows";
}

struct DynamicScaling {
  /// For a range that includes 0.
  DynamicScaling(float low, float high) {
    if (const float step = (high - low) / 255; step > 0) scale = step;
    // Adding 1.5 * 2^23 leaves no bits for a fraction, so this rounds to even without a call.
    constexpr float kRounder = 12582912.0F;
    const float level = -low / scale;
    if (level > 0) zero_point = static_cast<uint8_t>(std::min(level, 255.0F) + kRounder - kRounder);
  }

  float scale = 1;
  uint8_t zero_point = 0;
};

}  // namespace octet
