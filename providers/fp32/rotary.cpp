// Rotary positions in one pass: the operator, and the two ways to spell it out.

#include "ops/common/checks.h"
#include "providers/fp32/kernels/attention_jobs.h"
#include "providers/fp32/offers.h"
#include "providers/movement/copies.h"
#include "providers/movement/strided_view.h"
#include "runtime/fail.h"

namespace octet::fp32 {
namespace {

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

/// A rotation that is being matched, backwards from its result.
struct Spelling {
  ClaimContext& context;
  std::vector<NodeId> nodes = {};
  bool interleaved = false;
  bool angle_per_pair = false;
  ValueId x = ValueId::None, cos = ValueId::None, sin = ValueId::None;

  const Node* back(ValueId value, std::string_view type) {
    const Node* node = context.source(value, type);
    if (node) nodes.push_back(context.uses().producer(value));
    return node;
  }

  /// The two values that a Concat puts side by side, or if `interleaved` stacks on a new last axis.
  std::optional<std::array<ValueId, 2>> joined_parts(ValueId joined) {
    const Node* concat = back(joined, "Concat");
    const size_t rank = context.rank(joined);
    if (!concat || concat->inputs.size() != 2 || axis_attribute(*concat, rank, 0) + 1 != rank)
      return std::nullopt;
    std::array parts = {concat->input(0), concat->input(1)};
    for (size_t i = 0; interleaved && i < parts.size(); ++i) {
      const Node* unsqueeze = back(parts[i], "Unsqueeze");
      if (!unsqueeze || !context.guards().is_one(parts[i], rank - 1)) return std::nullopt;
      parts[i] = unsqueeze->input(0);
    }
    return parts;
  }

  /// Whether the value is that member of each pair of `x`. Sets `x` if it is not known yet.
  bool is_member(ValueId value, int64_t member) {
    const Node* cut = back(value, "Slice");
    if (!cut) cut = back(value, "Split");
    if (cut && x == ValueId::None) x = cut->input(0);
    return cut && cut->input(0) == x && context.rank(x) >= 2 &&
           std::ranges::count(cut->outputs, ValueId::None) == 0 &&
           has_known_parameters(context, *cut) &&
           context.ask([part = StridedView{{x}, 1, {}, {{cut, value}}}, member,
                        neighbours = interleaved](const ShapeTable& shapes) {
             return picks_members(shapes, part, neighbours, member);
           });
  }

  /// Whether a step can read the operands, and the tables broadcast only across the rows of `like`.
  bool fits(ValueId like) const {
    const auto spans = [like](const ShapeTable& shapes, ValueId table) {
      return !shapes[table].empty() && shapes[table].back() == shapes[like].back();
    };
    return context.readable(x) && context.readable(cos) && context.readable(sin) &&
           context.ask([spans, c = cos, s = sin](const ShapeTable& shapes) {
             return spans(shapes, c) && spans(shapes, s);
           });
  }
};

/// x * cos + turned * sin, where `turned` has (-b, a) for each pair (a, b) of x.
std::optional<Spelling> match_sum(ClaimContext& context, const Node& sum) {
  // Either product may be the plain one, and either factor of each the table.
  for (unsigned choice = 0; choice < 8; ++choice) {
    Spelling found{context};
    const Node* plain = found.back(sum.input(choice >> 2), "Mul");
    const Node* crossed = found.back(sum.input(1 - (choice >> 2)), "Mul");
    if (!plain || !crossed) break;
    const ValueId turned = crossed->input(choice >> 1 & 1);
    found.x = plain->input(choice & 1);
    found.cos = other_input(*plain, found.x);
    found.sin = other_input(*crossed, turned);
    const Node* flatten = found.back(turned, "Reshape");
    found.interleaved = flatten != nullptr;
    const auto parts = found.joined_parts(flatten ? flatten->input(0) : turned);
    const Node* negation = parts ? found.back((*parts)[0], "Neg") : nullptr;
    if (negation && found.is_member(negation->input(0), 1) && found.is_member((*parts)[1], 0) &&
        context.same_shape(found.x, sum.output()) && context.same_shape(found.x, turned) &&
        found.fits(found.x)) {
      return found;
    }
  }
  return std::nullopt;
}

/// The Concat of a * cos - b * sin and b * cos + a * sin.
std::optional<Spelling> match_joined(ClaimContext& context, ValueId joined, bool interleaved) {
  // Either factor of the first two products may be the table.
  for (unsigned choice = 0; choice < 4; ++choice) {
    Spelling found{context, {}, interleaved, true};
    const auto parts = found.joined_parts(joined);
    const Node* difference = parts ? found.back((*parts)[0], "Sub") : nullptr;
    const Node* sum = difference ? found.back((*parts)[1], "Add") : nullptr;
    if (!sum) break;
    const std::array products = {
        found.back(difference->input(0), "Mul"), found.back(difference->input(1), "Mul"),
        found.back(sum->input(0), "Mul"), found.back(sum->input(1), "Mul")};
    if (std::ranges::count(products, nullptr) > 0) break;
    const ValueId a = products[0]->input(choice & 1), b = products[1]->input(choice >> 1);
    found.cos = other_input(*products[0], a);
    found.sin = other_input(*products[1], b);
    const auto multiplies = [&](size_t i, ValueId member, ValueId table) {
      return std::ranges::is_permutation(products[i]->inputs, std::array{member, table});
    };
    const bool crosses = (multiplies(2, b, found.cos) && multiplies(3, a, found.sin)) ||
                         (multiplies(3, b, found.cos) && multiplies(2, a, found.sin));
    if (crosses && found.is_member(a, 0) && found.is_member(b, 1) &&
        context.same_shape(a, difference->output()) && found.fits(a)) {
      return found;
    }
  }
  return std::nullopt;
}

Claim claim_rotation(ClaimContext& context, const Cursor& cursor, const Spelling& found) {
  Claim claim = start_claim(cursor.nodes, "rotary");
  for (const NodeId id : found.nodes) {
    if (std::ranges::count(claim.nodes, id) == 0) claim.nodes.push_back(id);
  }
  const std::array views = {deepest_view(context, found.x), deepest_view(context, found.cos),
                            deepest_view(context, found.sin)};
  for (const StridedView& view : views) view.add_to(claim);
  claim.outputs = {{cursor.value}};
  claim.bind = [views, x = found.x, interleaved = found.interleaved,
                per_pair = found.angle_per_pair](const ShapeTable& shapes, Target& target) {
    const Shape& shape = shapes[x];
    Shape table = shape;
    if (per_pair) table.back() /= 2;
    const auto matrices = [&](size_t i) { return *views[i].matrices(shapes, i ? table : shape); };
    return make_kernel([&routines = routines_for(target), interleaved, per_pair,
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
          routines.rotate(
              {input(0), input(1), input(2), to, rows, size / 2, interleaved, per_pair});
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
  Cursor cursor = Cursor::after(context, id);
  const Node* sum = cursor.take("Add");
  if (!sum && !cursor.take("Sub")) return declined;
  if (const auto found = sum ? match_sum(context, *sum) : std::nullopt)
    return claim_rotation(context, cursor, *found);
  const bool interleaved = cursor.take("Unsqueeze") != nullptr;
  if (!cursor.take("Concat")) return declined;
  const std::optional<Spelling> found = match_joined(context, cursor.value, interleaved);
  if (!found) return declined;
  return claim_rotation(context, cursor, *found);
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
