// Reductions over axes that are neighbours in memory, global pools among them.

#include "providers/fp32/reduction.h"

#include "ops/common/attributes.h"
#include "providers/fp32/product.h"
#include "runtime/tensor_values.h"

namespace octet::fp32 {
namespace {

/// Long reductions go in two stages, which lets threads share them and keeps rounding errors small.
/// The cuts depend on the length alone.
constexpr int64_t kRowsPerPart = 256;
constexpr int64_t kElementsPerPart = 16384;
constexpr int64_t kColumnsPerTask = 512;

/// The input as [outer, length, inner], folded along the middle.
struct Reduction {
  const Routines& routines;
  Fold fold;
  bool mean;
  bool root;
  Layout layout;
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;
  /// Whether the middle axis is the pixels of an operand that may be strided.
  bool over_pixels = false;

  int64_t parts() const { return divide_up(length, inner == 1 ? kElementsPerPart : kRowsPerPart); }

  /// Folds [outer, count, inner] in `pieces` parts into [outer, pieces, inner].
  void fold_parts(ThreadPool& pool, Fold how, Rows<const float> in, int64_t count, int64_t pieces,
                  float divisor, float* out) const {
    if (in.stride == 1 && pieces == 1) {
      return pool.parallel_ranges(outer, grain_rows(count), [&](int64_t begin, int64_t end, int) {
        routines.fold_rows(how, {in.data + begin * count, count}, {end - begin, count}, divisor,
                           {out + begin, 1});
      });
    }
    const int64_t blocks = divide_up(inner, kColumnsPerTask);
    const int64_t grain = grain_rows(count / pieces * std::min(inner, kColumnsPerTask));
    pool.parallel_ranges(outer * pieces * blocks, grain, [&](int64_t begin, int64_t end, int) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t part = task / blocks;
        const int64_t column = task % blocks * kColumnsPerTask;
        const Range rows = piece(count, pieces, part % pieces);
        const Rows<const float> first = from(in, part / pieces * count + rows.begin, column);
        const Rows<float> to{out + part * inner + column};
        if (in.stride == 1) {
          routines.fold_rows(how, first, {1, rows.size()}, divisor, to);
        } else {
          routines.fold_windows({how,
                                 first,
                                 {1, rows.size()},
                                 0,
                                 in.stride,
                                 {1, std::min(kColumnsPerTask, inner - column)},
                                 divisor,
                                 to});
        }
      }
    });
  }

  void operator()(const KernelArgs& args) const {
    const Rows<const float> in{args.inputs[0].as<float>(),
                               over_pixels ? args.inputs[0].pixel_stride : inner};
    const float divisor = mean ? static_cast<float>(length) : 1;
    auto* out = args.outputs[0].as<float>();
    if (parts() == 1) {
      fold_parts(args.pool, fold, in, length, 1, divisor, out);
    } else {
      auto* partial = scratch_as<float>(args.shared_scratch);
      fold_parts(args.pool, fold, in, length, parts(), 1, partial);
      const Fold merge = fold == Fold::Max || fold == Fold::Min ? fold : Fold::Sum;
      fold_parts(args.pool, merge, {partial, inner}, parts(), 1, divisor, out);
    }
    if (root) routines.activate({.curve = Curve::Sqrt}, {out}, {1, outer * inner}, {out});
  }

  /// Sets the three sizes. False if the folded axes are not neighbours in this layout.
  bool measure(const Shape& shape, uint32_t axes) {
    outer = length = inner = 1;
    for (size_t i = 0; i < shape.size(); ++i) {
      const bool moved = layout == Layout::ChannelsLast && i > 0;
      const size_t axis = !moved ? i : i + 1 < shape.size() ? i + 1 : 1;
      if (shape[axis] == 1) continue;
      const bool folded = axes >> axis & 1;
      if (folded && inner > 1) return false;
      (folded ? length : length > 1 ? inner : outer) *= shape[axis];
    }
    return true;
  }
};

Fold fold_of(const Node& node) {
  if (node.is("ReduceMax") || node.is("GlobalMaxPool")) return Fold::Max;
  if (node.is("ReduceMin")) return Fold::Min;
  if (node.is("ReduceL1")) return Fold::SumOfMagnitudes;
  return node.is("ReduceL2") || node.is("ReduceSumSquare") ? Fold::SumOfSquares : Fold::Sum;
}

}  // namespace

std::optional<uint32_t> folded_axes(ClaimContext& context, const Node& node) {
  const Tensor* list = context.constant(node.input(1));
  if (!list && node.input(1) != ValueId::None) return std::nullopt;
  return reduced_axes(node, context.rank(node.input(0)), list);
}

Offer offer_reduction(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const ValueId x = node.input(0);
  const std::optional<uint32_t> axes = folded_axes(context, node);
  if (!axes) return Declined{"its axes are not constant"};
  // Once axes are dropped, the rest must be in the same order under both layouts.
  const bool keeps_rank = context.rank(node.output()) == context.rank(x);
  const bool all_pixels = (*axes | 3U) + 1 == 1U << context.rank(x);
  const Reduction unmeasured{
      routines_for(context), fold_of(node), node.is("ReduceMean") || node.is("GlobalAveragePool"),
      node.is("ReduceL2"),
      keeps_rank || all_pixels || (*axes & 2U) ? context.layout(x) : Layout::Plain};
  const auto measured = [unmeasured, x, axes = *axes,
                         all_pixels](const ShapeTable& shapes) -> std::optional<Reduction> {
    Reduction reduction = unmeasured;
    if (!reduction.measure(shapes[x], axes)) {
      reduction.layout = Layout::Plain;
      if (!reduction.measure(shapes[x], axes)) return std::nullopt;
    }
    reduction.over_pixels = reduction.layout == Layout::ChannelsLast && all_pixels &&
                            !(axes & 2U) && reduction.inner == shapes[x][1] && shapes[x][1] > 1;
    return reduction;
  };
  const auto form = context.ask([measured](const ShapeTable& shapes) {
    const std::optional<Reduction> found = measured(shapes);
    return found ? std::optional(std::pair(found->layout, found->over_pixels)) : std::nullopt;
  });
  if (!form) return Declined{"its axes are not neighbours"};

  Claim claim = start_claim({id}, "reduce");
  claim.inputs = {{x, form->first, form->second}};
  claim.outputs = {{node.output(), keeps_rank ? form->first : Layout::Plain}};
  claim.bind = [measured](const ShapeTable& shapes, Target& /*target*/) {
    const Reduction reduction = *measured(shapes);
    const int64_t partial =
        reduction.parts() > 1 ? reduction.outer * reduction.parts() * reduction.inner : 0;
    return make_kernel(reduction, {partial * sizeof(float)});
  };
  return claim;
}

}  // namespace octet::fp32
