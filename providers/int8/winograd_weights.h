#pragma once

// The weights of a convolution by Winograd F(4, 3); winograd_conv.cpp explains the method.

#include <span>

#include "providers/common/kernel_support.h"
#include "providers/int8/product.h"
#include "runtime/aligned.h"

namespace octet::int8 {

/// The elements of a transformed filter or tile, and those in one of its rows.
constexpr int64_t kWinogradElements = 36;
constexpr int64_t kWinogradSide = 6;

class WinogradWeights {
 public:
  /// Some input channels, for the panel of output channels that starts at `channel`.
  struct Piece {
    int64_t channel;
    int columns;
    int64_t width;  ///< The columns, in whole vectors.
    int64_t part;
    Range depth;

    int64_t element_words() const { return depth.size() * width; }
  };

  /// Transformed weights take 8 times the memory. If they are not `kept`, `row` makes them anew.
  WinogradWeights(const ProductSpec& spec, bool kept);

  /// Of the input channels, padded.
  static int64_t depth_of(const ProductShape& shape) { return round_up(shape.input_channels, 4); }

  int64_t parts() const { return divide_up(depth_, part_depth_); }
  Piece piece(int64_t channel, int64_t part) const;

  /// The bytes of scratch for `row`.
  int64_t row_scratch() const;
  /// The weights of six elements, one after another.
  const int16_t* row(const Piece& piece, int row, int16_t* scratch) const;
  /// For `PairedKernels`.
  const int32_t* column_terms(const Piece& piece, int64_t element) const {
    return &column_terms_[terms_at(piece, element)];
  }
  /// The stored bytes to prefetch while an element is multiplied.
  std::span<const std::byte> needed_after(const Piece& piece, int64_t element) const;

 private:
  /// Counts filters, each of one input and one output channel.
  int64_t first_filter(const Piece& piece) const {
    return piece.channel * depth_ + piece.depth.begin * piece.width;
  }
  int64_t terms_at(const Piece& piece, int64_t element) const {
    return (piece.channel * parts() + piece.part * piece.width) * kWinogradElements +
           element * piece.width;
  }
  /// As `Kernels::winograd_filters` takes them.
  void arrange(const Filter& filter, int64_t inputs, const Piece& piece, uint8_t* filters) const;
  uint8_t* stored_filters(const Piece& piece) const;
  int16_t* kept_row(const Piece& piece, int row) const;

  const Kernels& kernels_;
  int64_t outputs_;
  int64_t depth_;
  int64_t part_depth_;
  bool kept_;
  std::shared_ptr<std::byte> stored_;
  AlignedVector<int32_t> column_terms_;
};

}  // namespace octet::int8
