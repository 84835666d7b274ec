// Finds attention between DQs: MatMul, any scale and mask, Softmax, Q, DQ and MatMul.

#include "ops/common/checks.h"
#include "ops/op.h"
#include "providers/int8/attention.h"
#include "providers/int8/match_epilogue.h"
#include "providers/int8/offers.h"

namespace octet::int8 {
namespace {

/// The bytes of `source`, read past the moves between a DQ and a Q that change no byte.
StridedView view_of(ClaimContext& context, const Source& source, ViewRules rules) {
  StridedView view = plain_view(source.bytes);
  std::vector<StridedView> views;
  while (const Node* quantize = context.source(view.source.value, "QuantizeLinear")) {
    const NodeId id = context.uses().producer(quantize->input(0));
    if (id == NodeId::None || context.uses().exposed(view.source.value)) break;
    const Node& move = context.graph()[id];
    if (!move.is("Transpose") && !has_trait(move, Trait::Reshapes)) break;
    const std::optional<Scaling> after = scaling_of(context, *quantize);
    const std::optional<Source> before = unsigned_source(context, move.input(0));
    if (!after || !before || after->scale != before->scale ||
        after->zero_point != before->zero_point || after->is_signed ||
        !context.readable(before->bytes)) {
      break;
    }
    view.source = {before->bytes, context.layout(before->bytes)};
    view.nodes.push_back(id);
    view.moves.insert(view.moves.begin(), {&move, move.output()});
    if (move.is("Transpose")) views.push_back(view);
  }
  return last_that_fits(context, std::move(views), source.bytes, rules);
}

/// The epilogue of a product whose sums have this scale and depth, alike for all columns.
MatchedEpilogue match_product(ClaimContext& context, Cursor& cursor, double scale, int64_t depth) {
  const size_t rank = context.rank(cursor.value);
  SumMeaning meaning({rank, rank - 1, 1});
  meaning.reach[0] = depth * 255 * 255;
  meaning.affine.scales[0] = scale;
  MatchedEpilogue matched = match_epilogue(cursor, std::move(meaning));
  Epilogue& own = matched.epilogue;
  for (auto* values : {&own.multipliers, &own.offsets, &own.slopes, &own.byte_multipliers})
    std::fill(values->begin(), values->end(), values->empty() ? 0 : values->front());
  return matched;
}

void append(Table& table, const Table& next) {
  if (!table) {
    table = next;
  } else if (next) {
    for (uint8_t& entry : table->entries) entry = next->entries[entry];
  }
}

std::optional<Source> take_dequantize(Cursor& cursor) {
  const Node* node = cursor.take("DequantizeLinear");
  return node ? unsigned_source(cursor.context, cursor.value) : std::nullopt;
}

/// Goes from bytes to the reals that the next computation reads, past any Reshapes of their rows.
std::optional<Source> take_reals(ClaimContext& context, Cursor& cursor, Table& table) {
  while (true) {
    append(table, match_table(cursor));
    const std::optional<Source> source = take_dequantize(cursor);
    Table moved;
    if (!source || !take_regrouping(context, cursor) ||
        !match_table_after_move(cursor, *source, moved)) {
      return source;
    }
    append(table, moved);
  }
}

/// Takes the Add of a mask that is broadcast, which an epilogue does not take as its residual.
void take_mask(ClaimContext& context, Cursor& cursor, MatchedEpilogue& matched) {
  Epilogue& epilogue = matched.epilogue;
  const FinishArgs& scalars = epilogue.scalars;
  const bool floats = scalars.type == ResultType::Float;
  Cursor ahead = cursor;
  const std::optional<Source> own = floats ? std::nullopt : take_dequantize(ahead);
  const ValueId mask = ahead.next_operand("Add");
  const auto is_for_each_key = [mask, scores = cursor.value](const ShapeTable& s) {
    return !s[mask].empty() && s[mask].back() == s[scores].back();
  };
  if (matched.residual != ValueId::None || mask == ValueId::None || !context.ask(is_for_each_key))
    return;
  ahead.advance();
  if (floats) {
    if (scalars.activates || scalars.low != -kInfinity || scalars.high != kInfinity) return;
    epilogue.residual = Epilogue::Residual::Float;
    matched.residual = mask;
  } else {
    const std::optional<Source> source = unsigned_source(context, mask);
    const std::optional<Sink> sink = match_sink(ahead);
    if (!own || !source || !sink) return;
    epilogue.add = add_parameters(*own, *source, false, *sink);
    if (!epilogue.add) return;
    matched.residual = source->bytes;
  }
  cursor.move_to(std::move(ahead));
}

/// Takes the nodes from the masked scores to the second product's input, and gives that.
std::optional<Source> take_softmax(ClaimContext& context, Cursor& cursor, AttentionStages& stages) {
  std::optional<Source> scores = Source{};
  if (stages.scores.scalars.type == ResultType::Byte) {
    scores = take_reals(context, cursor, stages.before_softmax);
  } else {
    take_regrouping(context, cursor);
  }
  const Node* softmax = scores ? cursor.take("Softmax") : nullptr;
  const size_t rank = context.rank(cursor.value);
  if (!softmax || axis_attribute(*softmax, rank, softmax->opset < 13 ? 1 : -1) + 1 != rank)
    return std::nullopt;
  // The kernel gives zeros for a row that is wholly masked, as PyTorch's guard does.
  take_activation(cursor,
                  [](const Activation& f) { return f.curve == Curve::NanTo && f.alpha == 0; });
  take_regrouping(context, cursor);
  const std::optional<Sink> sink = match_sink(cursor);
  if (!sink || !(1 / sink->scale < kLargestRounded)) return std::nullopt;
  stages.softmax = {scores->scale, 1 / sink->scale, sink->rounding};
  return take_reals(context, cursor, stages.after_softmax);
}

/// Takes the Transpose that joins the heads, with the DQ and Q around it if the result is bytes.
const Node* take_joining(ClaimContext& context, Cursor& cursor, Epilogue& epilogue) {
  if (epilogue.scalars.type == ResultType::Float) return take_output_transpose(context, cursor);
  Cursor ahead = cursor;
  const std::optional<Source> source = take_dequantize(ahead);
  const Node* transpose = source ? take_output_transpose(context, ahead) : nullptr;
  Table table;
  if (!transpose || !match_table_after_move(ahead, *source, table)) return nullptr;
  append(epilogue.table, table);
  cursor.move_to(std::move(ahead));
  return transpose;
}

}  // namespace

Offer offer_attention(ClaimContext& context, NodeId id) {
  const Declined declined{"it does not start an attention"};
  const Node& first = context.graph()[id];
  const ValueId scores = first.output();
  const std::optional<Source> q = unsigned_source(context, first.input(0));
  const std::optional<Source> k = q ? unsigned_source(context, first.input(1)) : std::nullopt;
  if (!k || context.graph().constant(k->bytes) || context.rank(q->bytes) < 2 ||
      context.rank(k->bytes) < 2) {
    return declined;
  }
  // What matching decides from the sums' reach must hold for other depths, so they are rounded up.
  const auto [key_depth, value_depth] = context.ask([q = q->bytes, scores](const ShapeTable& s) {
    return std::pair(round_up(s[q].back(), 2048), round_up(s[scores].back(), 2048));
  });
  if (std::max(key_depth, value_depth) > kLongestSoftmax) return declined;

  AttentionStages stages;
  Cursor cursor{context, scores, {id, q->node, k->node}};
  MatchedEpilogue masked = match_product(context, cursor, q->scale * k->scale, key_depth);
  take_mask(context, cursor, masked);
  stages.scores = std::move(masked.epilogue);
  const std::optional<Source> p = take_softmax(context, cursor, stages);
  const ValueId weights = cursor.value;
  const Node* second = p ? cursor.take("MatMul") : nullptr;
  if (!second || second->input(0) != weights) return declined;
  const std::optional<Source> v = unsigned_source(context, second->input(1));
  const ValueId result = second->output();
  const auto keeps_heads = [weights, result](const ShapeTable& s) {
    return std::equal(s[weights].begin(), s[weights].end() - 1, s[result].begin());
  };
  if (!v || context.rank(v->bytes) < 2 || context.rank(result) != context.rank(weights) ||
      !same_matrices(context, scores, weights) || !context.ask(keeps_heads)) {
    return declined;
  }
  MatchedEpilogue mixed = match_product(context, cursor, p->scale * v->scale, value_depth);
  if (mixed.residual != ValueId::None) return declined;
  stages.result = std::move(mixed.epilogue);
  const Node* transpose = take_joining(context, cursor, stages.result);
  stages.q_zero_point = q->zero_point;
  stages.k_zero_point = k->zero_point;
  stages.weight_zero_point = p->zero_point;
  stages.v_zero_point = v->zero_point;

  Claim claim = start_claim(context, cursor, "attention");
  const ViewRules packed{false, ViewRules::Adjacent::RowsOrColumns};
  const std::array views = {view_of(context, *q, {}), view_of(context, *k, packed),
                            view_of(context, *v, packed), plain_view(masked.residual)};
  for (const StridedView& view : views) view.add_to(claim);
  claim.outputs = {{cursor.value}};
  claim.bind = [&first, second, stages = std::move(stages), views, transpose](
                   const ShapeTable& shapes, Target& target) {
    const Shape& all = shapes[first.output()];
    const Shape& out = shapes[second->output()];
    const Shape& own = shapes[first.input(0)];
    const int64_t queries = all[all.size() - 2];
    const bool has_mask = views[3].source.value != ValueId::None;
    return bind_attention(
        target, stages,
        {all.elements() / queries / all.back(), queries, all.back(), own.back(), out.back(),
         *views[0].matrices(shapes, with_matrix_of(all, own)),
         *views[1].matrices(shapes, with_matrix_of(all, shapes[first.input(1)])),
         *views[2].matrices(shapes, with_matrix_of(out, shapes[second->input(1)])),
         has_mask ? *views[3].matrices(shapes, all) : HeadMatrices{},
         output_matrices(shapes, second->output(), transpose)});
  };
  return claim;
}

}  // namespace octet::int8
