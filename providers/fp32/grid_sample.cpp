// Bilinear GridSample over two axes. A chunk of points finds its pixels once, for all channels.

#include "ops/params/sampling.h"
#include "providers/fp32/offers.h"
#include "providers/simd/compiler.h"

namespace octet::fp32 {
namespace {

/// Planes are fetched once for each chunk, so chunks are large.
constexpr int64_t kChunkPoints = 2048;
constexpr int64_t kLeastChunkPoints = 256;
constexpr int64_t kTaps = 4;
constexpr int64_t kLineFloats = 16;
/// From this many channels, pixels are blended as vectors.
constexpr int64_t kManyChannels = 8;

struct Chunk {
  int32_t indices[kChunkPoints * kTaps];
  float weights[kChunkPoints * kTaps];
  /// The points that have no pixel at all, and are zero whatever the image holds.
  int32_t outside[kChunkPoints];
  int64_t outside_count = 0;
};

struct GridSampler {
  const Routines& routines;
  Sampling sampling;
  Layout layout;
  Shape in;
  int64_t points;  ///< In each image.

  void locate(const float* grid, int64_t count, Chunk& chunk) const {
    const int64_t height = in[2], width = in[3];
    const auto bottom = static_cast<double>(height - 1), right = static_cast<double>(width - 1);
    for (int64_t i = 0; i < count; ++i) {
      const float y = sampling.in_pixels(grid[2 * i + 1], height);
      const float x = sampling.in_pixels(grid[2 * i], width);
      if (y >= 0 && x >= 0 && y < bottom && x < right) {  // Most points, which no padding touches.
        const auto row = static_cast<int64_t>(y), column = static_cast<int64_t>(x);
        const float down = y - static_cast<float>(row), across = x - static_cast<float>(column);
        OCTET_EACH (t, kTaps) {
          chunk.indices[i * kTaps + t] =
              static_cast<int32_t>((row + t % 2) * width + column + t / 2);
          chunk.weights[i * kTaps + t] = (t % 2 ? down : 1 - down) * (t / 2 ? across : 1 - across);
        }
        continue;
      }
      Neighbours neighbours(sampling);
      neighbours.add_axis(y, height);
      neighbours.add_axis(x, width);
      const std::span<const Neighbours::Tap> taps = neighbours.taps();
      if (taps.empty()) chunk.outside[chunk.outside_count++] = static_cast<int32_t>(i);
      const Neighbours::Tap unused{taps.empty() ? 0 : taps[0].offset, 0};
      for (int64_t t = 0; t < kTaps; ++t) {
        const Neighbours::Tap& tap = t < std::ssize(taps) ? taps[t] : unused;
        chunk.indices[i * kTaps + t] = static_cast<int32_t>(tap.offset);
        chunk.weights[i * kTaps + t] = static_cast<float>(tap.weight);
      }
    }
  }

  void blend(const Chunk& chunk, Rows<const float> image, Extent extent, Rows<float> out) const {
    routines.blend({chunk.indices, chunk.weights, kTaps}, image, extent, out);
    for (int64_t i = 0; i < chunk.outside_count; ++i) {
      std::fill_n(from(out, chunk.outside[i]).data, extent.columns, 0.f);
    }
  }

  void operator()(const KernelArgs& args) const {
    const int64_t pixels = in[2] * in[3];
    const int64_t for_threads =
        std::min(divide_up(2 * (args.pool.threads() - 1), in[0]), points / kLeastChunkPoints);
    const int64_t chunks = std::max(divide_up(points, kChunkPoints), for_threads);
    args.pool.parallel_for(in[0] * chunks, [&](int64_t task, int thread) {
      const Range own = piece(points, chunks, task % chunks);
      const int64_t image = task / chunks, first = own.begin, count = own.size();
      Chunk& chunk = *new (args.thread_scratch(thread)) Chunk;
      locate(args.inputs[1].as<float>() + 2 * (image * points + first), count, chunk);
      if (layout == Layout::ChannelsLast) {
        return blend(chunk, from(pixels_of(args.inputs[0]), image * pixels), {count, in[1]},
                     from(writable_pixels_of(args.outputs[0]), image * points + first));
      }
      for (int64_t map = image * in[1]; map < (image + 1) * in[1]; ++map) {
        // Points that meet most of a plane's lines would wait for them in no order.
        const float* plane = args.inputs[0].as<float>() + map * pixels;
        for (int64_t i = 0; i < pixels && pixels < 2 * kLineFloats * count; i += kLineFloats)
          __builtin_prefetch(plane + i);
        blend(chunk, {plane, 1}, {count, 1},
              {args.outputs[0].as<float>() + map * points + first, 1});
      }
    });
  }
};

}  // namespace

Offer offer_grid_sample(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const ValueId x = node.input(0), y = node.output();
  const Sampling sampling = sampling_of(node);
  if (sampling.mode != ResizeMode::Linear || context.rank(x) != 4 ||
      context.type(node.input(1)) != DataType::Float32) {
    return Declined{"it is not bilinear, over two axes, on a float32 grid"};
  }
  if (!context.guards().has_at_most(x, INT32_MAX)) return Declined{"its maps are too large"};
  // Changing the layout pays if the points read a good part of the image.
  const bool worth_converting = context.ask([x, y](const ShapeTable& shapes) {
    return shapes[x][1] >= kManyChannels && kTaps * shapes[y].elements() >= shapes[x].elements();
  });
  const Layout layout = worth_converting ? Layout::ChannelsLast : context.layout(x);
  Claim claim = start_claim({id}, "grid_sample");
  claim.inputs = {operand(x, layout), {node.input(1)}};
  claim.outputs = {operand(y, layout)};
  claim.bind = [x, y, sampling, layout](const ShapeTable& shapes, Target& target) {
    return make_kernel(
        GridSampler{routines_for(target), sampling, layout, shapes[x], product(shapes[y], 2)},
        {.thread_scratch = sizeof(Chunk)});
  };
  return claim;
}

}  // namespace octet::fp32
