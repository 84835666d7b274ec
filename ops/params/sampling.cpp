#include "ops/params/sampling.h"

#include "ops/common/attributes.h"

namespace octet {

Sampling sampling_of(const Node& node) {
  constexpr ResizeMode kModes[] = {ResizeMode::Linear, ResizeMode::Linear, ResizeMode::Nearest,
                                   ResizeMode::Cubic, ResizeMode::Cubic};
  const auto padding = choice(node, "padding_mode", {"zeros", "border", "reflection"});
  return {kModes[choice(node, "mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"})],
          static_cast<Sampling::Padding>(padding),
          node.attributes.integer("align_corners", 0) != 0};
}

void Neighbours::add_other_axis(double position, int64_t extent) {
  const bool cubic = sampling_.mode == ResizeMode::Cubic;
  const double first = cubic ? std::floor(position) - 1 : std::nearbyint(padded(position, extent));
  std::array<Tap, 4> along{};
  size_t count = 0;
  for (int t = 0; t < (cubic ? 4 : 1); ++t) {
    const double pixel = cubic ? padded(first + t, extent) : first;
    if (pixel < 0 || pixel >= static_cast<double>(extent)) continue;
    along[count++] = {static_cast<int64_t>(pixel),
                      cubic ? filter_weight(sampling_.mode, -0.75, first + t - position) : 1};
  }
  spread({along.data(), count}, extent);
}

double Neighbours::padded(double position, int64_t extent) const {
  if (sampling_.padding == Sampling::Padding::Zeros || extent == 0) return position;
  const auto last = static_cast<double>(extent - 1);
  const double margin = sampling_.align_corners ? 0 : 0.5;
  if (const double span = last + 2 * margin;
      sampling_.padding == Sampling::Padding::Reflection && span > 0) {
    position = span - std::abs(span - std::fmod(std::abs(position + margin), 2 * span)) - margin;
  }
  return std::clamp(position, 0.0, last);
}

}  // namespace octet
