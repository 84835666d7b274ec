// Pools over one or two axes, and over whole images.

#include <algorithm>

#include "ops/common/checks.h"
#include "ops/common/shapes.h"
#include "providers/common/plane_window.h"
#include "providers/int8/offers.h"
#include "providers/int8/tables.h"
#include "runtime/aligned.h"

namespace octet::int8 {
namespace {

/// A window's sum of bytes must fit int32.
constexpr int64_t kLargestWindow = 1 << 23;

struct PoolAxis {
  int64_t input = 1;
  int64_t step = 1;
  std::vector<PoolSpan> spans = {{0, 1, 1}};
};

PoolAxis pool_axis(const WindowAxis& along, bool count_padding) {
  PoolAxis axis{along.input, along.dilation, {}};
  for (int64_t output = 0; output < along.output; ++output) {
    const Range taps = along.taps_inside(output);
    const int64_t first = taps.size() > 0 ? along.start(output) + taps.begin * along.dilation : 0;
    axis.spans.push_back({static_cast<int32_t>(first), static_cast<int32_t>(taps.size()),
                          static_cast<int32_t>(along.taps_counted(output, count_padding))});
  }
  return axis;
}

bool averages_spatial_axes(ClaimContext& context, const Node& node, size_t rank) {
  const Tensor* listed = context.constant(node.input(1));
  if (node.input(1) != ValueId::None && !listed) return false;
  return axis_mask(integer_list(node, "axes", listed), rank) == (1U << rank) - 4;
}

/// A global pool has one window over one long row.
PlaneWindow window_of(const Node& node, const Shape& shape) {
  if (is_any(node, {"MaxPool", "AveragePool"})) return *plane_window(pool_window(node, shape));
  const int64_t pixels = sub_shape(shape, 2).elements();
  return {{}, {.input = pixels, .kernel = pixels}};
}

/// Null if the kernels can take the window.
const char* fault_of(const PlaneWindow& window) {
  if (window.input_pixels() > INT32_MAX) return "its input has more than 2^31 pixels";
  if (window.taps() > kLargestWindow) return "its window is too large";
  return window.misses_input() ? "one of its windows lies wholly in the padding" : nullptr;
}

class Pool final : public Kernel {
 public:
  Pool(void (*pool)(const PoolArgs&), const Target& context, int64_t batch, PoolAxis y, PoolAxis x,
       const PoolArgs& common, bool strided_output, const Table& after)
      : kernels_(kernels_for(context.isa())),
        pool_(pool),
        rows_(batch * std::ssize(y.spans)),
        y_(std::move(y)),
        x_(std::move(x)),
        common_(common),
        strided_output_(strided_output),
        after_(after) {
    common_.input_width = x_.input;
    common_.xs = x_.spans.data();
    common_.output_width = std::ssize(x_.spans);
    common_.step_y = y_.step;
    common_.step_x = x_.step;
    if (rows_ < context.threads()) slices_ = divide_up(common.channels, kChannelPadding);
    const int64_t bytes = batch * y_.input * x_.input * common.channels;
    grain_ = std::max<int64_t>(rows_ * slices_ * kGrainBytes / bytes, 1);
  }

  void run(const KernelArgs& args) const override {
    args.pool.parallel_ranges(rows_ * slices_, grain_, [&](int64_t task, int64_t end, int) {
      for (; task < end; ++task) run_row(args, task / slices_, task % slices_ * kChannelPadding);
    });
  }

 private:
  void run_row(const KernelArgs& args, int64_t row, int64_t channel) const {
    const Buffer& in = args.inputs[0];
    const int64_t stride = strided_output_ ? args.outputs[0].pixel_stride : common_.channels;
    const int64_t height = std::ssize(y_.spans);
    PoolArgs pool = common_;
    if (slices_ > 1) pool.channels = std::min<int64_t>(kChannelPadding, pool.channels - channel);
    pool.y = y_.spans[row % height];
    pool.input = {in.as<uint8_t>() + row / height * y_.input * x_.input * in.pixel_stride + channel,
                  in.pixel_stride};
    const int64_t width = pool_ == kernels_.average_pool_to_floats ? sizeof(float) : 1;
    uint8_t* out =
        args.outputs[0].as<uint8_t>() + (row * pool.output_width * stride + channel) * width;
    pool.output = {out, stride};
    pool_(pool);
    if (after_)
      kernels_.map({pool.output_width, pool.channels}, {out, stride}, {out, stride}, &*after_);
  }

  const Kernels& kernels_;
  void (*pool_)(const PoolArgs&);
  int64_t rows_;
  PoolAxis y_;
  PoolAxis x_;
  PoolArgs common_;
  bool strided_output_;
  const Table& after_;
  int64_t slices_ = 1;
  int64_t grain_ = 1;
};

}  // namespace

Offer offer_pool(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<Source> source = unsigned_source(context, node.input(0));
  if (!source) return not_quantized(context, node.input(0));
  const ValueId input = node.input(0);
  if (context.rank(input) < 3 ||
      (node.is("ReduceMean") && !averages_spatial_axes(context, node, context.rank(input)))) {
    return Declined{"it does not reduce the spatial axes of an image"};
  }
  if (node.output(1) != ValueId::None) return Declined{"it gives indices"};
  if (is_any(node, {"MaxPool", "AveragePool"}) && context.rank(input) > 4)
    return Declined{"it has more than two spatial axes"};
  if (const char* fault = context.ask(
          [&node, input](const ShapeTable& s) { return fault_of(window_of(node, s[input])); })) {
    return Declined{fault};
  }

  const Kernels& kernels = kernels_for(context.isa());
  const bool maximum = node.is("MaxPool") || node.is("GlobalMaxPool");
  Cursor cursor{context, node.output(), {id, source->node}};
  PoolArgs common{};
  common.channels = context.extent(input, 1);
  Table after;
  common.input_zero_point = source->zero_point;
  common.multiplier = source->scale;
  auto* pool = kernels.average_pool_to_floats;
  if (maximum) {
    if (!match_table_after_move(cursor, *source, after)) return kOutputNotQuantized;
    pool = kernels.max_pool;
  } else if (const std::optional<Sink> sink = match_sink(cursor)) {
    common.multiplier /= sink->scale;
    common.rounding = sink->rounding;
    if (!(common.multiplier * 255 < kLargestRounded)) return kScalesFarApart;
    after = match_table(cursor);
    pool = kernels.average_pool;
  }
  const bool image = context.rank(cursor.value) > 2;
  Claim claim = start_claim(context, cursor, maximum ? "max_pool" : "average_pool");
  claim.inputs = {{source->bytes, Layout::ChannelsLast, true}};
  claim.outputs = {{cursor.value, image ? Layout::ChannelsLast : Layout::Plain, image}};
  claim.bind = [&node, input, pool, common, image, after](const ShapeTable& shapes,
                                                          Target& target) {
    const PlaneWindow window = window_of(node, shapes[input]);
    const bool count_padding = node.attributes.integer("count_include_pad", 0) != 0;
    return std::make_unique<Pool>(pool, target, shapes[input][0],
                                  pool_axis(window.y, count_padding),
                                  pool_axis(window.x, count_padding), common, image, after);
  };
  return claim;
}

}  // namespace octet::int8
