// softmax(scale * Q K + mask) V as one step. The scores of a few queries at a time stay in the
// cache, and the Transposes that split and join the heads become strides.

#include "ops/movement.h"
#include "providers/fp32/activation.h"
#include "providers/fp32/loops.h"
#include "providers/fp32/product.h"
#include "providers/fp32/strided_view.h"

namespace octet::fp32 {
namespace {

/// A multiple of every tile's rows.
constexpr int64_t kQueriesPerBlock = 48;

/// A matrix for each head.
struct Matrices {
  Shape head_strides;
  int64_t row_stride = 0;
  int64_t column_stride = 0;

  Matrices() = default;
  /// For an array that is broadcast to `rank` axes.
  Matrices(const Shape& shape, const Shape& strides, size_t rank)
      : head_strides(broadcast_strides(shape, strides, rank)),
        row_stride(head_strides[rank - 2]),
        column_stride(shape.back() == 1 ? 1 : head_strides[rank - 1]) {}
};

/// The inputs are Q, K, V and the mask, which may be absent.
struct Attention {
  const Routines& routines;
  Shape heads;
  int64_t queries;
  Panels key_panels;
  Panels value_panels;
  float scale = 1;
  bool zeroes_nan = false;
  Matrices q = {}, k = {}, v = {}, mask = {}, out = {};

  int64_t keys() const { return key_panels.columns(); }
  int64_t score_stride() const { return round_up(keys(), routines.lanes); }
  int64_t scratch_floats() const {
    return key_panels.size() + value_panels.size() + kQueriesPerBlock * score_stride();
  }

  Rows matrix(const Buffer& buffer, const Matrices& matrices, int64_t head) const {
    if (!buffer.data) return {};
    return {buffer.as<float>() + offset_of(head, heads, matrices.head_strides),
            matrices.row_stride};
  }

  void pack(const KernelArgs& args, int64_t head, float* packed_keys, float* packed_values) const {
    pack_matrix(routines, {matrix(args.inputs[1], k, head).data, k.row_stride, k.column_stride},
                key_panels, packed_keys);
    if (scale != 1) {
      routines.activate({.scale = scale}, {packed_keys}, {1, key_panels.size()}, {packed_keys});
    }
    pack_matrix(routines, {matrix(args.inputs[2], v, head).data, v.row_stride, v.column_stride},
                value_panels, packed_values);
  }

  void multiply_rows(Rows in, int64_t count, const Panels& panels, const float* weights,
                     Rows addend, Rows to) const {
    const float* rows[kQueriesPerBlock];
    for (int64_t r = 0; r < count; ++r) rows[r] = from(in, r).data;
    const Product product{.rows = rows,
                          .row_count = count,
                          .runs = whole_row(panels.depth()),
                          .weights = weights,
                          .finish = {readable(addend)},
                          .out = to};
    multiply(routines, product, panels, {0, panels.count()});
  }

  void run_blocks(const KernelArgs& args, Range tasks, float* packed_keys) const {
    float* packed_values = packed_keys + key_panels.size();
    const Rows scores{packed_values + value_panels.size(), score_stride()};
    const int64_t blocks = divide_up(queries, kQueriesPerBlock);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t head = task / blocks;
      if (task == tasks.begin || task % blocks == 0) pack(args, head, packed_keys, packed_values);
      const Range rows = piece(queries, blocks, task % blocks);
      const auto block = [&](const Buffer& buffer, const Matrices& matrices) {
        return from(matrix(buffer, matrices, head), rows.begin);
      };
      multiply_rows(block(args.inputs[0], q), rows.size(), key_panels, packed_keys,
                    block(args.inputs[3], mask), scores);
      routines.softmax_rows(readable(scores), {rows.size(), keys()}, false, scores);
      for (int64_t r = 0; zeroes_nan && r < rows.size(); ++r) {
        // One NaN reaches the whole row, through the sum.
        float* row = from(scores, r).data;
        if (__builtin_isnan(row[0])) std::fill_n(row, keys(), 0.f);
      }
      multiply_rows(scores, rows.size(), value_panels, packed_values, {},
                    block(args.outputs[0], out));
    }
  }

  void operator()(const KernelArgs& args) const {
    const int64_t blocks = divide_up(queries, kQueriesPerBlock);
    // Threads share a head, and so each pack it, only when heads are few.
    const int64_t unit = heads.elements() >= 4 * args.pool.threads() ? blocks : 1;
    const int64_t work = queries / blocks * unit * (key_panels.size() + value_panels.size());
    args.pool.parallel_ranges(heads.elements() * blocks / unit, divide_up(kLeastTaskWork, work),
                              [&](int64_t begin, int64_t end, int thread) {
                                run_blocks(args, {begin * unit, end * unit},
                                           scratch_as<float>(args.thread_scratch(thread)));
                              });
  }
};

/// The nodes from the first product to the second.
class Pattern {
 public:
  Pattern(ClaimContext& context, NodeId id, std::vector<NodeId>& nodes)
      : context_(context),
        nodes_(nodes),
        value_(context.graph()[id].output()),
        shape_(context.shape(value_)) {}

  /// Returns the second MatMul, or null.
  const Node* match() {
    const auto take_factor = [&](const Node& node) {
      const std::optional<float> factor = constant_factor(context_, node, value_);
      scale *= factor.value_or(1);
      return factor.has_value();
    };
    if (!take("Mul", take_factor)) take("Div", take_factor);
    take("Add", [&](const Node& node) {
      mask = other_input(node, value_);
      return true;
    });
    const bool along_keys = take("Softmax", [&](const Node& node) {
      const int64_t axis = node.attributes.integer("axis", node.opset < 13 ? 1 : -1);
      return resolve_axis(axis, shape_.size()) + 1 == shape_.size();
    });
    if (!along_keys) return nullptr;
    take_nan_guard();
    const Node* second = follow(context_, value_, "MatMul", nodes_);
    return second && second->input(0) == value_ ? second : nullptr;
  }

  float scale = 1;
  ValueId mask = ValueId::None;
  bool zeroes_nan = false;

 private:
  template <typename Accept>
  bool take(std::string_view type, const Accept& accept) {
    std::vector<NodeId> next;
    const Node* node = follow(context_, value_, type, next);
    if (!node || context_.shape(node->output()) != shape_ || !accept(*node)) return false;
    nodes_.push_back(next.front());
    value_ = node->output();
    return true;
  }

  /// Where(IsNaN(p), 0, p), with which PyTorch guards against rows that are wholly masked.
  void take_nan_guard() {
    const auto uses = context_.uses().consumers(value_);
    if (uses.size() != 2 || context_.uses().exposed(value_) || !context_.available(uses[0])) return;
    const Node& test = context_.graph()[uses[0]];
    std::vector<NodeId> guard{uses[0]};
    const Node* where =
        test.is("IsNaN") ? follow(context_, test.output(), "Where", guard) : nullptr;
    if (!where || where->input(2) != value_ || scalar_constant(context_, where->input(1)) != 0.f ||
        context_.shape(where->output()) != shape_) {
      return;
    }
    nodes_.insert(nodes_.end(), guard.begin(), guard.end());
    value_ = where->output();
    zeroes_nan = true;
  }

  ClaimContext& context_;
  std::vector<NodeId>& nodes_;
  ValueId value_;
  const Shape& shape_;
};

/// Adds the output, past a Transpose that leaves its rows whole.
Matrices claim_output(const ClaimContext& context, Claim& claim, ValueId output) {
  const Shape& shape = context.shape(output);
  const size_t rank = shape.size();
  Shape strides = strides_of(shape);
  std::vector<NodeId> next;
  const Node* transpose = follow(context, output, "Transpose", next);
  const Shape permutation = transpose ? transpose_permutation(*transpose, rank) : Shape{};
  if (transpose && static_cast<size_t>(permutation.back()) + 1 == rank) {
    claim.nodes.push_back(next.front());
    output = transpose->output();
    const Shape moved = strides_of(context.shape(output));
    for (size_t axis = 0; axis < rank; ++axis) strides[permutation[axis]] = moved[axis];
  }
  claim.outputs = {{output}};
  return {shape, strides, rank};
}

}  // namespace

Offer offer_attention(ClaimContext& context, NodeId id) {
  const Declined declined{"it does not start an attention"};
  const Node& first = context.graph()[id];
  const ValueId q = first.input(0);
  const ValueId k = first.input(1);
  if (context.shape(q).size() < 2 || context.shape(k).size() < 2) return declined;
  Claim claim = start_claim(context, id, "attention");
  Pattern pattern(context, id, claim.nodes);
  const Node* second = pattern.match();
  if (!second) return declined;

  const ValueId v = second->input(1);
  const Shape& scores = context.shape(first.output());
  const Shape& result = context.shape(second->output());
  const size_t rank = scores.size();
  const int64_t keys = scores.back();
  if (context.shape(v).size() < 2 || result.size() != rank ||
      !std::equal(scores.begin(), scores.end() - 1, result.begin())) {
    return declined;
  }
  if (pattern.mask != ValueId::None &&
      (context.shape(pattern.mask).empty() || context.shape(pattern.mask).back() != keys)) {
    return declined;
  }

  const Routines& routines = routines_for(context.isa());
  Attention attention{routines,
                      scores,
                      scores[rank - 2],
                      Panels(routines, context.shape(q).back(), keys),
                      Panels(routines, keys, result.back()),
                      pattern.scale,
                      pattern.zeroes_nan};
  attention.heads.resize(rank - 2);
  const auto add_input = [&](ValueId value) {
    StridedView view = deepest_view(context, value);
    const Matrices found(context.shape(value), view.strides, rank);
    const bool packed = !claim.inputs.empty();
    const bool scales_scores = claim.inputs.size() < 2;
    if (!(found.column_stride == 1 || (packed && found.row_stride <= 1)) ||
        !(scales_scores || view.scale == 1)) {
      view = direct_view(context, value);
    }
    attention.scale *= view.scale;
    claim.inputs.push_back(view.source);
    claim.nodes.insert(claim.nodes.end(), view.nodes.begin(), view.nodes.end());
    return Matrices(context.shape(value), view.strides, rank);
  };
  attention.q = add_input(q);
  attention.k = add_input(k);
  attention.v = add_input(v);
  claim.inputs.push_back({pattern.mask});
  if (pattern.mask != ValueId::None) {
    const Shape& shape = context.shape(pattern.mask);
    attention.mask = {shape, strides_of(shape), rank};
  }
  attention.out = claim_output(context, claim, second->output());
  claim.multiply_adds = scores.elements() * (context.shape(q).back() + result.back());
  claim.thread_scratch = attention.scratch_floats() * sizeof(float);
  claim.kernel = make_kernel(attention);
  return claim;
}

}  // namespace octet::fp32
