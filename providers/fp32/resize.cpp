// Resize along one axis or two neighbouring ones. Each output row blends whole input rows, and then
// the pixels of that blend.

#include "providers/fp32/offers.h"
#include "providers/movement/plane_resize.h"

namespace octet::fp32 {
namespace {

/// One axis's taps, as `Routines::blend` takes them.
struct Taps {
  Taps() = default;
  Taps(ResizeAxis axis, int64_t input_length)
      : input(input_length),
        output(std::ssize(axis.indices) / axis.taps),
        count(axis.taps),
        indices(axis.indices.begin(), axis.indices.end()),
        weights(std::move(axis.weights)) {}

  Blend from(int64_t i) const { return {&indices[i * count], &weights[i * count], count}; }

  int64_t input = 1;
  int64_t output = 1;
  int64_t count = 1;
  std::vector<int32_t> indices = {0};
  std::vector<float> weights = {1};
};

/// The tables of a `Resampling`.
struct LaneTaps {
  std::vector<int32_t> starts;
  std::vector<int32_t> offsets;
  std::vector<float> weights;
};

/// Nothing if some vector of outputs reads from too wide a range.
std::optional<LaneTaps> by_lane(const Taps& taps, int64_t lanes) {
  LaneTaps result;
  for (int64_t first = 0; first < taps.output; first += lanes) {
    for (int64_t t = 0; t < taps.count; ++t) {
      const int32_t start = taps.from(first).indices[t];
      result.starts.push_back(start);
      for (int64_t i = first; i < first + lanes; ++i) {
        const Blend blend = taps.from(std::min(i, taps.output - 1));
        const int32_t offset = blend.indices[t] - start;
        if (offset < 0 || offset >= 2 * lanes) return std::nullopt;
        result.offsets.push_back(offset);
        result.weights.push_back(blend.weights[t]);
      }
    }
  }
  return result;
}

/// The tensors, as they lie in memory, are [images, y, x, channels].
struct Resizer {
  const Routines& routines;
  Layout layout = Layout::Plain;
  int64_t images = 1;
  Taps y = {};
  Taps x = {};
  int64_t channels = 1;
  bool strided = false;                ///< Whether the output's pixels are a `Buffer`'s.
  std::optional<LaneTaps> lanes = {};  ///< `x` again, where pixels are single numbers.

  void operator()(const KernelArgs& args) const {
    const int64_t row_floats = x.input * channels;
    const Rows<float> pixels{args.outputs[0].as<float>(),
                             strided ? args.outputs[0].pixel_stride : channels};
    const auto resize_rows = [&](int64_t begin, int64_t end, int thread) {
      float* blended = scratch_as<float>(args.thread_scratch(thread));
      const float* previous = nullptr;
      Rows<const float> image = from(Rows<const float>{args.inputs[0].as<float>(), row_floats},
                                     begin / y.output * y.input);
      for (int64_t row = begin, within = begin % y.output; row < end; ++row, ++within) {
        if (within == y.output) {
          within = 0;
          image = from(image, y.input);
        }
        const Blend rows = y.from(within);
        const Rows<float> out = from(pixels, row * x.output);
        const float* source = y.count == 1 ? from(image, rows.indices[0]).data : blended;
        if (y.count > 1) routines.blend(rows, image, {1, row_floats}, {blended, row_floats});
        if (y.count == 1 && source == previous && out.stride == channels) {
          std::copy_n(out.data - x.output * channels, x.output * channels, out.data);
        } else if (lanes) {
          routines.resample({x.input, x.count, lanes->starts.data(), lanes->offsets.data(),
                             lanes->weights.data()},
                            source, x.output, out.data);
        } else {
          routines.blend(x.from(0), {source, channels}, {x.output, channels}, out);
        }
        previous = source;
      }
    };
    args.pool.parallel_ranges(images * y.output, grain_rows(x.output * channels), resize_rows);
  }
};

/// Fills in the resizer for an input that arrives in a layout. Gives null, or why it cannot.
const char* prepare(Resizer& resizer, ResizeGeometry geometry, Layout arrival) {
  auto found = as_plane(std::move(geometry), arrival);
  if (const auto* fault = std::get_if<const char*>(&found)) return *fault;
  auto& plane = std::get<PlaneResize>(found);
  resizer.layout = plane.layout;
  resizer.images = plane.images;
  resizer.y = Taps(std::move(plane.y.taps), plane.y.input);
  resizer.x = Taps(std::move(plane.x.taps), plane.x.input);
  resizer.channels = plane.channels;
  if (resizer.channels == 1) resizer.lanes = by_lane(resizer.x, resizer.routines.lanes);
  resizer.strided = !resizer.lanes && plane.has_pixels;
  return nullptr;
}

}  // namespace

Offer offer_resize(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const Routines& routines = routines_for(context);
  const Layout arrival = context.layout(node.input(0));
  const auto [fault, layout, strided] =
      context.ask([&node, &routines, arrival](const ShapeTable& shapes) {
        Resizer resizer{routines};
        const char* reason = prepare(resizer, resize_geometry(node, shapes), arrival);
        return std::tuple(reason, resizer.layout, resizer.strided);
      });
  if (fault) return Declined{fault};
  Claim claim = start_claim({id}, "resize");
  claim.inputs = {{node.input(0), layout}};
  claim.outputs = {{node.output(), layout, strided}};
  claim.bind = [&node, &routines, arrival](const ShapeTable& shapes, Target& /*target*/) {
    Resizer resizer{routines};
    prepare(resizer, resize_geometry(node, shapes), arrival);
    const KernelNeeds needs{.thread_scratch = resizer.x.input * resizer.channels * sizeof(float)};
    return make_kernel(std::move(resizer), needs);
  };
  return claim;
}

}  // namespace octet::fp32
