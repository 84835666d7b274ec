#include "providers/fp32/product.h"

#include <limits>

#include "runtime/platform/huge_pages.h"

namespace octet::fp32 {
namespace {

// These sizes suit second-level caches of a megabyte or so. Speed changes by a few percent when
// they are halved or doubled, and results not at all.

/// Rows of weights in one pass over the sums.
constexpr int64_t kDepthBlock = 512;
/// The floats of input that a task keeps while it goes through the weights.
constexpr int64_t kInputBudget = 96 << 10;
/// Weights up to this many floats stay cached from task to task, so short tasks cost nothing.
constexpr int64_t kResidentWeights = 64 << 10;
/// The floats of input and output in such a short task.
constexpr int64_t kShortTaskBudget = 32 << 10;
/// With fewer rows than this, a task would wait for weights to come from memory.
constexpr int64_t kLeastRows = 48;
constexpr int64_t kTasksPerThread = 4;

/// Cuts a product's runs into blocks of about `kDepthBlock` terms.
class DepthBlocks {
 public:
  explicit DepthBlocks(Runs runs)
      : runs_(runs),
        pieces_per_run_(divide_up(runs.length, kDepthBlock)),
        run_groups_(divide_up(runs.count, std::max<int64_t>(1, kDepthBlock / runs.length))) {}

  int64_t count() const { return pieces_per_run_ * run_groups_; }

  struct Block {
    Runs runs;
    int64_t shift;  ///< Into each run.
    int64_t first_term;
    int64_t terms() const { return runs.count * runs.length; }
  };

  Block operator[](int64_t index) const {
    const Range runs = piece(runs_.count, run_groups_, index / pieces_per_run_);
    const Range part = piece(runs_.length, pieces_per_run_, index % pieces_per_run_);
    return {{runs_.offsets + runs.begin, runs.size(), part.size()},
            part.begin,
            runs.begin * runs_.length + part.begin};
  }

 private:
  Runs runs_;
  int64_t pieces_per_run_;
  int64_t run_groups_;
};

/// Computes the first panels of the range, as far as they are whole and of one group. Gives the
/// next.
int64_t multiply_few(const Routines& routines, const Product& product, const Panels& panels,
                     Range range) {
  const int64_t width = routines.panel_width;
  for (; range.size() >= kStreamedPanels; range.begin += kStreamedPanels) {
    const Panel first = panels[range.begin];
    const Panel last = panels[range.begin + kStreamedPanels - 1];
    if (last.group != first.group || last.columns != width) break;
    routines.multiply_few({.rows = product.rows,
                           .row_offset = first.group * product.group_stride,
                           .runs = product.runs,
                           .weights = product.weights + first.offset + product.first_term * width,
                           .extent = {product.row_count, kStreamedPanels * width},
                           .start = from(product.start, 0, first.column),
                           .finish = from(product.finish, 0, first.column),
                           .out = from(product.out, 0, first.column)},
                          panels.depth() * width);
  }
  return range.begin;
}

/// Shares the panels out, and cuts the rows further where that would leave threads idle.
Split split_by_panels(int64_t rows, int64_t least_blocks, int64_t panels, int64_t threads) {
  // Fetching a panel from memory takes as long as computing about this many rows.
  constexpr int64_t kFetchRows = 8;
  Split best;
  int64_t least_time = std::numeric_limits<int64_t>::max();
  for (int64_t pieces = std::min(threads, panels); pieces > 0; --pieces) {
    const int64_t blocks =
        std::min(rows, round_up(least_blocks, std::max<int64_t>(1, threads / pieces)));
    const Split split{divide_up(rows, blocks), pieces};
    const int64_t time =
        divide_up(pieces * blocks, threads) * divide_up(panels, pieces) * (split.rows + kFetchRows);
    if (time < least_time) {
      best = split;
      least_time = time;
    }
  }
  return best;
}

}  // namespace

Panels::Panels(const Routines& routines, int64_t depth, int64_t columns, int64_t groups)
    : depth_(depth), columns_(columns), groups_(groups), lanes_(routines.lanes) {
  per_group_ = divide_up(columns, routines.panel_width);
  width_ = round_up(divide_up(columns, per_group_), lanes_);
}

Panel Panels::operator[](int64_t index) const {
  const int64_t group = index / per_group_;
  const int64_t first = index % per_group_ * width_;
  const int64_t columns = std::min(width_, columns_ - first);
  return {(group * round_up(columns_, lanes_) + first) * depth_, group, group * columns_ + first,
          columns, round_up(columns, lanes_)};
}

PackedFloats::PackedFloats(int64_t count) : bytes_(allocate_weights(count * sizeof(float))) {}

PackedFloats::PackedFloats(const Tensor& floats) {
  const auto owner = std::make_shared<Tensor>(floats);
  bytes_ = {owner, static_cast<std::byte*>(owner->data())};
}

void pack_panel(const Routines& routines, MatrixView matrix, int64_t depth, const Panel& panel,
                float* target) {
  if (panel.width != panel.columns) std::fill_n(target, depth * panel.width, 0.f);
  const Rows<float> out{target, panel.width};
  if (matrix.column_stride == 1) {
    routines.copy({matrix.data, matrix.row_stride}, {depth, panel.columns}, out);
  } else {
    routines.transpose({matrix.data, matrix.column_stride}, {panel.columns, depth}, out);
  }
}

void pack_matrix(const Routines& routines, MatrixView matrix, const Panels& panels, float* target) {
  for (int64_t index = 0; index < panels.count(); ++index) {
    const Panel panel = panels[index];
    MatrixView part = matrix;
    part.data += panel.column * matrix.column_stride;
    pack_panel(routines, part, panels.depth(), panel, target + panel.offset);
  }
}

Runs whole_row(int64_t length) {
  static constexpr int64_t kStart = 0;
  return {&kStart, 1, length};
}

void multiply(const Routines& routines, const Product& product, const Panels& panels, Range range) {
  if (product.row_count <= kFewRows && product.runs.count == 1) {
    range.begin = multiply_few(routines, product, panels, range);
    if (range.size() == 0) return;
  }
  const DepthBlocks blocks(product.runs);
  const auto weights_of = [&](const Panel& panel, const DepthBlocks::Block& block) {
    return product.weights + panel.offset + (product.first_term + block.first_term) * panel.width;
  };
  DepthBlocks::Block next_block = blocks[0];
  Panel next_panel = panels[range.begin];
  for (int64_t b = 0; b < blocks.count(); ++b) {
    for (int64_t p = range.begin; p < range.end; ++p) {
      const DepthBlocks::Block block = next_block;
      const Panel panel = next_panel;
      // After the last job, the next task most likely starts on the same weights.
      next_panel = panels[p + 1 < range.end ? p + 1 : range.begin];
      if (p + 1 == range.end) next_block = blocks[(b + 1) % blocks.count()];
      const Rows<float> out = from(product.out, 0, panel.column);
      routines.multiply({
          .rows = product.rows,
          .row_offset = panel.group * product.group_stride + block.shift,
          .runs = block.runs,
          .weights = weights_of(panel, block),
          .extent = {product.row_count, panel.columns},
          .start = b == 0 ? from(product.start, 0, panel.column) : readable(out),
          .finish = b + 1 == blocks.count() ? from(product.finish, 0, panel.column) : Finish{},
          .out = out,
          .upcoming = weights_of(next_panel, next_block),
          // A single tile is bound by memory, and prefetching would only compete with it.
          .upcoming_size =
              product.row_count > routines.tile_rows ? next_block.terms() * next_panel.width : 0,
      });
    }
  }
}

Split split_product(int64_t rows, int64_t row_floats, const Panels& panels, int threads) {
  const bool resident = panels.size() <= kResidentWeights;
  const int64_t fitting = resident ? kShortTaskBudget / (row_floats + panels.columns())
                                   : kInputBudget / std::min(row_floats, 2 * kDepthBlock);
  int64_t blocks = divide_up(rows, std::clamp(fitting, kLeastRows, kMaxProductRows));
  // Loading a weight takes as long as several multiply-adds, which matters when rows are few.
  const int64_t most_tasks = (rows + 4) * panels.size() / kLeastTaskWork;
  if (threads == 1 || most_tasks < 2) return {divide_up(rows, blocks)};

  const int64_t tasks = std::min(kTasksPerThread * threads, most_tasks);
  // Threads should each take a share of whichever is larger, the input or the weights.
  if (panels.size() > rows * row_floats && blocks < tasks) {
    return split_by_panels(rows, blocks, panels.count(), std::min<int64_t>(threads, most_tasks));
  }
  const int64_t wanted = resident ? tasks : std::min<int64_t>(tasks, threads);
  blocks = std::min(round_up(std::max(blocks, wanted), threads), rows);
  return {divide_up(rows, blocks)};
}

}  // namespace octet::fp32
