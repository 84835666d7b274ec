// Operators that work element by element. Each keeps the layout that its inputs arrive in.

#include <utility>

#include "ops/patterns/match_activation.h"
#include "providers/fp32/conv_source.h"
#include "providers/movement/loops.h"

namespace octet::fp32 {
namespace {

/// A kernel's operands, the output first, as arrays that broadcast to the output's shape.
class BroadcastOperands {
 public:
  BroadcastOperands(const ShapeTable& shapes, const std::vector<Operand>& operands)
      : operands_(operands) {
    shapes_.reserve(operands.size());
    for (const Operand& operand : operands) shapes_.push_back(shapes[operand.value]);
  }

  static constexpr size_t kInputsAtOnce = std::tuple_size_v<Offsets> - 1;

  /// Over the output and the inputs from `first` on, as many as fit. Along the columns, each
  /// array's step is 1 or 0.
  Loops loops(const KernelArgs& args, size_t first = 0) const {
    std::array<Shape, kInputsAtOnce + 1> strides;
    const size_t arrays = std::min(strides.size(), shapes_.size() - first);
    for (size_t array = 0; array < arrays; ++array) {
      const size_t i = array == 0 ? 0 : first + array;
      const Buffer& buffer = i == 0 ? args.outputs[0] : args.inputs[i - 1];
      const Shape own = strides_of(shapes_[i], operands_[i].layout, buffer);
      strides[array] = broadcast_strides(shapes_[i], own, shapes_[0].size());
    }
    return {shapes_[0], std::span(strides).first(arrays), sizeof(float)};
  }

 private:
  const std::vector<Operand>& operands_;
  std::vector<Shape> shapes_;
};

/// Channels-last if some input arrives that way, and every input can be read so.
Layout common_layout(const ClaimContext& context, const std::vector<ValueId>& inputs,
                     ValueId output) {
  const size_t rank = context.rank(output);
  const auto wants_it = [&](ValueId input) {
    return context.rank(input) == rank && context.layout(input) == Layout::ChannelsLast;
  };
  // An input without a batch axis stays plain, so its channels must be adjacent there.
  const auto allows_it = [&](ValueId input) {
    return context.rank(input) + 1 != rank || context.ask([input](const ShapeTable& s) {
      return s[input][0] == 1 || product(s[input], 1) == 1;
    });
  };
  // With one channel the layouts coincide, and planes make longer rows.
  const bool channels_last = std::ranges::any_of(inputs, wants_it) &&
                             !context.guards().is_one(output, 1) &&
                             std::ranges::all_of(inputs, allows_it);
  return channels_last ? Layout::ChannelsLast : Layout::Plain;
}

/// A claim up to the cursor whose kernel calls `run(routines, operands, args)`.
template <typename Run>
Claim claim_broadcast(const ClaimContext& context, const Cursor& cursor, const char* name,
                      const std::vector<ValueId>& inputs, Run run) {
  const Layout layout = common_layout(context, inputs, cursor.value);
  Claim claim = start_claim(cursor.nodes, name);
  claim.outputs = {operand(cursor.value, layout)};
  std::vector<Operand> all = claim.outputs;
  for (const ValueId input : inputs) {
    claim.inputs.push_back(
        operand(input, context.rank(input) == context.rank(cursor.value) ? layout : Layout::Plain));
    all.push_back(claim.inputs.back());
  }
  claim.bind = [all = std::move(all), run](const ShapeTable& shapes, Target& target) {
    return make_kernel([&run, &routines = routines_for(target),
                        operands = BroadcastOperands(shapes, all)](const KernelArgs& args) {
      run(routines, operands, args);
    });
  };
  return claim;
}

Broadcast block_of(const KernelArgs& args, const Loops& loops, const Offsets& at, size_t input) {
  const size_t array = input % BroadcastOperands::kInputsAtOnce + 1;
  return {args.inputs[input].as<float>() + at[array], loops.rows().steps[array],
          loops.columns().steps[array] == 0};
}

Rows<float> output_block(const KernelArgs& args, const Loops& loops, const Offsets& at) {
  return {args.outputs[0].as<float>() + at[0], loops.rows().steps[0]};
}

std::optional<Arithmetic> arithmetic_of(const Node& node) {
  static constexpr std::pair<std::string_view, Arithmetic> kTypes[] = {
      {"Add", Arithmetic::Add},      {"Sum", Arithmetic::Add},     {"Sub", Arithmetic::Subtract},
      {"Mul", Arithmetic::Multiply}, {"Div", Arithmetic::Divide},  {"Max", Arithmetic::Max},
      {"Min", Arithmetic::Min},      {"PRelu", Arithmetic::PRelu}, {"Mean", Arithmetic::Add}};
  for (const auto& [type, arithmetic] : kTypes) {
    if (node.is(type)) return arithmetic;
  }
  return std::nullopt;
}

}  // namespace

Offer offer_activation(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const ValueId x = node.input(node.inputs.size() == 2 && context.scalar(node.input(0)));
  Cursor cursor{context, x};
  const std::optional<Activation> function =
      x != ValueId::None && context.type(x) == DataType::Float32 ? take_activation_from(cursor, id)
                                                                 : std::nullopt;
  if (!function) return Declined{"it has no fp32 kernel"};
  return claim_broadcast(
      context, cursor, "activation", {x},
      [function = *function](const Routines& routines, const BroadcastOperands& operands,
                             const KernelArgs& args) {
        const Loops loops = operands.loops(args);
        loops.for_each_block(args.pool, [&](const Offsets& at, Extent extent) {
          const Broadcast in = block_of(args, loops, at, 0);
          routines.activate(function, {in.data, in.stride}, extent, output_block(args, loops, at));
        });
      });
}

Offer offer_arithmetic(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<Arithmetic> arithmetic = arithmetic_of(node);
  if (!arithmetic || node.inputs.size() < 2)
    return Declined{"it is not arithmetic on two inputs or more"};
  Cursor cursor = Cursor::after(context, id);
  const std::optional<Activation> activation = take_activation(cursor);
  const float divisor = node.is("Mean") ? static_cast<float>(node.inputs.size()) : 1;
  return claim_broadcast(
      context, cursor, "arithmetic", node.inputs,
      [arithmetic = *arithmetic, activation, divisor](
          const Routines& routines, const BroadcastOperands& operands, const KernelArgs& args) {
        const size_t inputs = args.inputs.size();
        for (size_t first = 0; first < inputs; first += BroadcastOperands::kInputsAtOnce) {
          const size_t end = std::min(first + BroadcastOperands::kInputsAtOnce, inputs);
          const Loops loops = operands.loops(args, first);
          loops.for_each_block(args.pool, [&](const Offsets& at, Extent extent) {
            const Rows<float> out = output_block(args, loops, at);
            const Broadcast so_far{out.data, out.stride};
            for (size_t i = std::max<size_t>(first, 1); i < end; ++i) {
              routines.combine(arithmetic, i == 1 ? block_of(args, loops, at, 0) : so_far,
                               block_of(args, loops, at, i), extent, out);
            }
            if (end < inputs) return;
            if (divisor != 1)
              routines.combine(Arithmetic::Divide, so_far, {&divisor, 0, true}, extent, out);
            if (activation) routines.activate(*activation, readable(out), extent, out);
          });
        }
      });
}

Offer offer_comparison(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const Comparison comparison = node.is("Equal")                    ? Comparison::Equal
                                : node.op_type.ends_with("OrEqual") ? Comparison::LessOrEqual
                                                                    : Comparison::Less;
  std::vector<ValueId> inputs = node.inputs;
  if (node.op_type.starts_with("Greater")) std::swap(inputs[0], inputs[1]);
  return claim_broadcast(
      context, Cursor::after(context, id), "compare", inputs,
      [comparison](const Routines& routines, const BroadcastOperands& operands,
                   const KernelArgs& args) {
        const Loops loops = operands.loops(args);
        loops.for_each_block(args.pool, [&](const Offsets& at, Extent extent) {
          routines.compare(comparison, block_of(args, loops, at, 0), block_of(args, loops, at, 1),
                           extent, args.outputs[0].as<uint8_t>() + at[0], loops.rows().steps[0]);
        });
      });
}

Offer offer_where(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  return claim_broadcast(
      context, Cursor::after(context, id), "where", node.inputs,
      [](const Routines& routines, const BroadcastOperands& operands, const KernelArgs& args) {
        const Loops loops = operands.loops(args);
        loops.for_each_block(args.pool, [&](const Offsets& at, Extent extent) {
          const Conditions conditions{args.inputs[0].as<uint8_t>() + at[1], loops.rows().steps[1],
                                      loops.columns().steps[1] == 0};
          routines.choose(conditions, block_of(args, loops, at, 1), block_of(args, loops, at, 2),
                          extent, output_block(args, loops, at));
        });
      });
}

Offer offer_batch_norm(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  std::optional<BatchNorm> affine = BatchNorm::of(context, node);
  if (!affine) return Declined{"its statistics are not constant"};
  Cursor cursor = Cursor::after(context, id);
  std::optional<Activation> activation = take_activation(cursor);
  Claim claim = start_claim(cursor.nodes, "batch_norm");
  Bounds bounds;
  if (activation && only_clamps(*activation)) bounds = std::exchange(activation, {})->bounds;
  const Layout layout = context.rank(node.input(0)) > 2 ? Layout::ChannelsLast : Layout::Plain;
  claim.inputs = {operand(node.input(0), layout)};
  claim.outputs = {operand(cursor.value, layout)};
  claim.bind = [&node, affine = std::move(*affine), activation, bounds, layout](
                   const ShapeTable& shapes, Target& target) {
    const Shape& shape = shapes[node.input(0)];
    return make_kernel([&routines = routines_for(target), &affine, activation, bounds, layout,
                        channels = shape[1],
                        pixels = shape.elements() / shape[1]](const KernelArgs& args) {
      const Rows<const float> in = rows_of(args.inputs[0], layout, channels);
      const Rows<float> out = writable_rows_of(args.outputs[0], layout, channels);
      args.pool.parallel_ranges(pixels, grain_rows(channels), [&](int64_t begin, int64_t end, int) {
        const Extent extent{end - begin, channels};
        const Rows<float> to = from(out, begin);
        routines.scale_columns(from(in, begin), affine.scale.data(), affine.shift.data(), bounds,
                               extent, to);
        if (activation) routines.activate(*activation, readable(to), extent, to);
      });
    });
  };
  return claim;
}

}  // namespace octet::fp32
