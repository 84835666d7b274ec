#include "providers/int8/winograd_weights.h"

#include <algorithm>

#include "runtime/platform/huge_pages.h"

namespace octet::int8 {
namespace {

constexpr int64_t kTaps = 9;
/// So many input channels fit, whatever their weights.
constexpr int64_t kSafeDepth = 96;

bool fits_26_bits(int64_t magnitude, int64_t total) {
  return 255 * ((magnitude + std::abs(total)) / 2) < 1 << 25;
}

bool parts_fit(const ProductShape& shape, const Filter& filter, int64_t part_depth) {
  for (int64_t output = 0; output < shape.output_channels; ++output) {
    for (int64_t first = 0; first < shape.depth(); first += part_depth * kTaps) {
      int64_t magnitude = 0, total = 0;
      for (int64_t k = first; k < std::min(first + part_depth * kTaps, shape.depth()); ++k) {
        const int weight = +filter.at(output, k);
        magnitude += std::abs(weight);
        total += weight;
      }
      if (!fits_26_bits(magnitude, total)) return false;
    }
  }
  return true;
}

/// The most input channels that can be summed at once, within the 26 bits that the method gives.
int64_t part_depth_of(const ProductSpec& spec) {
  const int64_t depth = WinogradWeights::depth_of(spec.shape);
  if (std::ranges::equal(spec.sums.magnitude, spec.sums.total, fits_26_bits)) return depth;
  for (int64_t parts = 2;; parts *= 2) {
    const int64_t part_depth = round_up(divide_up(depth, parts), 32);
    if (part_depth <= kSafeDepth || parts_fit(spec.shape, spec.filter, part_depth))
      return part_depth;
  }
}

}  // namespace

WinogradWeights::WinogradWeights(const ProductSpec& spec, bool kept)
    : kernels_(spec.kernels),
      outputs_(spec.shape.output_channels),
      depth_(depth_of(spec.shape)),
      part_depth_(part_depth_of(spec)),
      kept_(kept) {
  const int64_t width = round_up(outputs_, kernels_.lanes);
  stored_ = allocate_weights(width * depth_ * (kept ? 2 * kWinogradElements : kTaps));
  if (kernels_.paired) column_terms_.resize(width * parts() * kWinogradElements);
  AlignedVector<uint8_t> arranged(kept ? part_depth_ * kChannelPadding * kTaps : 0);
  AlignedVector<int16_t> scratch(row_scratch() / 2);
  for (int64_t channel = 0; channel < outputs_; channel += kernels_.word_gemm.panel) {
    for (int64_t part = 0; part < parts(); ++part) {
      const Piece own = piece(channel, part);
      uint8_t* filters = kept ? arranged.data() : stored_filters(own);
      arrange(spec.filter, spec.shape.input_channels, own, filters);
      for (int y = 0; y < kWinogradSide && (kept || kernels_.paired); ++y) {
        int16_t* words = kept ? kept_row(own, y) : scratch.data();
        kernels_.winograd_filters(filters, own.element_words(), y, words);
        for (int x = 0; x < kWinogradSide && kernels_.paired; ++x) {
          kernels_.paired->column_terms(words + x * own.element_words(),
                                        {own.depth.size(), own.columns},
                                        &column_terms_[terms_at(own, y * kWinogradSide + x)]);
        }
      }
    }
  }
}

WinogradWeights::Piece WinogradWeights::piece(int64_t channel, int64_t part) const {
  const int64_t columns = std::min<int64_t>(kernels_.word_gemm.panel, outputs_ - channel);
  return {channel,
          static_cast<int>(columns),
          round_up(columns, kernels_.lanes),
          part,
          {part * part_depth_, std::min((part + 1) * part_depth_, depth_)}};
}

int64_t WinogradWeights::row_scratch() const {
  return kept_ ? 0 : kWinogradSide * part_depth_ * kernels_.word_gemm.panel * 2;
}

const int16_t* WinogradWeights::row(const Piece& piece, int row, int16_t* scratch) const {
  if (kept_) return kept_row(piece, row);
  kernels_.winograd_filters(stored_filters(piece), piece.element_words(), row, scratch);
  return scratch;
}

std::span<const std::byte> WinogradWeights::needed_after(const Piece& piece,
                                                         int64_t element) const {
  // The next element, or a share of the next piece's filters.
  const int64_t filter_bytes = kept_ ? 2 * kWinogradElements : kTaps;
  const int64_t bytes = piece.element_words() * filter_bytes / kWinogradElements;
  const int64_t at =
      first_filter(piece) * filter_bytes + (element + (kept_ ? 1 : kWinogradElements)) * bytes;
  const int64_t size = round_up(outputs_, kernels_.lanes) * depth_ * filter_bytes;
  return std::span(stored_.get(), size).subspan(std::min(at, size - bytes), bytes);
}

void WinogradWeights::arrange(const Filter& filter, int64_t inputs, const Piece& piece,
                              uint8_t* filters) const {
  const int64_t lanes = kernels_.lanes;
  std::fill_n(filters, piece.element_words() * kTaps, 128);
  const auto flip = static_cast<uint8_t>(filter.flip() ^ 128);
  for (int64_t input = piece.depth.begin; input < std::min(piece.depth.end, inputs); ++input) {
    const auto* source = static_cast<const uint8_t*>(filter.tensor.data()) +
                         piece.channel * filter.output_stride + input * kTaps;
    uint8_t* pair = filters + (input - piece.depth.begin) / 2 * 2 * piece.width * kTaps + input % 2;
    for (int64_t first = 0; first < piece.columns; first += lanes, pair += 2 * lanes * kTaps) {
      for (int64_t lane = 0; lane < std::min(lanes, piece.columns - first); ++lane) {
#pragma GCC unroll 9
        for (int64_t tap = 0; tap < kTaps; ++tap)
          pair[2 * (tap * lanes + lane)] = source[tap] ^ flip;
        source += filter.output_stride;
      }
    }
  }
}

uint8_t* WinogradWeights::stored_filters(const Piece& piece) const {
  return scratch_as<uint8_t>(stored_.get()) + first_filter(piece) * kTaps;
}

int16_t* WinogradWeights::kept_row(const Piece& piece, int row) const {
  return scratch_as<int16_t>(stored_.get()) + first_filter(piece) * kWinogradElements +
         row * kWinogradSide * piece.element_words();
}

}  // namespace octet::int8
