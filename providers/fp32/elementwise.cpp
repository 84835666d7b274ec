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
  /// Adds the operands to the claim.
  BroadcastOperands(const ClaimContext& context, Claim& claim, const std::vector<ValueId>& inputs,
                    ValueId output) {
    shapes_ = {context.shape(output)};
    for (const ValueId input : inputs) shapes_.push_back(context.shape(input));
    choose_layouts(context, inputs);
    claim.outputs = {operand(output, layouts_[0])};
    for (size_t i = 0; i < inputs.size(); ++i) {
      claim.inputs.push_back(operand(inputs[i], layouts_[i + 1]));
    }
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
      const Shape own = strides_of(shapes_[i], layouts_[i], buffer.pixel_stride);
      strides[array] = broadcast_strides(shapes_[i], own, shapes_[0].size());
    }
    return {shapes_[0], std::span(strides).first(arrays), sizeof(float)};
  }

 private:
  void choose_layouts(const ClaimContext& context, const std::vector<ValueId>& inputs) {
    const size_t rank = shapes_[0].size();
    bool wanted = false;
    // With one channel the layouts coincide, and planes make longer rows.
    bool possible = rank > 2 && shapes_[0][1] > 1;
    for (const ValueId input : inputs) {
      const Shape& shape = context.shape(input);
      wanted |= shape.size() == rank && context.layout(input) == Layout::ChannelsLast;
      // An input without a batch axis stays plain, so its channels must be adjacent there.
      possible &=
          shape.size() + 1 != rank || shape.empty() || shape[0] == 1 || product(shape, 1) == 1;
    }
    for (const Shape& shape : shapes_) {
      const bool channels_last = wanted && possible && shape.size() == rank;
      layouts_.push_back(channels_last ? Layout::ChannelsLast : Layout::Plain);
    }
  }

  std::vector<Shape> shapes_;
  std::vector<Layout> layouts_;
};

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
  Claim claim = start_claim(cursor.nodes, "activation");
  claim.kernel = make_kernel(
      [&routines = routines_for(context), function = *function,
       operands = BroadcastOperands(context, claim, {x}, cursor.value)](const KernelArgs& args) {
        const Loops loops = operands.loops(args);
        loops.for_each_block(args.pool, [&](const Offsets& at, Extent extent) {
          const Broadcast in = block_of(args, loops, at, 0);
          routines.activate(function, {in.data, in.stride}, extent, output_block(args, loops, at));
        });
      });
  return claim;
}

Offer offer_arithmetic(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<Arithmetic> arithmetic = arithmetic_of(node);
  if (!arithmetic || node.inputs.size() < 2)
    return Declined{"it is not arithmetic on two inputs or more"};
  Cursor cursor = Cursor::after(context, id);
  const std::optional<Activation> activation = take_activation(cursor);
  Claim claim = start_claim(cursor.nodes, "arithmetic");
  const float divisor = node.is("Mean") ? static_cast<float>(node.inputs.size()) : 1;
  claim.kernel =
      make_kernel([&routines = routines_for(context), arithmetic = *arithmetic, activation, divisor,
                   operands = BroadcastOperands(context, claim, node.inputs, cursor.value)](
                      const KernelArgs& args) {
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
  return claim;
}

Offer offer_comparison(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const Comparison comparison = node.is("Equal")                    ? Comparison::Equal
                                : node.op_type.ends_with("OrEqual") ? Comparison::LessOrEqual
                                                                    : Comparison::Less;
  std::vector<ValueId> inputs = node.inputs;
  if (node.op_type.starts_with("Greater")) std::swap(inputs[0], inputs[1]);
  Claim claim = start_claim({id}, "compare");
  claim.kernel = make_kernel([&routines = routines_for(context), comparison,
                              operands = BroadcastOperands(context, claim, inputs, node.output())](
                                 const KernelArgs& args) {
    const Loops loops = operands.loops(args);
    loops.for_each_block(args.pool, [&](const Offsets& at, Extent extent) {
      routines.compare(comparison, block_of(args, loops, at, 0), block_of(args, loops, at, 1),
                       extent, args.outputs[0].as<uint8_t>() + at[0], loops.rows().steps[0]);
    });
  });
  return claim;
}

Offer offer_where(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  Claim claim = start_claim({id}, "where");
  claim.kernel = make_kernel([&routines = routines_for(context),
                              operands = BroadcastOperands(context, claim, node.inputs,
                                                           node.output())](const KernelArgs& args) {
    const Loops loops = operands.loops(args);
    loops.for_each_block(args.pool, [&](const Offsets& at, Extent extent) {
      const Conditions conditions{args.inputs[0].as<uint8_t>() + at[1], loops.rows().steps[1],
                                  loops.columns().steps[1] == 0};
      routines.choose(conditions, block_of(args, loops, at, 1), block_of(args, loops, at, 2),
                      extent, output_block(args, loops, at));
    });
  });
  return claim;
}

Offer offer_batch_norm(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  std::optional<BatchNorm> affine = BatchNorm::of(context, node);
  if (!affine) return Declined{"its statistics are not constant"};
  const Shape& shape = context.shape(node.input(0));
  Cursor cursor = Cursor::after(context, id);
  std::optional<Activation> activation = take_activation(cursor);
  Claim claim = start_claim(cursor.nodes, "batch_norm");
  Bounds bounds;
  if (activation && only_clamps(*activation)) bounds = std::exchange(activation, {})->bounds;
  const Layout layout = shape.size() > 2 ? Layout::ChannelsLast : Layout::Plain;
  claim.inputs = {operand(node.input(0), layout)};
  claim.outputs = {operand(cursor.value, layout)};
  claim.kernel = make_kernel([&routines = routines_for(context), affine = std::move(*affine),
                              activation, bounds, layout, channels = shape[1],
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
  return claim;
}

}  // namespace octet::fp32
