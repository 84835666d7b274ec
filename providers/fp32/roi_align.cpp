// RoiAlign's average. A bin's samples are merged into one weight for each pixel that they touch,
// and those pixels are blended with all their channels at once.

#include "ops/params/regions.h"
#include "providers/fp32/offers.h"
#include "runtime/fail.h"

namespace octet::fp32 {
namespace {

/// What one bin takes from each position of [first, first + count) along an axis.
struct Spread {
  int64_t first = 0;
  int64_t count = 0;
  const float* weights = nullptr;
};

/// `weights` has room for the whole axis, and is indexed by position.
Spread spread_of(const BinSamples& samples, int64_t bin, float* weights) {
  int64_t first = 0, end = 0;
  for (int64_t sample = 0; sample < samples.count(); ++sample) {
    const BinSamples::Taps taps = samples.taps(bin, sample);
    for (size_t i = 0; i < 2; ++i) {
      if (taps.weight[i] == 0) continue;
      const int64_t at = taps.index[i];
      if (first == end) first = end = at;
      while (first > at) weights[--first] = 0;
      while (end <= at) weights[end++] = 0;
      weights[at] += taps.weight[i] / static_cast<float>(samples.count());
    }
  }
  return {first, end - first, weights + first};
}

struct RoiAlign {
  const Graph& graph;
  const Node& node;
  const Routines& routines;
  RoiAlignment how;
  Shape in, out;

  int64_t bins() const { return out[2] * out[3]; }
  /// One more than a bin can touch, since a blend needs two.
  int64_t most_taps() const { return in[2] * in[3] + 1; }
  size_t scratch() const { return (bins() * in[1] + 2 * most_taps() + in[2] + in[3]) * 4; }

  BinSamples samples(const KernelArgs& args, int64_t region, size_t axis) const {
    const float* corners = args.inputs[1].as<float>() + 4 * region + (axis == 2 ? 1 : 0);
    return {how, corners[0], corners[2], out[axis], in[axis]};
  }

  int64_t image_of(const KernelArgs& args, int64_t region) const {
    return checked_image(static_cast<double>(args.inputs[2].as<int64_t>()[region]), in[0]);
  }

  void operator()(const KernelArgs& args) const {
    // Threads must not throw, so the regions are checked first.
    try {
      for (int64_t region = 0; region < out[0]; ++region) {
        image_of(args, region);
        for (const size_t axis : {2, 3}) samples(args, region, axis);
      }
    } catch (const Error& error) {
      fail_within(describe(graph, node), error);
    }
    args.pool.parallel_ranges(out[0], grain_rows(bins() * in[1]),
                              [&](int64_t region, int64_t end, int thread) {
                                for (; region < end; ++region) align(args, region, thread);
                              });
  }

  void align(const KernelArgs& args, int64_t region, int thread) const {
    const Rows<float> blended{scratch_as<float>(args.thread_scratch(thread)), in[1]};
    float* down = blended.data + bins() * in[1];
    float* across = down + in[2];
    float* weights = across + in[3];
    auto* indices = reinterpret_cast<int32_t*>(weights + most_taps());
    const Rows<const float> image =
        from(pixels_of(args.inputs[0]), image_of(args, region) * in[2] * in[3]);
    const BinSamples rows = samples(args, region, 2), columns = samples(args, region, 3);
    for (int64_t row = 0; row < out[2]; ++row) {
      const Spread y = spread_of(rows, row, down);
      for (int64_t column = 0; column < out[3]; ++column) {
        const Spread x = spread_of(columns, column, across);
        int64_t taps = 0;
        for (int64_t i = 0; i < y.count; ++i) {
          for (int64_t j = 0; j < x.count; ++j) {
            indices[taps] = static_cast<int32_t>((y.first + i) * in[3] + x.first + j);
            weights[taps] = y.weights[i] * x.weights[j];
            taps += weights[taps] != 0 ? 1 : 0;
          }
        }
        for (; taps < 2; ++taps) {
          indices[taps] = taps == 0 ? 0 : indices[0];
          weights[taps] = 0;
        }
        routines.blend({indices, weights, taps}, image, {1, in[1]},
                       from(blended, row * out[3] + column));
      }
    }
    routines.transpose(readable(blended), {bins(), in[1]},
                       {args.outputs[0].as<float>() + region * in[1] * bins(), bins()});
  }
};

}  // namespace

Offer offer_roi_align(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const RoiAlignment how = roi_alignment(node);
  if (!how.average) return Declined{"it takes the maximum"};
  if (context.type(node.input(2)) != DataType::Int64) return Declined{"its indices are not int64"};
  if (!context.guards().has_at_most(node.input(0), INT32_MAX))
    return Declined{"its maps are too large"};
  Claim claim = start_claim({id}, "roi_align");
  claim.inputs = {operand(node.input(0)), {node.input(1)}, {node.input(2)}};
  claim.outputs = {{node.output()}};
  claim.bind = [&graph = context.graph(), &node, how](const ShapeTable& shapes, Target& target) {
    const RoiAlign align{
        graph, node, routines_for(target), how, shapes[node.input(0)], shapes[node.output()]};
    return make_kernel(align, {.thread_scratch = align.scratch()});
  };
  return claim;
}

}  // namespace octet::fp32
