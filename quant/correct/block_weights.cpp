#include "quant/correct/block_weights.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "quant/correct/feedback.h"
#include "quant/correct/weights.h"
#include "runtime/aligned.h"

namespace octet::quant {
namespace {

/// Blocks are whole multiples of these.
using Four = float __attribute__((vector_size(16)));

Four load(const float* from) {
  Four four;
  std::memcpy(&four, from, sizeof four);
  return four;
}

/// The numbers that a block can hold: `scale` times an integer from `lowest` to `highest`.
struct Levels {
  float scale = 1;
  float inverse = 1;
  float lowest = 0;
  float highest = 0;

  template <typename Real>
  Real steps(Real weight) const {
    const Real low = lowest - Real{}, high = highest - Real{};
    Real exact = weight * inverse;
    exact = exact > low ? exact : low;
    return nearest_integer(exact < high ? exact : high);
  }
};

/// For a block of zeros.
constexpr float kLeastScale = 1e-30f;

/// `importance` weighs each column's squared error.
float squared_error(const Levels& levels, const float* weights, const float* importance,
                    int64_t count) {
  Four sums = {};
  for (int64_t k = 0; k < count; k += 4) {
    const Four error = load(weights + k) - levels.steps(load(weights + k)) * levels.scale;
    sums += error * error * load(importance + k);
  }
  return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

Levels choose_levels(int bits, const float* weights, const float* importance, int64_t count) {
  Four lows = {}, highs = {};
  for (int64_t k = 0; k < count; k += 4) {
    const Four four = load(weights + k);
    lows = four < lows ? four : lows;
    highs = four > highs ? four : highs;
  }
  const float low = std::min({lows[0], lows[1], lows[2], lows[3]});
  const float high = std::max({highs[0], highs[1], highs[2], highs[3]});
  if (bits == 8) {
    const float scale = std::max(std::max(-low, high) / 127, kLeastScale);
    return {scale, 1 / scale, -128, 127};
  }
  // Finer steps clip the extremes, and any other steps meet the weights better or worse by chance.
  Levels best;
  float least = NAN;
  for (const float steps : {15.f, 14.4f, 14.7f, 15.3f, 15.6f, 15.9f, 16.2f, 16.6f, 17.f, 17.5f}) {
    const float scale = std::max(high / steps - low / steps, kLeastScale);
    const float zero = nearest_integer(std::clamp(7.5f - (low + high) / 2 / scale, 0.f, 15.f));
    const Levels levels{scale, 1 / scale, -zero, 15 - zero};
    const float error = squared_error(levels, weights, importance, count);
    if (error < least || std::isnan(least)) {
      best = levels;
      least = error;
    }
  }
  return best;
}

/// Puts codes into bytes that start as zeros, low bits first.
void put_code(uint8_t* bytes, int64_t index, int bits, float code) {
  bytes[index * bits / 8] |= static_cast<uint8_t>(static_cast<int>(code) << index * bits % 8);
}

/// Of a product's result, summed over its outputs.
struct Powers {
  double signal = 0;
  double noise = 0;
  double input_noise = 0;
};

class BlockRounder {
 public:
  BlockRounder(const WeightMatrix& matrix, int bits, int64_t block, const InputMoments* moments,
               ThreadPool& pool)
      : matrix_(matrix),
        moments_(moments),
        blocks_(divide_up(matrix.columns(), block)),
        squares_(moments ? moments->mean_squares() : std::vector<float>(matrix.columns(), 1)),
        result_{bits, block} {
    squares_.resize(blocks_ * block);
    result_.codes = Tensor(DataType::UInt8, {matrix.rows(), blocks_, block * bits / 8});
    result_.scales = Tensor(DataType::Float32, {matrix.rows(), blocks_});
    if (bits == 4)
      result_.zero_points = Tensor(DataType::UInt8, {matrix.rows(), divide_up(blocks_, 2)});
    // An input that calibration found quiet may not always be.
    const auto floor = static_cast<float>(std::accumulate(squares_.begin(), squares_.end(), 0.0) /
                                          static_cast<double>(matrix.columns()) / 10);
    for (const float square : squares_) importance_.push_back(floor > 0 ? square / floor + 1 : 1);
    for (int64_t b = 0; b < blocks_; ++b) {
      // A block's largest magnitude is about twice the strongest input's usual one.
      const auto first = squares_.begin() + b * block;
      input_errors_.push_back(4 * *std::max_element(first, first + block) / (127 * 127 * 12));
    }
    if (!moments) return;
    feedbacks_.resize(moments->blocks().size());
    pool.parallel_for(std::ssize(feedbacks_), [&](int64_t b, int /*thread*/) {
      feedbacks_[b] = Feedback(*moments, moments->blocks()[b], 1);
    });
  }

  BlockWeights round(ThreadPool& pool) && {
    constexpr int64_t kLeastRows = 16;
    std::vector<Powers> rows(matrix_.rows());
    pool.parallel_ranges(matrix_.rows(), kLeastRows, [&](int64_t row, int64_t end, int /*thread*/) {
      std::vector<float> weights(squares_.size());
      std::vector<Levels> levels(blocks_);
      for (; row < end; ++row) rows[row] = round_row(row, weights.data(), levels.data());
    });
    Powers all;
    for (const Powers& row : rows) {
      all = {all.signal + row.signal, all.noise + row.noise, all.input_noise + row.input_noise};
    }
    if (all.signal > 0 && std::isfinite(all.signal + all.noise)) {
      result_.noise = all.noise / all.signal;
      result_.input_noise = all.input_noise / all.signal;
    }
    return std::move(result_);
  }

 private:
  /// `weights` and `levels` are scratch, the first with zeros past the row's end.
  Powers round_row(int64_t row, float* weights, Levels* levels) {
    const int64_t block = result_.block;
    const int bits = result_.bits;
    matrix_.read_row(row, weights);
    Powers powers;
    for (int64_t b = 0; b < blocks_; ++b) {
      const float* own = weights + b * block;
      const float* squares = &squares_[b * block];
      levels[b] = choose_levels(bits, own, &importance_[b * block], block);
      line_of<float>(result_.scales, row)[b] = levels[b].scale;
      if (bits == 4) put_code(line_of<uint8_t>(result_.zero_points, row), b, 4, -levels[b].lowest);
      Four signal = {}, size = {};
      for (int64_t k = 0; k < block; k += 4) {
        size += load(own + k) * load(own + k);
        signal += load(own + k) * load(own + k) * load(squares + k);
      }
      for (int i = 0; i < 4; ++i) {
        powers.signal += signal[i];
        powers.input_noise += size[i] * input_errors_[b];
      }
      if (!moments_) powers.noise += squared_error(levels[b], own, squares, block);
    }

    const int shift = std::countr_zero(static_cast<uint64_t>(block));
    for (size_t i = 0; i < feedbacks_.size(); ++i) {
      const size_t begin = moments_->blocks()[i].begin;
      powers.noise += feedbacks_[i].round(weights + begin, [&](size_t k, float aim) {
        const Levels& own = levels[(begin + k) >> shift];
        return own.steps(aim) * own.scale;
      });
    }
    auto* codes = line_of<uint8_t>(result_.codes, row);
    for (int64_t k = 0; k < blocks_ * block; k += 4) {
      const Levels& own = levels[k >> shift];
      const Four four = own.steps(load(weights + k)) - own.lowest;
      for (int i = 0; i < 4; ++i) put_code(codes + k * bits / 8, i, bits, four[i]);
    }
    return powers;
  }

  template <typename T>
  T* line_of(Tensor& tensor, int64_t row) const {
    return static_cast<T*>(tensor.data()) + row * (tensor.shape().elements() / matrix_.rows());
  }

  const WeightMatrix& matrix_;
  const InputMoments* moments_;
  int64_t blocks_;                   ///< In a row.
  std::vector<float> squares_;       ///< The mean square of each input, padded to whole blocks.
  std::vector<float> importance_;    ///< Likewise.
  std::vector<float> input_errors_;  ///< By block, the mean square of an input's rounding error.
  std::vector<Feedback> feedbacks_;
  BlockWeights result_;
};

}  // namespace

BlockWeights round_in_blocks(const WeightMatrix& matrix, int bits, int64_t block,
                             const InputMoments* moments, ThreadPool& pool) {
  require_finite(matrix.tensor);
  return BlockRounder(matrix, bits, block, moments, pool).round(pool);
}

}  // namespace octet::quant
