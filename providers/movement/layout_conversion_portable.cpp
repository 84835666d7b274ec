#include <algorithm>
#include <cstring>
#include <utility>

#include "providers/movement/layout_conversion.h"
#include "runtime/aligned.h"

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
void transpose(int64_t rows, int64_t columns, const void* from, int64_t source_stride, void* to,
               int64_t target_stride) {
  constexpr int64_t kSide = 16 / sizeof(T);
  // A cache line a side, so that every line is used whole while it is in the cache.
  // Where the target's rows are the ones far apart, longer runs keep its stores from colliding.
  const int64_t band = (target_stride > source_stride ? 32 : 4) * kSide;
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
  // The last square in each direction overlaps the one before.
  for (int64_t block = 0; block < rows; block += band) {
    for (int64_t next_column = 0; next_column < columns; next_column += kSide) {
      const int64_t column = std::min(next_column, columns - kSide);
      for (int64_t next_row = block; next_row < std::min(block + band, rows); next_row += kSide) {
        const int64_t row = std::min(next_row, rows - kSide);
        transpose_square(source + row * source_stride + column, source_stride,
                         target + column * target_stride + row, target_stride);
      }
    }
  }
}

class LayoutConversion final : public Kernel {
 public:
  LayoutConversion(DataType type, const Shape& shape, Layout target)
      : element_(static_cast<int64_t>(element_size(type))),
        batch_(shape[0]),
        channels_(shape[1]),
        pixels_(shape.elements() / (batch_ * channels_)),
        target_(target) {}

  void run(const KernelArgs& args) const override {
    const int64_t block = round_up(divide_up(kBlockBytes, channels_ * element_), 64);
    const int64_t blocks = divide_up(pixels_, block);
    const bool to_plain = target_ == Layout::Plain;
    const Buffer& plain = to_plain ? args.outputs[0] : args.inputs[0];
    const Buffer& last = to_plain ? args.inputs[0] : args.outputs[0];
    args.pool.parallel_for(batch_ * blocks, [&](int64_t task, int /*thread*/) {
      const int64_t image = task / blocks;
      const int64_t first = task % blocks * block;
      const int64_t count = std::min(block, pixels_ - first);
      auto* planes = plain.as<std::byte>() + (image * channels_ * pixels_ + first) * element_;
      auto* pixels =
          last.as<std::byte>() + (image * pixels_ + first) * last.pixel_stride * element_;
      if (to_plain) {
        transpose_matrix(element_, count, channels_, pixels, last.pixel_stride, planes, pixels_);
      } else {
        transpose_matrix(element_, channels_, count, planes, pixels_, pixels, last.pixel_stride);
      }
    });
  }

 private:
  static constexpr int64_t kBlockBytes = 16 << 10;

  int64_t element_;
  int64_t batch_;
  int64_t channels_;
  int64_t pixels_;
  Layout target_;
};

}  // namespace

void transpose_matrix(size_t element_bytes, int64_t rows, int64_t columns, const void* source,
                      int64_t source_stride, void* target, int64_t target_stride) {
  const auto function = element_bytes == 1   ? transpose<uint8_t>
                        : element_bytes == 2 ? transpose<uint16_t>
                        : element_bytes == 4 ? transpose<uint32_t>
                                             : transpose<uint64_t>;
  function(rows, columns, source, source_stride, target, target_stride);
}

Claim claim_layout_conversion(const Graph& graph, ValueId value, Layout layout) {
  Claim claim;
  claim.kernel = std::make_unique<LayoutConversion>(graph[value].type, *graph[value].shape, layout);
  claim.kernel_name = layout == Layout::Plain ? "to_channels_first" : "to_channels_last";
  return claim;
}

Tensor to_channels_last(const Tensor& tensor) {
  const Shape& shape = tensor.shape();
  Tensor result(tensor.type(), shape);
  const size_t image_bytes = tensor.size_bytes() / shape[0];
  const int64_t pixels = shape.elements() / (shape[0] * shape[1]);
  for (int64_t image = 0; image < shape[0]; ++image) {
    transpose_matrix(element_size(tensor.type()), shape[1], pixels,
                     static_cast<const std::byte*>(tensor.data()) + image * image_bytes, pixels,
                     static_cast<std::byte*>(result.data()) + image * image_bytes, shape[1]);
  }
  return result;
}

}  // namespace octet
