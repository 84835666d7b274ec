#include "providers/int8/product.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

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

std::shared_ptr<const FilterSums> filter_sums(ClaimContext& context, const ProductShape& shape,
                                              const Filter& filter) {
  return context.packed<FilterSums>(filter.tensor, "int8 sums " + filter.recipe(), [&] {
    const int64_t outputs = shape.output_channels;
    const int64_t depth = shape.depth();
    FilterSums sums{std::vector<int64_t>(outputs), std::vector<int64_t>(outputs)};
    // A few channels at a time suit both orders in which weights are stored.
    constexpr int64_t kDepthBlock = 256;
    for (int64_t first = 0; first < depth; first += kDepthBlock) {
      const int64_t end = std::min(first + kDepthBlock, depth);
      for (int64_t output = 0; output < outputs; ++output) {
        const int32_t zero = filter.zero_point(output);
        int32_t total = 0;
        int32_t magnitude = 0;
        for (int64_t k = first; k < end; ++k) {
          const int32_t weight = filter.at(output, k) - zero;
          total += weight;
          magnitude += std::abs(weight);
        }
        sums.total[output] += total;
        sums.magnitude[output] += magnitude;
      }
    }
    return sums;
  });
}

int useful_threads(const ClaimContext& context, int64_t multiply_adds) {
  return static_cast<int>(
      std::clamp<int64_t>(multiply_adds / kMultiplyAddsPerThread, 1, context.threads()));
}

}  // namespace octet::int8
