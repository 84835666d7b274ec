#pragma once

#include <octet/tensor.h>

#include <memory>
#include <span>

namespace octet {

/// The forward discrete Fourier transform of one length, in O(n log n) for any n. It works in
/// double precision and is the same code on every instruction set.
class Fourier {
 public:
  /// `length` is from 1 to 2^31. A real signal of even length takes half the work.
  Fourier(int64_t length, bool real);
  ~Fourier();

  /// To be filled before each `transform`: real samples, or real and imaginary parts in turn.
  std::span<double> signal();

  /// The first `bins` of the spectrum, at most `length`, as real and imaginary parts in turn. They
  /// last until `signal` is written.
  std::span<double> transform(int64_t bins);

 private:
  class Complex;

  int64_t length_;
  bool real_;
  bool halved_;  // Each pair of real samples is taken as one complex one.
  std::unique_ptr<Complex> complex_;
  Tensor roots_;
  Tensor spectrum_;
};

}  // namespace octet
