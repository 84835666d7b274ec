// Rotary positions in one pass: the operator, and x * cos + turned(x) * sin spelled out.

#include "ops/common/checks.h"
#include "ops/op.h"
#include "providers/fp32/kernels/attention_jobs.h"
#include "providers/fp32/offers.h"
#include "providers/movement/strided_view.h"
#include "runtime/fail.h"

namespace octet::fp32 {
namespace {

/// The nodes that turn each pair (a, b) of `x` into (-b, a).
struct QuarterTurn {
  bool interleaved = false;
  std::vector<NodeId> nodes;
};

/// Whether `part` is the first or the second member of every pair, in order.
bool picks_members(const ShapeTable& shapes, const StridedView& part, bool interleaved,
                   int64_t member) {
  const Shape& whole = shapes[part.source.value];
  const int64_t size = whole.back();
  Shape half = whole;
  half.back() = size / 2;
  if (size % 2 != 0 || shapes[part.moves.back().output] != half) return false;
  const std::optional<HeadMatrices> found = part.matrices(shapes, half);
  const HeadMatrices all = *plain_view(part.source.value).matrices(shapes, whole);
  return found && found->offset == member * (interleaved ? 1 : size / 2) &&
         (size == 2 || found->column_stride == (interleaved ? 2 : 1)) &&
         found->row_stride == all.row_stride && found->head_strides == all.head_strides;
}

std::optional<QuarterTurn> match_quarter_turn(ClaimContext& context, ValueId turned, ValueId x) {
  QuarterTurn turn;
  const auto back = [&](ValueId value, std::string_view type) {
    const Node* node = context.source(value, type);
    if (node) turn.nodes.push_back(context.uses().producer(value));
    return node;
  };
  const Node* flatten = back(turned, "Reshape");
  turn.interleaved = flatten != nullptr;
  const Node* concat = back(flatten ? flatten->input(0) : turned, "Concat");
  if (!concat || concat->inputs.size() != 2) return std::nullopt;
  const size_t rank = context.rank(concat->output());
  if (axis_attribute(*concat, rank, 0) + 1 != rank) return std::nullopt;
  for (const int64_t member : {1, 0}) {
    ValueId value = concat->input(1 - member);
    if (turn.interleaved) {
      const Node* unsqueeze = back(value, "Unsqueeze");
      if (!unsqueeze || !context.guards().is_one(value, rank - 1)) return std::nullopt;
      value = unsqueeze->input(0);
    }
    if (member == 1) {
      const Node* negation = back(value, "Neg");
      if (!negation) return std::nullopt;
      value = negation->input(0);
    }
    const Node* cut = back(value, "Slice");
    if (!cut) cut = back(value, "Split");
    const auto is_known = [&](ValueId input) { return context.known_at_bind(input); };
    if (!cut || cut->input(0) != x || std::ranges::count(cut->outputs, ValueId::None) > 0 ||
        !std::all_of(cut->inputs.begin() + 1, cut->inputs.end(), is_known) ||
        !context.ask([part = StridedView{{x}, 1, {}, {{cut, value}}}, member,
                      interleaved = turn.interleaved](const ShapeTable& shapes) {
          return picks_members(shapes, part, interleaved, member);
        })) {
      return std::nullopt;
    }
  }
  return turn;
}

Claim claim_rotation(ClaimContext& context, const Cursor& cursor, std::array<ValueId, 3> operands,
                     bool interleaved) {
  Claim claim = start_claim(cursor.nodes, "rotary");
  std::array<StridedView, 3> views;
  for (size_t i = 0; i < views.size(); ++i) {
    views[i] = deepest_view(context, operands[i]);
    views[i].add_to(claim);
  }
  claim.outputs = {{cursor.value}};
  claim.bind = [views, interleaved, out = cursor.value](const ShapeTable& shapes, Target& target) {
    const Shape& shape = shapes[out];
    const auto matrices = [&](size_t i) { return *views[i].matrices(shapes, shape); };
    return make_kernel([&routines = routines_for(target), interleaved,
                        in = std::array{matrices(0), matrices(1), matrices(2)},
                        heads = product(shape, 0, shape.size() - 2), rows = shape[shape.size() - 2],
                        size = shape.back()](const KernelArgs& args) {
      const auto run_heads = [&](int64_t head, int64_t end, int /*thread*/) {
        const auto input = [&](size_t i) {
          return Rows<const float>{args.inputs[i].as<float>() + in[i].start(head),
                                   in[i].row_stride};
        };
        for (; head < end; ++head) {
          const Rows<float> to{args.outputs[0].as<float>() + head * rows * size, size};
          routines.rotate({input(0), input(1), input(2), to, rows, size / 2, interleaved});
        }
      };
      args.pool.parallel_ranges(heads, grain_rows(rows * size), run_heads);
    });
  };
  return claim;
}

struct RotaryOperator {
  const Routines& routines;
  int64_t batch, heads, tokens, size, pairs;
  int64_t head_stride, token_stride;
  int64_t table_rows;
  bool interleaved;

  void operator()(const KernelArgs& args) const {
    const int64_t* positions = args.inputs[3].as<int64_t>();
    for (int64_t i = 0; positions && i < batch * tokens; ++i) {
      if (positions[i] < 0 || positions[i] >= table_rows) {
        fail(ErrorCode::InvalidArgument, "position {} is outside a cache of {}", positions[i],
             table_rows);
      }
    }
    const auto run_tokens = [&](int64_t i, int64_t end, int /*thread*/) {
      for (; i < end; ++i) {
        const int64_t start = i / tokens * tokens * heads * size + i % tokens * token_stride;
        const int64_t angles = (positions ? positions[i] : i) * pairs;
        const Rows<const float> in{args.inputs[0].as<float>() + start, head_stride};
        const Rows<float> out{args.outputs[0].as<float>() + start, head_stride};
        routines.rotate({in,
                         {args.inputs[1].as<float>() + angles},
                         {args.inputs[2].as<float>() + angles},
                         out,
                         heads,
                         pairs,
                         interleaved,
                         true});
        routines.copy(from(in, 0, 2 * pairs), {heads, size - 2 * pairs}, from(out, 0, 2 * pairs));
      }
    };
    args.pool.parallel_ranges(batch * tokens, grain_rows(heads * size), run_tokens);
  }
};

}  // namespace

Offer offer_spelled_rotary(ClaimContext& context, NodeId id) {
  const Declined declined{"it does not rotate pairs"};
  const Node& node = context.graph()[id];
  Cursor cursor = Cursor::after(context, id);
  const ValueId term =
      cursor.next("Add") ? other_input(*cursor.next(), cursor.value) : ValueId::None;
  const Node* other = term == ValueId::None ? nullptr : context.source(term, "Mul");
  if (!other || context.rank(cursor.value) < 2) return declined;
  cursor.advance();
  cursor.nodes.push_back(context.uses().producer(term));
  // Either product may be the plain one, and either of its factors x.
  for (unsigned choice = 0; choice < 8; ++choice) {
    const Node& plain = choice & 4 ? *other : node;
    const Node& crossed = choice & 4 ? node : *other;
    const ValueId x = plain.input(choice & 1), turned = crossed.input(choice >> 1 & 1);
    const ValueId cos = other_input(plain, x), sin = other_input(crossed, turned);
    if (context.rank(x) != context.rank(cursor.value)) continue;
    const std::optional<QuarterTurn> turn = match_quarter_turn(context, turned, x);
    const auto fits = [x, turned, cos, sin, out = cursor.value](const ShapeTable& s) {
      const auto spans = [&](ValueId table) {
        return !s[table].empty() && s[table].back() == s[x].back();
      };
      return s[x] == s[out] && s[turned] == s[out] && spans(cos) && spans(sin);
    };
    if (!turn || !context.readable(x) || !context.readable(cos) || !context.readable(sin) ||
        !context.ask(fits)) {
      continue;
    }
    cursor.nodes.insert(cursor.nodes.end(), turn->nodes.begin(), turn->nodes.end());
    return claim_rotation(context, cursor, {x, cos, sin}, turn->interleaved);
  }
  return declined;
}

Offer offer_rotary(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (node.input(3) != ValueId::None && context.type(node.input(3)) != DataType::Int64)
    return Declined{"its positions are not int64"};
  Claim claim = start_claim({id}, "rotary");
  claim.inputs = {{node.input(0)}, {node.input(1)}, {node.input(2)}, {node.input(3)}};
  claim.outputs = {{node.output()}};
  claim.bind = [&node](const ShapeTable& shapes, Target& target) {
    const Shape& x = shapes[node.input(0)];
    const Shape& table = shapes[node.input(1)];
    const bool joined = x.size() == 3;
    const int64_t heads = joined ? node.attributes.integer("num_heads", 1) : x[1];
    const int64_t tokens = x[x.size() - 2], size = joined ? x[2] / heads : x[3];
    return make_kernel(RotaryOperator{routines_for(target), x[0], heads, tokens, size, table.back(),
                                      joined ? size : tokens * size, x.back(), table[0],
                                      node.attributes.integer("interleaved", 0) != 0});
  };
  return claim;
}

}  // namespace octet::fp32
