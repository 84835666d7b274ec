#include <algorithm>
#include <cstring>
#include <utility>

#include "providers/movement/strided_copy.h"

namespace octet {
namespace {

/// a[first], b[first], a[first + 1] and so on: one of the baseline's unpack instructions.
template <size_t kFirst, typename Row, size_t... kLanes>
Row interleave(Row a, Row b, std::index_sequence<kLanes...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (kFirst + kLanes / 2 + kLanes % 2 * sizeof...(kLanes))...);
}

/// Transposes a square of 16 bytes a side. Each round interleaves row i with row i + n/2.
template <typename T>
void transpose_square(const T* source, int64_t source_stride, T* target, int64_t target_stride) {
  constexpr int kSide = 16 / sizeof(T);
  constexpr std::make_index_sequence<kSide> kLanes;
  using Row [[gnu::vector_size(16)]] = T;
  Row rows[kSide];
  Row mixed[kSide];
  for (int i = 0; i < kSide; ++i) std::memcpy(&rows[i], source + i * source_stride, 16);
#pragma GCC unroll 4
  for (int round = 1; round < kSide; round *= 2) {
    for (int i = 0; i < kSide / 2; ++i) {
      mixed[2 * i] = interleave<0>(rows[i], rows[i + kSide / 2], kLanes);
      mixed[2 * i + 1] = interleave<kSide / 2>(rows[i], rows[i + kSide / 2], kLanes);
    }
    for (int i = 0; i < kSide; ++i) rows[i] = mixed[i];
  }
  for (int i = 0; i < kSide; ++i) std::memcpy(target + i * target_stride, &rows[i], 16);
}

template <typename T>
void transpose(Rows<const void> in, Extent extent, Rows<void> out) {
  const auto [rows, columns] = extent;
  const auto [from, source_stride] = in;
  const auto [to, target_stride] = out;
  constexpr int64_t kSide = 16 / sizeof(T);
  const auto* source = static_cast<const T*>(from);
  auto* target = static_cast<T*>(to);
  if (columns < kSide) {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row) {
        target[column * target_stride + row] = source[row * source_stride + column];
      }
    }
    return;
  }
  if (rows < kSide) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column) {
        target[column * target_stride + row] = source[row * source_stride + column];
      }
    }
    return;
  }
  // Rows that lie far apart compete for the same places in the cache, so each of their lines is
  // used whole at once. The last square in each direction overlaps the one before.
  const auto square = [&](int64_t row, int64_t column) {
    row = std::min(row, extent.rows - kSide);
    column = std::min(column, extent.columns - kSide);
    transpose_square(source + row * in.stride + column, in.stride,
                     target + column * out.stride + row, out.stride);
  };
  const bool target_is_far = target_stride > source_stride;
  const int64_t length = target_is_far ? rows : columns, lines = target_is_far ? columns : rows;
  for (int64_t first = 0; first < length; first += 4 * kSide) {
    for (int64_t line = 0; line < lines; line += kSide) {
      for (int64_t at = first; at < std::min(first + 4 * kSide, length); at += kSide)
        square(target_is_far ? at : line, target_is_far ? line : at);
    }
  }
}

template <typename T>
void copy(Rows<const void> in, Extent extent, Rows<void> out) {
  for (int64_t row = 0; row < extent.rows; ++row) {
    std::memcpy(static_cast<T*>(out.data) + row * out.stride,
                static_cast<const T*>(in.data) + row * in.stride, extent.columns * sizeof(T));
  }
}

template <typename T>
constexpr Mover kMover = {sizeof(T), copy<T>, transpose<T>};

}  // namespace

const Mover& portable_mover(size_t element_bytes) {
  return element_bytes == 1   ? kMover<uint8_t>
         : element_bytes == 2 ? kMover<uint16_t>
         : element_bytes == 4 ? kMover<uint32_t>
                              : kMover<uint64_t>;
}

}  // namespace octet
