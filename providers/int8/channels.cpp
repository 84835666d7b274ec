// Joining, splitting and shuffling the channels of images. Where scales agree, the planner puts the
// parts inside the whole, and nothing is copied.

#include <algorithm>
#include <numeric>
#include <utility>

#include "ops/common/checks.h"
#include "ops/common/shapes.h"
#include "providers/int8/affine.h"
#include "providers/int8/offers.h"
#include "providers/movement/copies.h"

namespace octet::int8 {
namespace {

const Declined kNotChannels{"it does not work on the channels of an image"};

/// A range of the whole's channels, and what its bytes go through on their way.
struct Part {
  ValueId bytes;
  int64_t first;
  int64_t channels;
  Table table;
};

int64_t start_if_unchanged(const Part& part) { return part.table ? -1 : part.first; }

void copy_part(const Kernels& kernels, const Part& part, int64_t rows, Rows<const uint8_t> in,
               Rows<uint8_t> to) {
  if (in.data != to.data) kernels.map({rows, part.channels}, in, to, pointer_to(part.table));
}

/// Takes a DQ, the operator `type`, and a Q that gives the same bytes back.
const Node* take_unchanged(Cursor& cursor, std::string_view type) {
  const Node* dequantize = cursor.next("DequantizeLinear");
  const auto source =
      dequantize ? unsigned_source(cursor.context, dequantize->output()) : std::nullopt;
  if (!source) return nullptr;
  cursor.advance();
  const Node* node = cursor.next(type);
  if (!node) return nullptr;
  cursor.advance();
  Table table;
  return match_table_after_move(cursor, *source, table) && !table ? node : nullptr;
}

/// After a Reshape that cuts the channels of `image` in two halves: the Transpose and Reshape that
/// alternate them, as in ShuffleNetV2.
bool match_rest_of_shuffle(const ClaimContext& context, Cursor& cursor, ValueId image) {
  const auto is_halved = [image, halves = cursor.value](const ShapeTable& s) {
    return s[halves] == joined({s[image][0], 2, s[image][1] / 2}, sub_shape(s[image], 2));
  };
  if (!context.ask(is_halved)) return false;
  Shape swapped = filled_shape(context.rank(cursor.value), 0);
  std::iota(swapped.begin(), swapped.end(), 0);
  std::swap(swapped[1], swapped[2]);
  const Node* transpose = take_unchanged(cursor, "Transpose");
  return transpose && Shape(transpose->attributes.integers("perm")) == swapped &&
         take_unchanged(cursor, "Reshape") && context.same_shape(cursor.value, image);
}

/// Both halves may lie in one input.
Claim claim_interleave(const ClaimContext& context, const Cursor& cursor,
                       std::vector<Part> halves) {
  Claim claim = start_claim(context, cursor, "shuffle");
  claim.inputs = {operand(halves[0].bytes), operand(halves[1].bytes)};
  claim.outputs = {operand(cursor.value)};
  claim.bind =
      bind_matrix(cursor.value, Layout::ChannelsLast,
                  [halves = std::move(halves)](const Kernels& kernels, const Matrix& matrix,
                                               const KernelArgs& args) {
                    for_each_band(args.pool, matrix, [&](int64_t row, int64_t rows) {
                      kernels.interleave({rows, halves[0].channels}, matrix.in(args.inputs[0], row),
                                         from(matrix.in(args.inputs[1], row), 0, halves[1].first),
                                         matrix.out(args.outputs[0], row),
                                         pointer_to(halves[0].table), pointer_to(halves[1].table));
                    });
                  });
  return claim;
}

}  // namespace

Offer offer_concat(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const size_t rank = context.rank(node.output());
  if (rank < 3 || axis_attribute(node, rank, 1) != 1) return kNotChannels;
  std::vector<Part> parts;
  std::optional<Cursor> cursor;
  bool channels_last = false;
  for (const ValueId input : node.inputs) {
    const std::optional<Source> source = any_source(context, input);
    if (!source) return not_quantized(context, input);
    Part& part = parts.emplace_back(Part{source->bytes, 0, 0, {}});
    cursor.emplace(Cursor{context, node.output(), {id, source->node}});
    if (!match_table_after_move(*cursor, *source, part.table)) return kOutputNotQuantized;
    channels_last |= context.layout(source->bytes) == Layout::ChannelsLast;
  }
  if (!channels_last) return kNotChannels;
  for (int64_t first = 0; Part & part : parts) {
    part.channels = context.extent(part.bytes, 1);
    part.first = std::exchange(first, first + part.channels);
  }

  if (Cursor ahead = *cursor; parts.size() == 2 && parts[0].channels == parts[1].channels &&
                              take_unchanged(ahead, "Reshape") &&
                              match_rest_of_shuffle(context, ahead, node.output())) {
    parts[1].first = 0;
    return claim_interleave(context, ahead, std::move(parts));
  }
  std::optional<AffineStage> affine = match_affine_stage(context, *cursor);
  Claim claim = start_claim(context, *cursor, affine ? "concat_affine" : "concat");
  for (const Part& part : parts) {
    claim.inputs.push_back(operand(part.bytes));
    if (!affine) claim.input_channel_starts.push_back(start_if_unchanged(part));
  }
  claim.outputs = {operand(cursor->value)};
  claim.bind = bind_matrix(
      node.output(), Layout::ChannelsLast,
      [parts = std::move(parts), affine = std::move(affine)](
          const Kernels& kernels, const Matrix& matrix, const KernelArgs& args) {
        for_each_band(args.pool, matrix, [&](int64_t row, int64_t rows) {
          for (size_t i = 0; i < parts.size(); ++i) {
            const Part& part = parts[i];
            const Rows<const uint8_t> in = matrix.in(args.inputs[i], row);
            const Rows<uint8_t> to = from(matrix.out(args.outputs[0], row), 0, part.first);
            if (affine) {
              kernels.affine({rows, part.channels}, in, to, affine->from(part.first, part.table));
            } else {
              copy_part(kernels, part, rows, in, to);
            }
          }
        });
      });
  return claim;
}

Offer offer_channel_split(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<Source> source = any_source(context, node.input(0));
  if (!source || context.layout(source->bytes) != Layout::ChannelsLast) return kNotChannels;
  std::optional<int64_t> first = 0;
  if (node.is("Slice")) {
    if (!has_known_parameters(context, node)) return kNotChannels;
    first = first_sliced_channel(context, node);
  }
  if (!first || (node.is("Split") && axis_attribute(node, context.rank(node.input(0)), 0) != 1))
    return kNotChannels;

  Cursor cursor{context, ValueId::None, {id, source->node}};
  std::vector<Part> parts;
  for (const ValueId output : node.outputs) {
    Table table;
    cursor.value = output;
    if (output == ValueId::None || !match_table_after_move(cursor, *source, table)) {
      return kOutputNotQuantized;
    }
    parts.push_back({cursor.value, *first, context.extent(output, 1), table});
    *first += parts.back().channels;
  }
  Claim claim = start_claim(context, cursor, "split");
  claim.inputs = {operand(source->bytes)};
  for (const Part& part : parts) {
    claim.outputs.push_back(operand(part.bytes));
    claim.output_channel_starts.push_back(start_if_unchanged(part));
  }
  claim.bind = bind_matrix(node.input(0), Layout::ChannelsLast,
                           [parts = std::move(parts)](const Kernels& kernels, const Matrix& matrix,
                                                      const KernelArgs& args) {
                             for_each_band(args.pool, matrix, [&](int64_t row, int64_t rows) {
                               for (size_t i = 0; i < parts.size(); ++i) {
                                 copy_part(kernels, parts[i], rows,
                                           from(matrix.in(args.inputs[0], row), 0, parts[i].first),
                                           matrix.out(args.outputs[i], row));
                               }
                             });
                           });
  return claim;
}

Offer offer_shuffle(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<Source> source = any_source(context, node.input(0));
  if (!source || context.layout(source->bytes) != Layout::ChannelsLast) return kNotChannels;
  Cursor cursor{context, node.output(), {id, source->node}};
  Table table;
  if (!match_table_after_move(cursor, *source, table) ||
      !match_rest_of_shuffle(context, cursor, node.input(0))) {
    return kNotChannels;
  }
  const int64_t half = context.extent(node.input(0), 1) / 2;
  return claim_interleave(context, cursor,
                          {{source->bytes, 0, half, table}, {source->bytes, half, half, table}});
}

Offer offer_depth_to_space(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<Source> source = any_source(context, node.input(0));
  if (!source || context.layout(source->bytes) != Layout::ChannelsLast ||
      node.attributes.text("mode", "DCR") != "DCR") {
    return kNotChannels;
  }
  Cursor cursor{context, node.output(), {id, source->node}};
  Table table;
  if (!match_table_after_move(cursor, *source, table)) return kOutputNotQuantized;

  Claim claim = start_claim(context, cursor, "shuffle");
  claim.inputs = {operand(source->bytes)};
  claim.outputs = {operand(cursor.value)};
  claim.bind = [&node, table](const ShapeTable& shapes, Target& target) {
    const Shape& shape = shapes[node.input(0)];
    const Matrix in(shape, Layout::ChannelsLast);
    const Matrix out(shapes[node.output()], Layout::ChannelsLast);
    return make_kernel([&kernels = kernels_for(target.isa()), in, out, &table,
                        block = node.attributes.integer("blocksize"),
                        width = shape[3]](const KernelArgs& args) {
      const auto spread = [&](int64_t row, int64_t phase) {
        const int64_t first = (row * block + phase / block) * width * block + phase % block;
        const Rows<uint8_t> to = out.out(args.outputs[0], first);
        kernels.map({width, out.columns},
                    from(in.in(args.inputs[0], row * width), 0, phase * out.columns),
                    {to.data, to.stride * block}, pointer_to(table));
      };
      const auto spread_rows = [&](int64_t row, int64_t end, int /*thread*/) {
        for (; row < end; ++row) {
          for (int64_t phase = 0; phase < block * block; ++phase) spread(row, phase);
        }
      };
      args.pool.parallel_ranges(in.rows / width, 1 + in.grain() / width, spread_rows);
    });
  };
  return claim;
}

}  // namespace octet::int8
