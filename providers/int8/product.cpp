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
  // Most files have one for all the channels.
  const bool alike =
      std::ranges::adjacent_find(zero_points, std::not_equal_to()) == zero_points.end();
  for (const int32_t zero :
       std::span(zero_points)
           .first(alike ? std::min<size_t>(zero_points.size(), 1) : zero_points.size()))
    text += fmt::format(",{}", zero);
  return text;
}

int useful_threads(const Target& context, int64_t multiply_adds) {
  return static_cast<int>(
      std::clamp<int64_t>(multiply_adds / kMultiplyAddsPerThread, 1, context.threads()));
}

}  // namespace octet::int8
