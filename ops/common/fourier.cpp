#include "ops/common/fourier.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

namespace octet {
namespace {

/// A complex number in one register.
using Pair = double __attribute__((vector_size(16), may_alias));

Pair conjugate(Pair a) { return a * Pair{1, -1}; }
Pair times_i(Pair a) { return Pair{a[1], a[0]} * Pair{-1, 1}; }
Pair times(Pair a, Pair b) { return a * b[0] + times_i(a) * b[1]; }

/// exp(-2 pi i part / whole), exact at each quarter turn.
Pair root(int64_t part, int64_t whole) {
  const double angle =
      std::numbers::pi / 2 * static_cast<double>(4 * part % whole) / static_cast<double>(whole);
  Pair result = {std::cos(angle), -std::sin(angle)};
  for (int64_t quarter = 0; quarter < 4 * part / whole; ++quarter) result = -times_i(result);
  return result;
}

Tensor make_pairs(int64_t count) { return Tensor(DataType::Float64, {count, 2}); }
Pair* pairs_of(Tensor& tensor) { return static_cast<Pair*>(tensor.data()); }

Tensor make_roots(int64_t count, int64_t whole) {
  Tensor roots = make_pairs(count);
  for (int64_t i = 0; i < count; ++i) pairs_of(roots)[i] = root(i, whole);
  return roots;
}

/// Transforms `Radix` numbers in place; `unit` holds that many roots of unity.
template <int Radix>
inline void butterfly(Pair* x, [[maybe_unused]] const Pair* unit) {
  if constexpr (Radix == 2) {
    x[1] = std::exchange(x[0], x[0] + x[1]) - x[1];
  } else if constexpr (Radix == 4) {
    const Pair even_sum = x[0] + x[2], even_difference = x[0] - x[2];
    const Pair odd_sum = x[1] + x[3], odd_difference = times_i(x[1] - x[3]);
    x[0] = even_sum + odd_sum;
    x[1] = even_difference - odd_difference;
    x[2] = even_sum - odd_sum;
    x[3] = even_difference + odd_difference;
  } else {
    // Terms j and Radix - j have conjugate roots, so they share their products.
    constexpr int kHalf = Radix / 2;
    const Pair first = x[0];
    Pair sums[kHalf];
    Pair differences[kHalf];
#pragma GCC unroll 4
    for (int j = 0; j < kHalf; ++j) {
      sums[j] = x[j + 1] + x[Radix - 1 - j];
      differences[j] = times_i(x[j + 1] - x[Radix - 1 - j]);
      x[0] += sums[j];
    }
#pragma GCC unroll 4
    for (int k = 1; k <= kHalf; ++k) {
      Pair cosines = first + sums[0] * unit[k][0];
      Pair sines = differences[0] * unit[k][1];
#pragma GCC unroll 4
      for (int j = 1; j < kHalf; ++j) {
        cosines += sums[j] * unit[(j + 1) * k % Radix][0];
        sines += differences[j] * unit[(j + 1) * k % Radix][1];
      }
      x[k] = cosines + sines;
      x[Radix - k] = cosines - sines;
    }
  }
}

/// One pass of Stockham's method: `lines` interleaved transforms become `Radix` times as many.
template <int Radix>
void split_lines(const Pair* from, Pair* to, const Pair* roots, int64_t size, int64_t lines) {
  const int64_t part = size / Radix;
  Pair unit[Radix];
  for (int k = 0; k < Radix; ++k) unit[k] = roots[k * part];
  for (int64_t first = 0; first < part; first += lines) {
    for (int64_t line = 0; line < lines; ++line) {
      Pair x[Radix];
#pragma GCC unroll 8
      for (int k = 0; k < Radix; ++k) x[k] = from[k * part + first + line];
      butterfly<Radix>(x, unit);
#pragma GCC unroll 8
      for (int k = 0; k < Radix; ++k) {
        to[first * Radix + k * lines + line] =
            k == 0 || first == 0 ? x[k] : times(x[k], roots[k * first]);
      }
    }
  }
}

struct Pass {
  int64_t radix;
  decltype(&split_lines<2>) run;
};

constexpr Pass kPasses[] = {{4, split_lines<4>},
                            {2, split_lines<2>},
                            {3, split_lines<3>},
                            {5, split_lines<5>},
                            {7, split_lines<7>}};

bool has_small_factors(int64_t size) {
  for (const Pass& pass : kPasses) {
    while (size % pass.radix == 0) size /= pass.radix;
  }
  return size == 1;
}

int64_t working_size(int64_t length) {
  if (has_small_factors(length)) return length;
  int64_t size = 2 * length - 1;
  while (!has_small_factors(size)) ++size;
  return size;
}

}  // namespace

// A length with a large prime factor becomes a convolution with a chirp (Bluestein's method).
class Fourier::Complex {
 public:
  explicit Complex(int64_t length)
      : length_(length),
        size_(working_size(length)),
        data_(make_pairs(size_)),
        spare_(make_pairs(size_)),
        roots_(make_roots(size_, size_)) {
    if (size_ == length_) return;
    chirp_ = make_pairs(length_);
    for (int64_t i = 0; i < length_; ++i) {
      const Pair chirp = pairs_of(chirp_)[i] = root(i * i % (2 * length_), 2 * length_);
      data()[i] = data()[(size_ - i) % size_] = conjugate(chirp) / static_cast<double>(size_);
    }
    run_passes();
    filter_ = data_.clone();
  }

  /// The signal before `transform`, and the spectrum after it, which may lie elsewhere.
  Pair* data() { return pairs_of(data_); }

  void transform() {
    if (size_ == length_) return run_passes();
    multiply_by(chirp_, length_, false);
    std::fill(data() + length_, data() + size_, Pair{});
    run_passes();
    // The inverse is the forward transform between two conjugations.
    multiply_by(filter_, size_, false);
    std::transform(data(), data() + size_, data(), conjugate);
    run_passes();
    multiply_by(chirp_, length_, true);
  }

 private:
  void multiply_by(Tensor& factors, int64_t count, bool conjugate_first) {
    Pair* x = data();
    const Pair* y = pairs_of(factors);
    for (int64_t i = 0; i < count; ++i)
      x[i] = times(conjugate_first ? conjugate(x[i]) : x[i], y[i]);
  }

  void run_passes() {
    int64_t lines = 1;
    for (const Pass& pass : kPasses) {
      for (; size_ / lines % pass.radix == 0; lines *= pass.radix) {
        pass.run(data(), pairs_of(spare_), pairs_of(roots_), size_, lines);
        std::swap(data_, spare_);
      }
    }
  }

  int64_t length_;
  int64_t size_;
  Tensor data_;
  Tensor spare_;
  Tensor roots_;
  Tensor chirp_;
  Tensor filter_;
};

Fourier::Fourier(int64_t length, bool real)
    : length_(length),
      real_(real),
      halved_(real && length % 2 == 0),
      complex_(std::make_unique<Complex>(halved_ ? length / 2 : length)) {
  if (!halved_) return;
  roots_ = make_roots(length / 2, length);
  spectrum_ = make_pairs(length);
}

Fourier::~Fourier() = default;

std::span<double> Fourier::signal() {
  return {reinterpret_cast<double*>(complex_->data()),
          static_cast<size_t>(real_ ? length_ : 2 * length_)};
}

std::span<double> Fourier::transform(int64_t bins) {
  if (real_ && !halved_) {
    const std::span<double> samples = signal();
    for (int64_t i = length_; i-- > 0;) complex_->data()[i] = Pair{samples[i], 0};
  }
  complex_->transform();
  Pair* z = complex_->data();
  if (!halved_) return {reinterpret_cast<double*>(z), static_cast<size_t>(2 * bins)};

  // z is the spectrum of the even samples plus i times that of the odd ones.
  const int64_t half = length_ / 2;
  const Pair* roots = pairs_of(roots_);
  Pair* spectrum = pairs_of(spectrum_);
  spectrum[0] = Pair{z[0][0] + z[0][1], 0};
  spectrum[half] = Pair{z[0][0] - z[0][1], 0};
  for (int64_t k = 1; 2 * k <= half; ++k) {
    const Pair mirror = conjugate(z[half - k]);
    const Pair even = (z[k] + mirror) * 0.5;
    const Pair odd = times(times_i(mirror - z[k]) * 0.5, roots[k]);
    spectrum[half - k] = conjugate(even - odd);
    spectrum[k] = even + odd;
  }
  for (int64_t k = half + 1; k < bins; ++k) spectrum[k] = conjugate(spectrum[length_ - k]);
  return spectrum_.values<double>().first(2 * bins);
}

}  // namespace octet
