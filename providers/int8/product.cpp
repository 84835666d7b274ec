#include "providers/int8/product.h"

#include <fmt/core.h>

#include <algorithm>

namespace octet::int8 {
namespace {

/// About a microsecond with VNNI, which is also what it costs to hand work to another core.
constexpr int64_t kMultiplyAddsPerThread = 1 << 18;

}  // namespace

std::string Filter::recipe() const {
  std::string text = fmt::format("{} {}", output_stride, depth_stride);
  for (const int32_t zero : zero_points) text += fmt::format(",{}", zero);
  return text;
}

int useful_threads(const ClaimContext& context, int64_t multiply_adds) {
  return static_cast<int>(
      std::clamp<int64_t>(multiply_adds / kMultiplyAddsPerThread, 1, context.threads()));
}

}  // namespace octet::int8
