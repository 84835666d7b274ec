// Steps that are one table, and Add, Sub and Mul of two quantized tensors.

#include <algorithm>
#include <numeric>

#include "providers/int8/match_epilogue.h"
#include "providers/int8/offers.h"
#include "providers/int8/tables.h"

namespace octet::int8 {
namespace {

/// Broadcasting over rows, whose columns both inputs have in full. Each dimension holds its size
/// and the rows that each input moves by, which are 0 where it is repeated.
struct RowBroadcast {
  struct Dimension {
    int64_t size;
    int64_t steps[2];
  };
  std::vector<Dimension> dimensions;  ///< Innermost first, and never empty.
  Matrix matrix;

  /// Calls `visit(row, rows, the inputs' rows, their steps)` on even stretches of output rows.
  template <typename Visit>
  void for_each_stretch(int64_t row, int64_t end, const Visit& visit) const {
    const Dimension& inner = dimensions[0];
    for (int64_t count = 0; row < end; row += count) {
      count = std::min(end - row, inner.size - row % inner.size);
      int64_t rows[2] = {0, 0};
      int64_t left = row;
      for (const Dimension& dimension : dimensions) {
        for (int i = 0; i < 2; ++i) rows[i] += left % dimension.size * dimension.steps[i];
        left /= dimension.size;
      }
      visit(row, count, rows, inner.steps);
    }
  }
};

std::optional<RowBroadcast> row_broadcast(const Shape (&inputs)[2], const Shape& output,
                                          Layout layout) {
  const auto size_of = [&](int i, size_t axis) {
    const size_t missing = output.size() - inputs[i].size();
    return axis < missing ? 1 : inputs[i][axis - missing];
  };
  RowBroadcast result{{}, Matrix(output, layout)};
  const size_t column_axis = layout == Layout::Plain ? output.size() - 1 : 1;
  for (int i = 0; i < 2 && !output.empty(); ++i) {
    if (size_of(i, column_axis) != output[column_axis]) return std::nullopt;
    if (layout == Layout::ChannelsLast && inputs[i].size() != output.size()) return std::nullopt;
  }
  int64_t rows[2] = {1, 1};
  for (size_t axis = output.size(); axis-- > 0;) {
    if (axis == column_axis || output[axis] == 1) continue;
    RowBroadcast::Dimension next{output[axis], {}};
    bool merges = !result.dimensions.empty();
    for (int i = 0; i < 2; ++i) {
      next.steps[i] = size_of(i, axis) == 1 ? 0 : rows[i];
      rows[i] *= size_of(i, axis);
      merges = merges && (next.steps[i] == 0) == (result.dimensions.back().steps[i] == 0);
    }
    if (merges) {
      result.dimensions.back().size *= next.size;
    } else {
      result.dimensions.push_back(next);
    }
  }
  if (result.dimensions.empty()) result.dimensions.push_back({1, {1, 1}});
  return result;
}

class Binary final : public Kernel {
 public:
  using Operation = std::variant<AddParameters, MultiplyParameters>;

  Binary(const Kernels& kernels, RowBroadcast broadcast, Operation operation, const Table& after)
      : kernels_(kernels), broadcast_(std::move(broadcast)), operation_(operation), after_(after) {}

  void run(const KernelArgs& args) const override {
    const Matrix& matrix = broadcast_.matrix;
    const auto stretch = [&](int64_t row, int64_t count, const int64_t* rows,
                             const int64_t* steps) {
      Rows<const uint8_t> in[2];
      for (int i = 0; i < 2; ++i) {
        in[i] = matrix.in(args.inputs[i], rows[i]);
        in[i].stride *= steps[i];
      }
      const Rows<uint8_t> out = matrix.out(args.outputs[0], row);
      apply({count, matrix.columns}, in, out);
    };
    for_each_band(args.pool, matrix, [&](int64_t row, int64_t rows) {
      broadcast_.for_each_stretch(row, row + rows, stretch);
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
  RowBroadcast broadcast_;
  Operation operation_;
  Table after_;
};

std::optional<Binary::Operation> operation_of(const Node& node, const Scaling& a, const Scaling& b,
                                              const Sink& sink) {
  if (!node.is("Mul")) return add_parameters(a, b, node.is("Sub"), sink);
  const float multiplier = a.scale * b.scale / sink.scale;
  if (!(multiplier * 255 * 255 < kLargestRounded)) return std::nullopt;
  return MultiplyParameters{a.zero_point, b.zero_point, multiplier, sink.rounding};
}

}  // namespace

Claim claim_table(const Cursor& cursor, ValueId input, const Matrix& matrix, const Table& table) {
  Claim claim = start_claim(cursor, "table");
  claim.inputs = {matrix.operand(input)};
  claim.outputs = {matrix.operand(cursor.value)};
  claim.kernel = make_kernel(
      [&kernels = kernels_for(cursor.context.isa()), matrix, table](const KernelArgs& args) {
        for_each_band(args.pool, matrix, [&](int64_t row, int64_t rows) {
          kernels.map({rows, matrix.columns}, matrix.in(args.inputs[0], row),
                      matrix.out(args.outputs[0], row), pointer_to(table));
        });
      });
  return claim;
}

Offer offer_table(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (!is_elementwise(node)) return Declined{"it has no int8 kernel"};
  const bool constant_first = node.inputs.size() == 2 &&
                              context.shape(node.input(0)).elements() == 1 &&
                              context.constant(node.input(0));
  const ValueId input = node.input(constant_first ? 1 : 0);
  const std::optional<Source> source = any_source(context, input);
  if (!source) return not_quantized(context, input);
  Table table;
  const std::optional<Cursor> cursor = match_table_from(context, id, *source, table);
  if (!cursor) return kOutputNotQuantized;
  return claim_table(*cursor, source->bytes,
                     Matrix(context.shape(input), context.layout(source->bytes)), table);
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

  const Shape shapes[2] = {context.shape(a->bytes), context.shape(b->bytes)};
  const Shape& output = context.shape(node.output());
  const bool channels_last = context.layout(a->bytes) == Layout::ChannelsLast ||
                             context.layout(b->bytes) == Layout::ChannelsLast;
  auto broadcast =
      row_broadcast(shapes, output, channels_last ? Layout::ChannelsLast : Layout::Plain);
  if (!broadcast && output.size() > 2) {
    broadcast = row_broadcast(shapes, output, channels_last ? Layout::Plain : Layout::ChannelsLast);
  }
  if (!broadcast) return Declined{"it broadcasts along both its channels and its last axis"};

  const Table after = match_table(cursor);
  Claim claim = start_claim(cursor, node.is("Mul") ? "multiply" : "add");
  const Matrix& matrix = broadcast->matrix;
  claim.inputs = {matrix.operand(a->bytes), matrix.operand(b->bytes)};
  claim.outputs = {matrix.operand(cursor.value)};
  claim.kernel = std::make_unique<Binary>(kernels_for(context.isa()), std::move(*broadcast),
                                          *operation, after);
  return claim;
}

}  // namespace octet::int8
