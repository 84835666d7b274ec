// MaxPool and AveragePool, with channels across the lanes.

#include "providers/common/plane_window.h"
#include "providers/fp32/offers.h"

namespace octet::fp32 {
namespace {

/// Neighbouring outputs along an axis whose windows are cut off in the same way.
struct Stretch {
  Range outputs;
  Range taps;       ///< Those inside the image.
  int64_t counted;  ///< Those that an average divides by.
};

std::vector<Stretch> stretches_of(const WindowAxis& axis, bool counts_padding) {
  std::vector<Stretch> stretches;
  for (int64_t i = 0; i < axis.output; ++i) {
    const Range taps = axis.taps_inside(i);
    const int64_t counted = axis.taps_counted(i, counts_padding);
    Stretch* last = stretches.empty() ? nullptr : &stretches.back();
    if (last && last->taps.begin == taps.begin && last->taps.end == taps.end &&
        last->counted == counted) {
      ++last->outputs.end;
    } else {
      stretches.push_back({{i, i + 1}, taps, counted});
    }
  }
  return stretches;
}

struct Pool {
  const Routines& routines;
  Fold fold;
  int64_t batch;
  int64_t channels;
  PlaneWindow window;
  std::vector<Stretch> down;
  std::vector<Stretch> across;

  void run_row(const KernelArgs& args, int64_t image, int64_t row) const {
    const auto& [y, x] = window;
    const Rows<const float> in = pixels_of(args.inputs[0]);
    const Stretch& rows = *std::partition_point(
        down.begin(), down.end(), [&](const Stretch& s) { return s.outputs.end <= row; });
    const int64_t top = image * y.input + y.start(row) + rows.taps.begin * y.dilation;
    for (const Stretch& columns : across) {
      const int64_t left = x.start(columns.outputs.begin) + columns.taps.begin * x.dilation;
      routines.fold_windows({
          .fold = fold,
          .in = {from(in, top * x.input + left).data, x.stride * in.stride},
          .window = {rows.taps.size(), columns.taps.size()},
          .window_row_step = y.dilation * x.input * in.stride,
          .window_column_step = x.dilation * in.stride,
          .extent = {columns.outputs.size(), channels},
          .divisor = fold == Fold::Sum ? static_cast<float>(rows.counted * columns.counted) : 1,
          .out = from(writable_pixels_of(args.outputs[0]),
                      (image * y.output + row) * x.output + columns.outputs.begin),
      });
    }
  }

  void operator()(const KernelArgs& args) const {
    const int64_t height = window.y.output;
    const int64_t grain = grain_rows(window.x.output * channels);
    args.pool.parallel_ranges(batch * height, grain, [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) run_row(args, row / height, row % height);
    });
  }
};

}  // namespace

Offer offer_pool(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const ValueId x = node.input(0);
  if (context.rank(x) > 4) return Declined{"it has more than two spatial axes"};
  const auto window_of = [&node, x](const ShapeTable& shapes) {
    return *plane_window(pool_window(node, shapes[x]));
  };
  if (context.ask(
          [window_of](const ShapeTable& shapes) { return window_of(shapes).misses_input(); })) {
    return Declined{"a window lies wholly in the padding"};
  }
  Claim claim = start_claim({id}, node.is("MaxPool") ? "max_pool" : "average_pool");
  claim.inputs = {operand(x)};
  claim.outputs = {operand(node.output())};
  claim.bind = [&node, x, window_of](const ShapeTable& shapes, Target& target) {
    const PlaneWindow window = window_of(shapes);
    const bool counts_padding = node.attributes.integer("count_include_pad", 0) != 0;
    return make_kernel(Pool{routines_for(target), node.is("MaxPool") ? Fold::Max : Fold::Sum,
                            shapes[x][0], shapes[x][1], window,
                            stretches_of(window.y, counts_padding),
                            stretches_of(window.x, counts_padding)});
  };
  return claim;
}

}  // namespace octet::fp32
