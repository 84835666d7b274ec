// The loops have no branches and run across elements, so that the compiler vectorizes them.

#include "ops/common/extremes.h"

#include <algorithm>
#include <cmath>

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

/// A line of adjacent elements is folded into lanes, whose winners then meet one by one.
template <typename Wide, typename Step>
int64_t find_in_run(const Tensor& x, int64_t start, int64_t length, Extreme which) {
  const int64_t lanes = std::min<int64_t>(length, length < 512 ? 8 : 32);
  Contest<Wide, Step> contest;
  Wide room[kChunk];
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
