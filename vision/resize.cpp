#include "vision/resize.h"

#include <octet/isa.h>

#include <algorithm>

#include "runtime/aligned.h"
#include "vision/frame.h"
#include "vision/taps.h"

namespace octet::vision {
namespace {

/// OpenCV's rounding of BT.601.
constexpr YuvMatrix kBt601 = {1220542, 1673527, -409993, -852492, 2116026};
constexpr YuvMatrix kBt709 = {1220945, 1879825, -223607, -558796, 2215014};

/// A frame's rows as pixels that the pass across can read.
class SourceRows {
 public:
  SourceRows(const Frame& frame, const RowKernels& kernels) : frame_(frame), kernels_(kernels) {
    if (is_nv12(frame.format)) converted_.resize(2 * row_bytes());
  }

  PixelLayout layout() const {
    return layout_of(is_nv12(frame_.format) ? PixelFormat::Rgba : frame_.format);
  }
  int64_t row_bytes() const { return int64_t{frame_.size.width} * layout().bytes; }

  /// A row past an edge is that edge. It is valid until `slot`, 0 or 1, is used again.
  const uint8_t* row(int64_t y, int slot) {
    y = std::clamp<int64_t>(y, 0, frame_.size.height - 1);
    const uint8_t* stored = static_cast<const uint8_t*>(frame_.data) + y * frame_.stride;
    if (!is_nv12(frame_.format)) return stored;
    uint8_t* pixels = &converted_[slot * row_bytes()];
    kernels_.from_nv12(
        stored, static_cast<const uint8_t*>(frame_.chroma) + y / 2 * frame_.chroma_stride,
        frame_.format == PixelFormat::Nv12 ? kBt601 : kBt709, frame_.size.width, pixels);
    return pixels;
  }

 private:
  const Frame& frame_;
  const RowKernels& kernels_;
  std::vector<uint8_t> converted_;
};

std::vector<int16_t> split_weights(const std::vector<int32_t>& weights) {
  std::vector<int16_t> split(2 * weights.size());
  for (size_t i = 0; i < weights.size(); ++i) {
    int16_t* low = &split[i / 2 * 4 + i % 2];
    low[0] = static_cast<int16_t>(weights[i] & ((1 << kLowBits) - 1));
    low[2] = static_cast<int16_t>(weights[i] >> kLowBits);
  }
  return split;
}

int64_t loadable_outputs(const Taps& taps, const SourceRows& source) {
  const int64_t last_load = (taps.stride - 1) / kLoadedPixels * kLoadedPixels;
  const int64_t pixel_bytes = source.layout().bytes;
  const int64_t last_start = source.row_bytes() - kLoadedBytes;
  const auto stays_in_row = [&](Run run) {
    return (run.first + last_load) * pixel_bytes <= last_start;
  };
  return std::ranges::find_if_not(taps.runs, stays_in_row) - taps.runs.begin();
}

/// Returns the rows that some run reads, in order, and makes the runs count in that list.
std::vector<int64_t> keep_read_rows(std::vector<Run>& runs) {
  std::vector<Run> sorted = runs;
  std::ranges::sort(sorted, {}, &Run::first);
  std::vector<int64_t> rows;
  for (const Run run : sorted) {
    const int64_t begin = rows.empty() ? run.first : std::max(run.first, rows.back() + 1);
    for (int64_t y = begin; y < run.first + run.count; ++y) rows.push_back(y);
  }
  for (Run& run : runs) run.first = std::ranges::lower_bound(rows, run.first) - rows.begin();
  return rows;
}

/// How many of the latest rows must be kept, given that they are made two at a time.
int64_t rows_to_keep(const std::vector<Run>& runs) {
  int64_t made = 0;
  int64_t most = 0;
  for (const Run run : runs) {
    made = std::max(made, round_up(run.first + run.count, 2));
    most = std::max(most, made - run.first);
  }
  return round_up(most, 2);
}

/// Both passes. Rows that have been resized across wait in a ring, which stays in the cache.
template <typename T, typename Down>
void stream_rows(SourceRows& source, const Taps& across, Taps down,
                 void (*pass_across)(const Across&, const uint8_t* const*, T* const*),
                 Down pass_down, const RowSink& sink) {
  const std::vector<int16_t> split = split_weights(across.weights);
  const Across job = {.layout = source.layout(),
                      .outputs = std::ssize(across.runs),
                      .loadable_outputs = loadable_outputs(across, source),
                      .runs = across.runs.data(),
                      .taps = across.stride,
                      .weights = across.weights.data(),
                      .split_weights = split.data()};
  const std::vector<int64_t> read_rows = keep_read_rows(down.runs);
  const int64_t values = round_up(job.outputs * kPixelValues, kRowBlock);
  const int64_t slots = rows_to_keep(down.runs);
  AlignedVector<T> ring(slots * values);
  const auto slot = [&](int64_t index) { return &ring[index % slots * values]; };

  AlignedVector<uint8_t> result(values);
  std::vector<const T*> terms(down.stride);
  int64_t made = 0;
  for (int64_t y = 0; y < std::ssize(down.runs); ++y) {
    const Run run = down.runs[y];
    for (; made < run.first + run.count; made += 2) {
      const int64_t next = std::min<int64_t>(made + 1, std::ssize(read_rows) - 1);
      const uint8_t* const rows[] = {source.row(read_rows[made], 0),
                                     source.row(read_rows[next], 1)};
      T* const to[] = {slot(made), slot(made + 1)};
      pass_across(job, rows, to);
    }
    for (int64_t i = 0; i < run.count; ++i) terms[i] = slot(run.first + i);
    pass_down(terms.data(), &down.weights[y * down.stride], run.count, values, result.data());
    sink(y, result.data());
  }
}

void resize_across_first(const Frame& frame, const Geometry& geometry, ResizeFilter filter,
                         const RowKernels& kernels, const RowSink& sink) {
  SourceRows source(frame, kernels);
  const Taps across = taps_across(geometry.columns, filter);
  Taps down = taps_down(geometry.rows, filter);
  if (filter == ResizeFilter::OpenCv) {
    stream_rows(source, across, std::move(down), kernels.opencv_across, kernels.opencv_down, sink);
  } else {
    stream_rows(source, across, std::move(down), kernels.pillow_across, kernels.pillow_down, sink);
  }
}

AxisGeometry unchanged(int64_t length) { return {length, length, length, 0}; }

}  // namespace

const RowKernels& best_row_kernels() {
#if defined(__x86_64__)
  static const bool has_avx2 = std::ranges::count(supported_isas(), Isa::Avx2) > 0;
  if (has_avx2) return kAvx2RowKernels;
#endif
  return kPortableRowKernels;
}

void resize(const Frame& frame, const Geometry& geometry, ResizeFilter filter,
            const RowKernels& kernels, const RowSink& sink) {
  const int64_t width = geometry.columns.source;
  const int64_t height = geometry.rows.source;
  // The first pass rounds, so the order shows in the result. Pillow shrinks a sliver down first.
  if (filter == ResizeFilter::OpenCv || height <= 100 * width || geometry.rows.resized >= height) {
    return resize_across_first(frame, geometry, filter, kernels, sink);
  }
  const int64_t rows = geometry.rows.count();
  const int64_t row_bytes = width * kPixelValues;
  std::vector<uint8_t> shortened(rows * row_bytes);
  resize_across_first(frame, {geometry.rows, unchanged(width)}, filter, kernels,
                      [&](int64_t y, const uint8_t* pixels) {
                        std::copy_n(pixels, row_bytes, &shortened[y * row_bytes]);
                      });
  const Frame rest = {
      shortened.data(), {static_cast<int>(rows), frame.size.width}, PixelFormat::Rgba, row_bytes};
  resize_across_first(rest, {unchanged(rows), geometry.columns}, filter, kernels, sink);
}

}  // namespace octet::vision
