// The name gets this file the optimization level that vectorises its loops.

#include <algorithm>
#include <cstdlib>

#include "providers/int8/product.h"
#include "runtime/aligned.h"

namespace octet::int8 {
namespace {

/// So many weights sum within int32.
constexpr int64_t kDepthBlock = 1 << 20;

/// For weights that are stored a channel at a time.
void sum_rows(const Filter& filter, int64_t first, int64_t end, FilterSums& sums) {
  const uint8_t flip = filter.flip();
  for (int64_t output = 0; output < std::ssize(sums.total); ++output) {
    const auto* row =
        static_cast<const uint8_t*>(filter.tensor.data()) + output * filter.output_stride;
    const auto zero = static_cast<int16_t>(filter.zero_point(output));
    int32_t total = 0;
    int32_t magnitude = 0;
    for (int64_t k = first; k < end; ++k) {
      const auto weight = static_cast<int16_t>(static_cast<int8_t>(row[k] ^ flip) - zero);
      total += weight;
      magnitude += std::max<int16_t>(weight, static_cast<int16_t>(-weight));
    }
    sums.total[output] += total;
    sums.magnitude[output] += magnitude;
  }
}

/// For weights that are stored with their channels adjacent.
void sum_columns(const Filter& filter, int64_t first, int64_t end, FilterSums& sums) {
  const size_t outputs = sums.total.size();
  const uint8_t flip = filter.flip();
  std::vector<int32_t> zeros = filter.zero_points;
  zeros.resize(outputs);
  std::vector<int32_t> totals(outputs);
  std::vector<int32_t> magnitudes(outputs);
  for (int64_t k = first; k < end; ++k) {
    const auto* row = static_cast<const uint8_t*>(filter.tensor.data()) + k * filter.depth_stride;
    for (size_t output = 0; output < outputs; ++output) {
      const int32_t weight = static_cast<int8_t>(row[output] ^ flip) - zeros[output];
      totals[output] += weight;
      magnitudes[output] += std::abs(weight);
    }
  }
  for (size_t output = 0; output < outputs; ++output) {
    sums.total[output] += totals[output];
    sums.magnitude[output] += magnitudes[output];
  }
}

/// For weights that were packed at load.
void sum_panels(const Filter& filter, int64_t first, int64_t end, FilterSums& sums) {
  const PanelLayout& layout = *filter.panels;
  for (int64_t column = 0; column < layout.columns; column += layout.width) {
    const int64_t count = 4 * std::min(layout.width, layout.columns - column);
    const int64_t step = round_up(count, 4 * layout.lanes);
    int16_t zeros[4 * kChannelPadding];
    int32_t totals[4 * kChannelPadding] = {};
    int32_t magnitudes[4 * kChannelPadding] = {};
    for (int64_t i = 0; i < count; ++i)
      zeros[i] = static_cast<int16_t>(filter.zero_point(column + i / 4));
    const auto* weights =
        static_cast<const int8_t*>(filter.tensor.data()) + layout.offset(first, column);
    const auto add = [&](int64_t i) {
      const auto weight = static_cast<int16_t>(weights[i] - zeros[i]);
      totals[i] += weight;
      magnitudes[i] += std::max<int16_t>(weight, static_cast<int16_t>(-weight));
    };
    for (int64_t k = first; k + 4 <= end; k += 4, weights += step) {
      for (int64_t i = 0; i < count; ++i) add(i);
    }
    for (int64_t i = 0; i < count; ++i) {
      if (i % 4 < end % 4) add(i);
      sums.total[column + i / 4] += totals[i];
      sums.magnitude[column + i / 4] += magnitudes[i];
    }
  }
}

}  // namespace

std::shared_ptr<const FilterSums> filter_sums(Target& context, const ProductShape& shape,
                                              const Filter& filter) {
  return context.packed<FilterSums>(filter.tensor, "int8 sums " + filter.recipe(), [&] {
    FilterSums sums{std::vector<int64_t>(shape.output_channels),
                    std::vector<int64_t>(shape.output_channels)};
    for (int64_t first = 0; first < shape.depth(); first += kDepthBlock) {
      const int64_t end = std::min(first + kDepthBlock, shape.depth());
      const auto sum = filter.depth_stride == 1 ? sum_rows : sum_columns;
      (filter.panels ? sum_panels : sum)(filter, first, end, sums);
    }
    return sums;
  });
}

}  // namespace octet::int8
