// Operators that rescale a row by its own statistics: Softmax, group normalization and LRN.

#include "ops/common/checks.h"
#include "providers/fp32/offers.h"

namespace octet::fp32 {
namespace {

/// Calls `body(in, extent, out, thread)` on blocks of rows, in parallel.
template <typename Body>
void for_row_blocks(const KernelArgs& args, Layout layout, Extent all, const Body& body) {
  const Rows<const float> in = rows_of(args.inputs[0], layout, all.columns);
  const Rows<float> out = writable_rows_of(args.outputs[0], layout, all.columns);
  // These operators take several times as long as a light loop.
  const int64_t grain = grain_rows(4 * all.columns);
  args.pool.parallel_ranges(all.rows, grain, [&](int64_t begin, int64_t end, int thread) {
    body(from(in, begin), Extent{end - begin, all.columns}, from(out, begin), thread);
  });
}

std::unique_ptr<Kernel> column_softmax(const Routines& routines, int64_t outer, int64_t length,
                                       int64_t inner, bool logarithm) {
  return make_kernel([=, &routines](const KernelArgs& args) {
    const int64_t width = round_up(grain_rows(4 * length), kMaxPanelWidth);
    const int64_t blocks = divide_up(inner, width);
    const int64_t grain = grain_rows(4 * length * std::min(inner, width));
    args.pool.parallel_ranges(outer * blocks, grain, [&](int64_t begin, int64_t end, int) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t column = task % blocks * width;
        const int64_t first = task / blocks * length * inner + column;
        routines.softmax_columns({args.inputs[0].as<float>() + first, inner},
                                 {length, std::min(width, inner - column)}, logarithm,
                                 {args.outputs[0].as<float>() + first, inner});
      }
    });
  });
}

}  // namespace

Offer offer_softmax(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const ValueId x = node.input(0);
  const bool flattens = node.opset < 13;
  const size_t axis = axis_attribute(node, context.rank(x), flattens ? 1 : -1);
  const auto inner_of = [=](const ShapeTable& shapes) {
    return flattens ? 1 : product(shapes[x], axis + 1);
  };
  const bool over_channels =
      axis == 1 && context.layout(x) == Layout::ChannelsLast &&
      context.ask([=](const ShapeTable& shapes) { return inner_of(shapes) > 1; });
  const Layout layout = over_channels ? Layout::ChannelsLast : Layout::Plain;

  Claim claim = start_claim({id}, "softmax");
  claim.inputs = {operand(x, layout)};
  claim.outputs = {operand(node.output(), layout)};
  claim.bind = [=, logarithm = node.is("LogSoftmax")](const ShapeTable& shapes, Target& target) {
    const Routines& routines = routines_for(target);
    const int64_t inner = inner_of(shapes);
    const int64_t length = product(shapes[x], axis) / inner;
    if (inner > 1 && !over_channels)
      return column_softmax(routines, product(shapes[x], 0, axis), length, inner, logarithm);
    const Extent all{shapes[x].elements() / length, length};
    return make_kernel([&routines, layout, all, logarithm](const KernelArgs& args) {
      for_row_blocks(args, layout, all,
                     [&](Rows<const float> in, Extent extent, Rows<float> out, int) {
                       routines.softmax_rows(in, extent, logarithm, out);
                     });
    });
  };
  return claim;
}

Offer offer_group_norm(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (context.type(node.input(1)) != DataType::Float32 ||
      context.type(node.input(2)) != DataType::Float32) {
    return Declined{"its scale or bias is not float32"};
  }
  Claim claim = start_claim({id}, "group_norm");
  claim.inputs = {{node.input(0)}, {node.input(1)}, {node.input(2)}};
  claim.outputs = {{node.output()}};
  claim.bind = [&node](const ShapeTable& shapes, Target& target) {
    const Shape& shape = shapes[node.input(0)];
    const int64_t groups =
        node.is("GroupNormalization") ? node.attributes.integer("num_groups") : shape[1];
    const int64_t length = product(shape, 1) / groups;
    // A group has one scale and bias, or else one for each of its channels.
    const int64_t scales = shapes[node.input(1)].elements() / groups;
    return make_kernel([&routines = routines_for(target), rows = shape[0] * groups, groups, length,
                        scales,
                        epsilon = node.attributes.real("epsilon", 1e-5f)](const KernelArgs& args) {
      args.pool.parallel_ranges(rows, grain_rows(length), [&](int64_t begin, int64_t end, int) {
        for (int64_t row = begin; row < end; ++row) {
          const auto factors = [&](size_t input) {
            return Broadcast{args.inputs[input].as<float>() + row % groups * scales, 1, true};
          };
          const Rows<float> out{args.outputs[0].as<float>() + row * length, length / scales};
          const Normalization how = scales == 1
                                        ? Normalization{epsilon, true, factors(1), factors(2)}
                                        : Normalization{epsilon};
          routines.normalize_rows(how, {args.inputs[0].as<float>() + row * length}, {1, length},
                                  out);
          if (scales == 1) continue;
          const Broadcast planes{out.data, out.stride};
          routines.combine(Arithmetic::Multiply, planes, factors(1), {scales, out.stride}, out);
          routines.combine(Arithmetic::Add, planes, factors(2), {scales, out.stride}, out);
        }
      });
    });
  };
  return claim;
}

Offer offer_local_response(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const ValueId x = node.input(0);
  const int64_t size = node.attributes.integer("size");
  const LocalResponse how{size, node.attributes.real("bias", 1),
                          node.attributes.real("alpha", 1e-4f) / static_cast<float>(size),
                          node.attributes.real("beta", 0.75f)};
  if (context.rank(x) < 3 || size > 2 * context.extent(x, 1) || !(how.bias > 0 && how.scale >= 0)) {
    return Declined{"its shape or attributes are unusual"};
  }
  Claim claim = start_claim({id}, "local_response");
  claim.inputs = {operand(node.input(0))};
  claim.outputs = {operand(node.output())};
  claim.bind = [x, how](const ShapeTable& shapes, Target& target) {
    const Extent all{shapes[x].elements() / shapes[x][1], shapes[x][1]};
    const auto run = [&routines = routines_for(target), how, all](const KernelArgs& args) {
      for_row_blocks(args, Layout::ChannelsLast, all,
                     [&](Rows<const float> in, Extent extent, Rows<float> out, int thread) {
                       routines.local_response(how, in, extent,
                                               scratch_as<float>(args.thread_scratch(thread)), out);
                     });
    };
    return make_kernel(run, {.thread_scratch = (all.columns + how.size) * sizeof(float)});
  };
  return claim;
}

}  // namespace octet::fp32
