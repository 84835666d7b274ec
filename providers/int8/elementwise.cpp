// Steps that are one table, and Add, Sub and Mul of two quantized tensors.

#include <algorithm>
#include <numeric>

#include "providers/int8/match_epilogue.h"
#include "providers/int8/offers.h"
#include "providers/int8/tables.h"
#include "providers/movement/loops.h"

namespace octet::int8 {
namespace {

/// The output's, and then the inputs'.
using Shapes = std::array<Shape, 3>;

/// Whether both inputs have the columns of the output in full, as the kernels need.
bool has_whole_columns(const Shapes& shapes, Layout layout) {
  const Shape& output = shapes[0];
  return output.empty() || std::all_of(shapes.begin() + 1, shapes.end(), [&](const Shape& input) {
           return layout == Layout::Plain ? (input.empty() ? 1 : input.back()) == output.back()
                                          : input.size() == output.size() && input[1] == output[1];
         });
}

class Binary final : public Kernel {
 public:
  using Operation = std::variant<AddParameters, MultiplyParameters>;

  Binary(const Kernels& kernels, const Shapes& shapes, Layout layout, Operation operation,
         const Table& after)
      : kernels_(kernels), shapes_(shapes), layout_(layout), operation_(operation), after_(after) {}

  void run(const KernelArgs& args) const override {
    const Buffer buffers[] = {args.outputs[0], args.inputs[0], args.inputs[1]};
    Shape strides[3];
    for (size_t i = 0; i < 3; ++i) {
      strides[i] = broadcast_strides(shapes_[i], strides_of(shapes_[i], layout_, buffers[i]),
                                     shapes_[0].size());
    }
    Loops loops(shapes_[0], strides, 1);
    loops.require_adjacent_columns(3);
    loops.for_each_block(args.pool, [&](const Offsets& at, Extent extent) {
      const auto block = [&](size_t i) {
        return Rows<uint8_t>{buffers[i].as<uint8_t>() + at[i], loops.rows().steps[i]};
      };
      apply(extent, {readable(block(1)), readable(block(2))}, block(0));
    });
  }

 private:
  /// Where one input repeats a row that is not whole vectors, copies of it make one that is.
  void apply(Extent extent, const Rows<const uint8_t> (&in)[2], Rows<uint8_t> out) const {
    constexpr int64_t kMostBytes = 1024;
    const int64_t width = std::lcm(extent.columns, int64_t{kChannelPadding});
    const int64_t copies = width / extent.columns;
    const int repeated = in[0].stride == 0 ? 0 : 1;
    const uint8_t* other = in[1 - repeated].data;
    if (copies == 1 || width > kMostBytes || extent.rows < 8 * copies || in[repeated].stride != 0 ||
        in[1 - repeated].stride != extent.columns || out.stride != extent.columns) {
      return apply_to_rows(extent, in, out);
    }
    uint8_t row[kMostBytes];
    kernels_.map({copies, extent.columns}, in[repeated], {row, extent.columns}, nullptr);
    Rows<const uint8_t> wide[2];
    wide[repeated] = {row, 0};
    wide[1 - repeated] = {other, width};
    apply_to_rows({extent.rows / copies, width}, wide, {out.data, width});
    const int64_t done = extent.rows / copies * width;
    wide[1 - repeated].data += done;
    apply_to_rows({1, extent.rows % copies * extent.columns}, wide, {out.data + done, width});
  }

  void apply_to_rows(Extent extent, const Rows<const uint8_t> (&in)[2], Rows<uint8_t> out) const {
    if (const auto* add = std::get_if<AddParameters>(&operation_)) {
      kernels_.add(extent, in[0], in[1], out, *add);
    } else {
      kernels_.multiply(extent, in[0], in[1], out, std::get<MultiplyParameters>(operation_));
    }
    if (after_) kernels_.map(extent, {out.data, out.stride}, out, &*after_);
  }

  const Kernels& kernels_;
  Shapes shapes_;
  Layout layout_;
  Operation operation_;
  const Table& after_;
};

std::optional<Binary::Operation> operation_of(const Node& node, const Scaling& a, const Scaling& b,
                                              const Sink& sink) {
  if (!node.is("Mul")) return add_parameters(a, b, node.is("Sub"), sink);
  const float multiplier = a.scale * b.scale / sink.scale;
  if (!(multiplier * 255 * 255 < kLargestRounded)) return std::nullopt;
  return MultiplyParameters{a.zero_point, b.zero_point, multiplier, sink.rounding};
}

}  // namespace

Claim claim_table(const ClaimContext& context, const Cursor& cursor, ValueId input,
                  std::optional<Layout> layout, const Table& table) {
  Claim claim = start_claim(context, cursor, "table");
  claim.inputs = {operand(input, layout.value_or(Layout::Plain))};
  claim.outputs = {operand(cursor.value, layout.value_or(Layout::Plain))};
  claim.bind = [input, layout, table](const ShapeTable& shapes, Target& target) {
    const Matrix matrix = layout ? Matrix(shapes[input], *layout)
                                 : Matrix({shapes[input].elements(), 1}, Layout::Plain);
    return make_kernel(
        [&kernels = kernels_for(target.isa()), matrix, &table](const KernelArgs& args) {
          for_each_band(args.pool, matrix, [&](int64_t row, int64_t rows) {
            kernels.map({rows, matrix.columns}, matrix.in(args.inputs[0], row),
                        matrix.out(args.outputs[0], row), pointer_to(table));
          });
        });
  };
  return claim;
}

Offer offer_table(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (!may_join_table(node)) return Declined{"it has no int8 kernel"};
  const bool constant_first = node.inputs.size() == 2 && context.single_constant(node.input(0));
  const ValueId input = node.input(constant_first ? 1 : 0);
  const std::optional<Source> source = any_source(context, input);
  if (!source) return not_quantized(context, input);
  Table table;
  const std::optional<Cursor> cursor = match_table_from(context, id, *source, table);
  if (!cursor) return kOutputNotQuantized;
  return claim_table(context, *cursor, source->bytes, context.layout(source->bytes), table);
}

Offer offer_binary(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<Source> a = unsigned_source(context, node.input(0));
  const std::optional<Source> b = unsigned_source(context, node.input(1));
  if (!a) return not_quantized(context, node.input(0));
  if (!b) return not_quantized(context, node.input(1), "second input");
  Cursor cursor{context, node.output(), {id, a->node, b->node}};
  const std::optional<Sink> sink = match_sink(cursor);
  if (!sink) return kOutputNotQuantized;
  const auto operation = operation_of(node, *a, *b, *sink);
  if (!operation) return kScalesFarApart;

  const auto shapes_of = [output = node.output(), a = a->bytes, b = b->bytes](const ShapeTable& s) {
    return Shapes{s[output], s[a], s[b]};
  };
  const auto suits = [&](Layout layout) {
    return context.ask(
        [=](const ShapeTable& s) { return has_whole_columns(shapes_of(s), layout); });
  };
  const bool channels_last = context.layout(a->bytes) == Layout::ChannelsLast ||
                             context.layout(b->bytes) == Layout::ChannelsLast;
  Layout layout = channels_last ? Layout::ChannelsLast : Layout::Plain;
  if (!suits(layout) && context.rank(node.output()) > 2) {
    layout = channels_last ? Layout::Plain : Layout::ChannelsLast;
  }
  if (!suits(layout)) {
    return Declined{"it broadcasts along both its channels and its last axis"};
  }

  const Table after = match_table(cursor);
  Claim claim = start_claim(context, cursor, node.is("Mul") ? "multiply" : "add");
  claim.inputs = {operand(a->bytes, layout), operand(b->bytes, layout)};
  claim.outputs = {operand(cursor.value, layout)};
  claim.bind = [shapes_of, layout, operation = *operation, after](const ShapeTable& shapes,
                                                                  Target& target) {
    return std::make_unique<Binary>(kernels_for(target.isa()), shapes_of(shapes), layout, operation,
                                    after);
  };
  return claim;
}

}  // namespace octet::int8
