#include "ops/params/regions.h"

#include <algorithm>
#include <cmath>

#include "ops/common/attributes.h"
#include "runtime/fail.h"

namespace octet {
namespace {

// Bounds the work that one region can ask for.
constexpr int64_t kMaxSamplesPerBinSide = 4096;

}  // namespace

int64_t checked_image(double index, int64_t batch) {
  if (!(index >= 0 && index < static_cast<double>(batch))) {
    fail(ErrorCode::InvalidArgument, "a region is in image {} of {}", index, batch);
  }
  return static_cast<int64_t>(index);
}

RoiAlignment roi_alignment(const Node& node) {
  const char* mapping = "coordinate_transformation_mode";
  const bool shifts = choice(node, mapping, {"half_pixel", "output_half_pixel"}) == 0;
  return {choice(node, "mode", {"avg", "max"}) == 0,
          shifts && (node.opset >= 16 || node.attributes.has(mapping)),
          node.attributes.real("spatial_scale", 1.f), node.attributes.integer("sampling_ratio", 0)};
}

BinSamples::BinSamples(const RoiAlignment& how, double from, double to, int64_t bins,
                       int64_t extent)
    : extent_(extent) {
  const float shift = how.half_pixel ? 0.5f : 0;
  start_ = static_cast<float>(from) * how.scale - shift;
  const float length = static_cast<float>(to) * how.scale - shift - start_;
  bin_ = (how.half_pixel ? length : std::max(length, 1.f)) / static_cast<float>(bins);
  const float wanted =
      how.sampling_ratio > 0 ? static_cast<float>(how.sampling_ratio) : std::ceil(bin_);
  if (!(wanted <= kMaxSamplesPerBinSide)) {
    fail(ErrorCode::LimitExceeded, "a region needs {} samples along a bin; the limit is {}", wanted,
         kMaxSamplesPerBinSide);
  }
  count_ = static_cast<int64_t>(std::max(wanted, 0.f));
}

BinSamples::Taps BinSamples::taps(int64_t bin, int64_t sample) const {
  float x = start_ + static_cast<float>(bin) * bin_ +
            (static_cast<float>(sample) + 0.5f) * bin_ / static_cast<float>(count_);
  if (!(x >= -1 && x <= static_cast<float>(extent_))) return {};
  x = std::clamp(x, 0.f, static_cast<float>(extent_ - 1));
  const int64_t low = std::min(static_cast<int64_t>(x), extent_ - 1);
  const float fraction = x - static_cast<float>(low);
  return {{low, std::min(low + 1, extent_ - 1)}, {1 - fraction, fraction}};
}

}  // namespace octet
