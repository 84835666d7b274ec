// The loops have no branches and run across elements, so that the compiler vectorizes them.

#include "ops/common/extremes.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>

#include "ops/common/elements.h"

namespace octet {
namespace {

/// Keeps, in each of `count` lanes, the best value so far and the step at which it came.
template <typename Wide, typename Step>
struct Contest {
  Wide best[kChunk];
  Step steps[kChunk];

  template <bool Largest, bool Last>
  void enter(const Wide* values, int64_t count, Step step) {
    for (int64_t i = 0; i < count; ++i) {
      const Wide a = Last ? best[i] : values[i], b = Last ? values[i] : best[i];
      const bool beats = !(Largest ? a <= b : a >= b) & !std::isnan(b);
      const Step wins = beats != Last ? -1 : 0;
      best[i] = beats ? a : b;
      steps[i] = (step & wins) | (steps[i] & ~wins);
    }
  }

  void enter(const Wide* values, int64_t count, int64_t at, Extreme which) {
    const auto step = static_cast<Step>(at);
    if (at == 0) {
      std::copy_n(values, count, best);
      std::fill_n(steps, count, 0);
    } else if (which.largest) {
      which.last_of_equals ? enter<true, true>(values, count, step)
                           : enter<true, false>(values, count, step);
    } else {
      which.last_of_equals ? enter<false, true>(values, count, step)
                           : enter<false, false>(values, count, step);
    }
  }
};

constexpr int64_t kFewLanes = 8;

/// The extreme of at least `kFewLanes` values, or NaN if any is.
template <bool Largest>
float extreme_of(std::span<const float> values) {
  typedef float Four __attribute__((vector_size(16)));
  const auto better = [](auto a, auto b) { return (Largest ? a > b : a < b) ? a : b; };
  const auto four_at = [&](int64_t i) {
    Four four;
    std::memcpy(&four, &values[i], sizeof four);
    return four;
  };
  // The last group may overlap the one before.
  const int64_t last = std::ssize(values) - kFewLanes;
  Four low = four_at(last), high = four_at(last + 4);
  // NOLINTBEGIN(misc-redundant-expression)
  auto ordered = (low == low) & (high == high);
  for (int64_t i = 0; i < last; i += kFewLanes) {
    const Four a = four_at(i), b = four_at(i + 4);
    ordered &= (a == a) & (b == b);
    low = better(low, a);
    high = better(high, b);
  }
  // NOLINTEND(misc-redundant-expression)
  if ((ordered[0] & ordered[1] & ordered[2] & ordered[3]) == 0) return std::nanf("");
  low = better(low, high);
  return better(better(low[0], low[1]), better(low[2], low[3]));
}

/// For a short line, looking for the extreme afterwards is faster than keeping its place. Gives
/// nothing if there is a NaN.
std::optional<int64_t> find_in_short_run(std::span<const float> values, Extreme which) {
  const float best = which.largest ? extreme_of<true>(values) : extreme_of<false>(values);
  if (std::isnan(best)) return std::nullopt;
  if (!which.last_of_equals) return std::find(values.begin(), values.end(), best) - values.begin();
  return values.rend() - std::find(values.rbegin(), values.rend(), best) - 1;
}

/// A line of adjacent elements is folded into lanes, whose winners then meet one by one.
template <typename Wide, typename Step>
int64_t find_in_run(const Tensor& x, int64_t start, int64_t length, Extreme which) {
  Wide room[kChunk];
  if constexpr (std::is_same_v<Wide, float>) {
    if (length >= kFewLanes && length <= kChunk) {
      const std::span values(run_of(x, start, 1, length, room), length);
      if (const auto found = find_in_short_run(values, which)) return *found;
    }
  }
  const int64_t lanes = std::min<int64_t>(length, length < 512 ? kFewLanes : 32);
  Contest<Wide, Step> contest;
  for (int64_t first = 0, step = 0; first < length; first += lanes, ++step) {
    const int64_t count = std::min(lanes, length - first);
    contest.enter(run_of(x, start + first, 1, count, room), count, step, which);
  }
  Wide best = contest.best[0];
  int64_t found = contest.steps[0] * lanes;
  for (int64_t lane = 1; lane < lanes; ++lane) {
    const Wide value = contest.best[lane];
    const int64_t index = contest.steps[lane] * lanes + lane;
    const bool equal = value == best || (std::isnan(value) && std::isnan(best));
    if (equal ? (index > found) == which.last_of_equals
              : std::isnan(value) || (which.largest ? value > best : value < best)) {
      best = value;
      found = index;
    }
  }
  return found;
}

template <typename Wide, typename Step>
void find_as(const Tensor& x, const AxisSplit& split, int64_t line, std::span<int64_t> found,
             Extreme which) {
  if (split.inner == 1) {
    for (int64_t& index : found) {
      index = find_in_run<Wide, Step>(x, line++ * split.length, split.length, which);
    }
    return;
  }
  Contest<Wide, Step> contest;
  Wide room[kChunk];
  while (!found.empty()) {
    const int64_t count = std::min({kChunk, std::ssize(found), split.inner - line % split.inner});
    const int64_t start = split.line_start(line);
    for (int64_t step = 0; step < split.length; ++step) {
      contest.enter(run_of(x, start + step * split.inner, 1, count, room), count, step, which);
    }
    std::copy_n(contest.steps, count, found.begin());
    found = found.subspan(count);
    line += count;
  }
}

}  // namespace

void find_extremes(const Tensor& x, const AxisSplit& split, int64_t first_line,
                   std::span<int64_t> found, Extreme which) {
  const bool fits_float = x.type() == DataType::Float32 || element_size(x.type()) <= 2;
  if (fits_float && split.length <= INT32_MAX) {
    return find_as<float, int32_t>(x, split, first_line, found, which);
  }
  with_wide_type(x.type(), [&]<typename Wide>(Wide) {
    find_as<Wide, int64_t>(x, split, first_line, found, which);
  });
}

}  // namespace octet
