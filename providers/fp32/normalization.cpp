// Operators that rescale a row by its own statistics: Softmax and the normalizations.

#include "ops/common/checks.h"
#include "ops/patterns/match_activation.h"
#include "providers/fp32/epilogue.h"
#include "providers/fp32/reduction.h"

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

std::unique_ptr<const Kernel> column_softmax(const Routines& routines, int64_t outer,
                                             int64_t length, int64_t inner, bool logarithm) {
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

/// Normalizes `x` over its axes from `axis` on. The gain and the bias may be `None`.
Offer claim_layer_norm(ClaimContext& context, Claim claim, ValueId x, size_t axis,
                       Normalization how, ValueId gain, ValueId bias, ValueId output) {
  const Shape& shape = context.shape(x);
  const Extent all{product(shape, 0, axis), product(shape, axis)};
  for (const ValueId factor : {gain, bias}) {
    if (factor == ValueId::None) continue;
    const Shape& own = context.shape(factor);
    const size_t leading = own.size() - std::min(own.size(), shape.size() - axis);
    if (context.type(factor) != DataType::Float32 || product(own, 0, leading) != 1 ||
        own.elements() != all.columns) {
      return Declined{"its scale or bias is not one row"};
    }
  }
  claim.inputs = {{x}, {gain}, {bias}};
  claim.outputs = {{output}};
  claim.kernel = make_kernel([&routines = routines_for(context), how, all](const KernelArgs& args) {
    Normalization bound = how;
    bound.gain = {args.inputs[1].as<float>()};
    bound.bias = {args.inputs[2].as<float>()};
    for_row_blocks(args, Layout::Plain, all,
                   [&](Rows<const float> in, Extent extent, Rows<float> out, int) {
                     routines.normalize_rows(bound, in, extent, out);
                   });
  });
  return claim;
}

/// Whether the node is a ReduceMean over the last axis alone, which it keeps.
bool is_row_mean(ClaimContext& context, const Node& node) {
  const size_t rank = context.shape(node.input(0)).size();
  return rank > 0 && context.shape(node.output()).size() == rank &&
         folded_axes(context, node) == 1U << (rank - 1);
}

/// Takes the Pow, ReduceMean, Add, Sqrt and Div that normalize the cursor's centered values.
/// Gives the epsilon.
std::optional<float> take_deviation(ClaimContext& context, Cursor& cursor) {
  const ValueId centered = cursor.value;
  const auto uses = context.uses().consumers(centered);
  if (uses.size() != 2 || context.uses().exposed(centered) || !context.available(uses[0])) {
    return std::nullopt;
  }
  const Node& square = context.graph()[uses[0]];
  if (!square.is("Pow") || context.scalar(square.input(1)) != 2.f) return std::nullopt;
  cursor.nodes.push_back(uses[0]);
  cursor.value = square.output();
  const Node* variance = cursor.take("ReduceMean");
  if (!variance || !is_row_mean(context, *variance)) return std::nullopt;
  const std::optional<float> epsilon = context.scalar(cursor.next_operand("Add"));
  const Node* divide =
      epsilon && cursor.take("Add") && cursor.take("Sqrt") ? cursor.take("Div") : nullptr;
  return divide && divide->input(0) == centered ? epsilon : std::nullopt;
}

}  // namespace

Offer offer_softmax(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const Routines& routines = routines_for(context);
  const Shape& shape = context.shape(node.input(0));
  const bool flattens = node.opset < 13;
  const size_t axis =
      checked_axis(node.attributes.integer("axis", flattens ? 1 : -1), shape.size());
  const int64_t inner = flattens ? 1 : product(shape, axis + 1);
  const int64_t length = product(shape, axis) / inner;
  const bool logarithm = node.is("LogSoftmax");
  const Layout layout = axis == 1 && inner > 1 ? context.layout(node.input(0)) : Layout::Plain;

  Claim claim = start_claim({id}, "softmax");
  claim.inputs = {operand(node.input(0), layout)};
  claim.outputs = {operand(node.output(), layout)};
  if (inner > 1 && layout == Layout::Plain) {
    claim.kernel = column_softmax(routines, product(shape, 0, axis), length, inner, logarithm);
    return claim;
  }
  const Extent all{shape.elements() / length, length};
  claim.kernel = make_kernel([=, &routines](const KernelArgs& args) {
    for_row_blocks(args, layout, all,
                   [&](Rows<const float> in, Extent extent, Rows<float> out, int) {
                     routines.softmax_rows(in, extent, logarithm, out);
                   });
  });
  return claim;
}

Offer offer_layer_norm(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (node.output(1) != ValueId::None || node.output(2) != ValueId::None) {
    return Declined{"its statistics are outputs"};
  }
  const size_t rank = context.shape(node.input(0)).size();
  const Normalization how{node.attributes.real("epsilon", 1e-5f), node.is("LayerNormalization")};
  return claim_layer_norm(context, start_claim({id}, "layer_norm"), node.input(0),
                          checked_axis(node.attributes.integer("axis", -1), rank), how,
                          node.input(1), node.input(2), node.output());
}

Offer offer_spelled_layer_norm(ClaimContext& context, NodeId id) {
  const Node& mean = context.graph()[id];
  const ValueId x = mean.input(0);
  Cursor cursor = Cursor::after(context, id);
  const Node* subtract = is_row_mean(context, mean) ? cursor.take("Sub") : nullptr;
  const std::optional<float> epsilon =
      subtract && subtract->input(0) == x ? take_deviation(context, cursor) : std::nullopt;
  if (!epsilon) return Declined{"it does not start a layer normalization"};

  const Shape& shape = context.shape(x);
  const auto take_row = [&](std::string_view type) {
    const ValueId row = cursor.next_operand(type);
    if (row == ValueId::None || context.shape(row) != Shape{shape.back()}) return ValueId::None;
    cursor.advance();
    return row;
  };
  const ValueId gain = take_row("Mul");
  const ValueId bias = take_row("Add");
  return claim_layer_norm(context, start_claim(cursor.nodes, "layer_norm"), x, shape.size() - 1,
                          {*epsilon}, gain, bias, cursor.value);
}

Offer offer_group_norm(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const Shape& shape = context.shape(node.input(0));
  if (context.type(node.input(1)) != DataType::Float32 ||
      context.type(node.input(2)) != DataType::Float32) {
    return Declined{"its scale or bias is not float32"};
  }
  const int64_t groups =
      node.is("GroupNormalization") ? node.attributes.integer("num_groups") : shape[1];
  const int64_t length = product(shape, 1) / groups;
  // A group has one scale and bias, or else one for each of its channels.
  const int64_t scales = context.shape(node.input(1)).elements() / groups;
  Claim claim = start_claim({id}, "group_norm");
  claim.inputs = {{node.input(0)}, {node.input(1)}, {node.input(2)}};
  claim.outputs = {{node.output()}};
  claim.kernel = make_kernel([&routines = routines_for(context), rows = shape[0] * groups, groups,
                              length, scales, epsilon = node.attributes.real("epsilon", 1e-5f)](
                                 const KernelArgs& args) {
    args.pool.parallel_ranges(rows, grain_rows(length), [&](int64_t begin, int64_t end, int) {
      for (int64_t row = begin; row < end; ++row) {
        const auto factors = [&](size_t input) {
          return Broadcast{args.inputs[input].as<float>() + row % groups * scales, 1, true};
        };
        const Rows<float> out{args.outputs[0].as<float>() + row * length, length / scales};
        const Normalization how = scales == 1 ? Normalization{epsilon, true, factors(1), factors(2)}
                                              : Normalization{epsilon};
        routines.normalize_rows(how, {args.inputs[0].as<float>() + row * length}, {1, length}, out);
        if (scales == 1) continue;
        const Broadcast planes{out.data, out.stride};
        routines.combine(Arithmetic::Multiply, planes, factors(1), {scales, out.stride}, out);
        routines.combine(Arithmetic::Add, planes, factors(2), {scales, out.stride}, out);
      }
    });
  });
  return claim;
}

Offer offer_local_response(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const Shape& shape = context.shape(node.input(0));
  const int64_t size = node.attributes.integer("size");
  const LocalResponse how{size, node.attributes.real("bias", 1),
                          node.attributes.real("alpha", 1e-4f) / static_cast<float>(size),
                          node.attributes.real("beta", 0.75f)};
  if (shape.size() < 3 || size > 2 * shape[1] || !(how.bias > 0 && how.scale >= 0)) {
    return Declined{"its shape or attributes are unusual"};
  }
  Claim claim = start_claim({id}, "local_response");
  claim.inputs = {operand(node.input(0))};
  claim.outputs = {operand(node.output())};
  claim.thread_scratch = (shape[1] + size) * sizeof(float);
  const Extent all{shape.elements() / shape[1], shape[1]};
  claim.kernel = make_kernel([&routines = routines_for(context), how, all](const KernelArgs& args) {
    for_row_blocks(args, Layout::ChannelsLast, all,
                   [&](Rows<const float> in, Extent extent, Rows<float> out, int thread) {
                     routines.local_response(how, in, extent,
                                             scratch_as<float>(args.thread_scratch(thread)), out);
                   });
  });
  return claim;
}

}  // namespace octet::fp32
