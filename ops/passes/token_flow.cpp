#include "ops/passes/token_flow.h"

#include <algorithm>
#include <bit>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/shapes.h"
#include "ops/params/dynamic_range.h"
#include "ops/params/movement.h"
#include "runtime/graph/uses.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

using Kind = Flow::Kind;

constexpr std::string_view kMixes = "mixes tokens without the mask";
constexpr std::string_view kUnknown = "is not known to keep tokens apart";

bool is_product(const Node& node) { return is_any(node, {"MatMul", "MatMulInteger", "Gemm"}); }

class Tracer {
 public:
  Tracer(const Graph& graph, const ShapeTable& shapes, ValueId mask)
      : graph_(graph), shapes_(shapes), uses_(graph), mask_(mask), sizes_(shapes[mask]) {
    flow_.values.resize(graph.values.size() + 1);
  }

  TokenFlow trace() && {
    for (const Node& node : graph_.nodes) {
      const Flow result = flow_of(node);
      for (const ValueId output : node.outputs) {
        if (output == ValueId::None) continue;
        // The range of a dynamic quantization becomes that of the tokens that are computed.
        const bool range =
            result.has_tokens() && node.is("DynamicQuantizeLinear") && output != node.output();
        const Flow& flow = flow_.values[index_of(output) + 1] = range ? Flow{Kind::Pooled} : result;
        if (flow.has_tokens() && !fits(shapes_[output], flow.axes, sizes_)) refuse(node, kUnknown);
      }
    }
    return std::move(flow_);
  }

 private:
  [[noreturn]] void refuse(const Node& node, std::string_view why) const {
    fail(ErrorCode::Unsupported, "{} {}", describe(graph_, node), why);
  }

  const Node* producer(ValueId value) const {
    const NodeId id = uses_.producer(value);
    return id == NodeId::None ? nullptr : &graph_[id];
  }
  size_t rank(ValueId value) const { return shapes_[value].size(); }
  size_t count_with_tokens(const Node& node) const {
    return std::ranges::count_if(node.inputs, [&](ValueId v) { return flow_[v].has_tokens(); });
  }

  /// A parameter that the proof reads, which must not vary with the shapes. Null if it is omitted.
  const Tensor* parameter(const Node& node, size_t i) const {
    if (node.input(i) != ValueId::None && !graph_.constant(node.input(i))) refuse(node, kUnknown);
    return graph_.constant(node.input(i));
  }

  Flow flow_of(const Node& node) {
    if (has_trait(node, Trait::ShapeOnly) && shapes_.has_shape(node.input(0))) return {};
    if (count_with_tokens(node) == 0) {
      const auto is_untouched = [&](ValueId value) { return flow_[value].is_untouched(); };
      if (!std::ranges::all_of(node.inputs, is_untouched)) return {Kind::Pooled};
      const std::optional<TokenAxes> axes = first_tokens(node);
      return axes ? Flow{Kind::Tokens, *axes} : Flow{};
    }
    if (!shapes_.has_shape(node.output())) refuse(node, "has a shape that depends on the data");
    if (has_trait(node, Trait::Elementwise)) return elementwise(node);
    if (node.is("Concat")) return along(node, common_axes(node), one_axis(node, std::nullopt));
    if (is_product(node)) return product(node);
    if (is_look_up(node)) return {Kind::Tokens, flow_[node.input(1)].axes};
    if (count_with_tokens(node) > 1 || !flow_[node.input(0)].has_tokens()) refuse(node, kUnknown);
    return one_operand(node, flow_[node.input(0)]);
  }

  bool is_look_up(const Node& node) const {
    return node.is("Gather") && flow_[node.input(0)].is_untouched() && rank(node.input(0)) == 2 &&
           node.attributes.integer("axis", 0) == 0;
  }

  bool is_layer(const Node& node) const {
    return is_product(node) && !flow_[node.input(1)].has_tokens() && rank(node.input(1)) == 2 &&
           node.attributes.integer("transA", 0) == 0 &&
           (!node.is("MatMulInteger") || shapes_[node.input(2)].elements() == 1 ||
            has_row_zero_points(node));
  }

  bool has_row_zero_points(const Node& product) const {
    const Node* source = producer(product.input(0));
    return source && quantizes_rows(*source) && source->output(2) == product.input(2);
  }

  /// Tokens are followed from the first node worth sparing: an embedding or a layer. Nothing is
  /// assumed of its operand, whose elements are all known.
  std::optional<TokenAxes> first_tokens(const Node& node) const {
    Shape leading = shapes_[node.input(0)];
    if (is_look_up(node) && graph_.constant(node.input(0))) {
      leading = shapes_[node.input(1)];
    } else if ((is_layer(node) || node.is("DynamicQuantizeLinear") || quantizes_rows(node)) &&
               !leading.empty()) {
      leading.resize(leading.size() - 1);
    } else {
      return std::nullopt;
    }
    if (leading == sizes_) return TokenAxes{0, 1};
    if (leading == Shape{sizes_.elements()} && !node.is("Gather")) return TokenAxes{0, 0};
    return std::nullopt;
  }

  /// The axes that the operands with tokens share with the output.
  TokenAxes common_axes(const Node& node) const {
    std::optional<TokenAxes> axes;
    for (const ValueId input : node.inputs) {
      if (!flow_[input].has_tokens()) continue;
      if (!axes) axes = flow_[input].axes;
      if (flow_[input].axes != *axes || rank(input) != rank(node.output()) ||
          shapes_[input][axes->batch] != shapes_[node.output()][axes->batch]) {
        refuse(node, kMixes);
      }
    }
    return axes.value_or(TokenAxes{});
  }

  Flow elementwise(const Node& node) const {
    Flow result{Kind::Tokens, common_axes(node)};
    const auto is_zero = [&](size_t i) {
      const Tensor* constant = graph_.constant(node.input(i));
      return flow_[node.input(i)].zero_at_padding ||
             (constant && constant->size() == 1 && number_at(*constant) == 0) ||
             (result.axes == TokenAxes{0, 1} && is_mask(node.input(i), rank(node.output())));
    };
    result.zero_at_padding = (node.is("Mul") && (is_zero(0) || is_zero(1))) ||
                             (node.is("Where") && is_zero(1) && is_zero(2)) ||
                             (node.is("Cast") && is_zero(0));
    if (result.axes.key && !result.zero_at_padding) result.masking = masking_after(node);
    return result;
  }

  /// Whether the value is the mask, with axes after its own two.
  bool is_mask(ValueId value, size_t wanted_rank) const {
    const Node* node = producer(value);
    for (; node && is_any(*node, {"Cast", "Expand"}); node = producer(value))
      value = node->input(0);
    if (wanted_rank < 2 || shapes_[value] != joined(sizes_, filled_shape(wanted_rank - 2, 1)))
      return false;
    while (node && (node->is("Cast") || has_trait(*node, Trait::Reshapes))) {
      value = node->input(0);
      node = producer(value);
    }
    return value == mask_;
  }

  /// The nodes that mask scores, once an elementwise node has changed them.
  std::vector<const Node*> masking_after(const Node& node) const {
    const auto has_tokens = [&](ValueId value) { return flow_[value].has_tokens(); };
    const ValueId scores = *std::ranges::find_if(node.inputs, has_tokens);
    const auto is_other = [&](ValueId value) {
      return value == scores || flow_[value].is_untouched();
    };
    const bool simple = count_with_tokens(node) == 1 && std::ranges::all_of(node.inputs, is_other);
    const bool first = node.input(0) == scores;
    const bool masks = node.is("Add") || (node.is("Sub") && first) || (node.is("Where") && !first);
    const size_t axes = rank(scores);
    const bool plain = axes >= 3 && flow_[scores].axes == TokenAxes{0, axes - 2, axes - 1};
    std::vector<const Node*> masking = flow_[scores].masking;
    if (masking.empty()) {
      if (simple && masks && plain && shapes_.type(scores) == DataType::Float32) return {&node};
      if (std::ranges::all_of(node.inputs, [&](ValueId v) { return flow_[v].masking.empty(); }))
        return {};
    }
    const bool keeps = node.is("Max") || node.op_type.ends_with("uantizeLinear") ||
                       (node.is("Cast") && shapes_.type(node.output()) == DataType::Float32);
    if (!simple || !(masks || keeps) || shapes_[node.output()] != shapes_[masking[0]->output()])
      refuse(node, "changes attention's scores after their mask");
    masking.push_back(&node);
    return masking;
  }

  /// Whether the integers come from a value that is 0 at the padding, by this zero point.
  bool is_quantized_zero(ValueId integers, ValueId zero_point) const {
    const Node* node = producer(integers);
    if (!node || !flow_[node->input(0)].zero_at_padding) return false;
    if (node->is("DynamicQuantizeLinear")) return zero_point == node->output(2);
    const Tensor* own = graph_.constant(node->input(2));
    const Tensor* given = graph_.constant(zero_point);
    return node->op_type == "QuantizeLinear" && own && given && identical(*own, *given);
  }

  Flow product(const Node& node) const {
    const Flow& a = flow_[node.input(0)];
    const Flow& b = flow_[node.input(1)];
    const size_t axes = rank(node.input(0));
    const size_t own = has_row_zero_points(node) ? 2 : 1;
    if (a.has_tokens() && count_with_tokens(node) == own && is_layer(node)) {
      if (a.axes.has(axes - 1)) refuse(node, kMixes);
      return {Kind::Tokens, a.axes};
    }
    if (!a.has_tokens() || !b.has_tokens() || count_with_tokens(node) != 2 || axes < 3 ||
        rank(node.input(1)) != axes || shapes_[node.input(0)][0] != shapes_[node.input(1)][0] ||
        shapes_[node.input(2)].elements() != 1 || shapes_[node.input(3)].elements() != 1) {
      refuse(node, kUnknown);
    }
    const TokenAxes rows{0, axes - 2};
    const TokenAxes pairs{0, axes - 2, axes - 1};
    if (a.axes == rows && b.axes == TokenAxes{0, axes - 1}) return {Kind::Tokens, pairs};
    const bool weighs =
        node.is("MatMul") ? a.zero_at_padding : is_quantized_zero(node.input(0), node.input(2));
    if (a.axes != pairs || b.axes != rows || !weighs) refuse(node, kMixes);
    return {Kind::Tokens, rows};
  }

  Flow one_operand(const Node& node, const Flow& x) {
    const Shape& shape = shapes_[node.input(0)];
    if (has_trait(node, Trait::Reshapes)) {
      const auto axes = reshaped_axes(shape, x.axes, shapes_[node.output()], sizes_);
      if (!axes) refuse(node, kUnknown);
      return {Kind::Tokens, *axes, x.zero_at_padding, x.masking};
    }
    if (node.is("Transpose")) {
      const Shape order = transpose_permutation(node, shape.size());
      const auto place = [&](size_t axis) -> size_t {
        return std::find(order.begin(), order.end(), static_cast<int64_t>(axis)) - order.begin();
      };
      return {Kind::Tokens, x.axes.moved(place), x.zero_at_padding, x.masking};
    }
    if (node.op_type == "QuantizeLinear" || node.op_type == "DequantizeLinear")
      return quantization(node, x);
    if (node.is("Softmax") && x.axes.key) return attention_weights(node, x);
    if (!x.masking.empty()) refuse(node, "changes attention's scores after their mask");
    if (node.is("DynamicQuantizeLinear")) return {Kind::Tokens, x.axes};
    if (quantizes_rows(node)) return along(node, x.axes, one_axis(node, -1));
    if (is_any(node, {"Softmax", "LogSoftmax"})) return along(node, x.axes, softmax_axes(node));
    if (is_any(node, {"LayerNormalization", "RMSNormalization"}))
      return along(node, x.axes, ~(one_axis(node, -1) - 1));
    if (node.is("LpNormalization")) return along(node, x.axes, one_axis(node, -1));
    if (is_any(node, {"Split", "ArgMax", "ArgMin"})) return along(node, x.axes, one_axis(node, 0));
    if (node.is("Gather")) return gather(node, x);
    if (node.is("Slice")) return slice(node, x);
    if (!node.domain.empty() || !node.op_type.starts_with("Reduce")) refuse(node, kUnknown);
    const uint32_t reduced = reduced_axes(node, shape.size(), parameter(node, 1));
    const bool sums_tokens = is_any(node, {"ReduceSum", "ReduceMean"}) && !x.axes.key &&
                             (reduced >> x.axes.token & 1) != 0;
    return sums_tokens && x.zero_at_padding ? Flow{Kind::Pooled} : along(node, x.axes, reduced);
  }

  uint32_t one_axis(const Node& node, std::optional<int64_t> fallback) const {
    return 1U << axis_attribute(node, rank(node.input(0)), fallback);
  }

  uint32_t softmax_axes(const Node& node) const {
    if (node.opset >= 13) return one_axis(node, -1);
    return (1U << rank(node.input(0))) - one_axis(node, 1);
  }

  /// For a node that works along the axes whose bits are set, and may remove or replace them.
  Flow along(const Node& node, const TokenAxes& axes, uint32_t worked) const {
    const size_t before = rank(node.input(0));
    const size_t after = rank(node.output());
    for (size_t axis = 0; axis < before; ++axis) {
      if ((worked >> axis & 1) != 0 && axes.has(axis)) refuse(node, kMixes);
    }
    if (axes.key) refuse(node, kUnknown);
    const auto place = [&](size_t axis) -> size_t {
      const size_t ahead = std::popcount(worked & ((1U << axis) - 1));
      if (ahead == 0 || after == before) return axis;
      return node.is("Gather") ? axis + after - before : axis - ahead;
    };
    return {Kind::Tokens, axes.moved(place)};
  }

  Flow quantization(const Node& node, const Flow& x) const {
    if (node.attributes.integer("block_size", 0) != 0) refuse(node, kUnknown);
    Flow result = shapes_[node.input(1)].elements() == 1 ? Flow{Kind::Tokens, x.axes}
                                                         : along(node, x.axes, one_axis(node, 1));
    result.zero_at_padding =
        node.op_type == "DequantizeLinear" && is_quantized_zero(node.input(0), node.input(2));
    if (x.axes.key) result.masking = masking_after(node);
    return result;
  }

  Flow attention_weights(const Node& node, const Flow& scores) {
    if (softmax_axes(node) != 1U << scores.axes.key.value_or(0)) refuse(node, kMixes);
    if (scores.masking.empty()) refuse(node, "belongs to an attention without a mask");
    flow_.softmaxes.push_back(&node);
    return {Kind::Tokens, scores.axes, true};
  }

  static bool can_pick_tokens(const Flow& x) { return x.axes.token != x.axes.batch && !x.axes.key; }

  Flow gather(const Node& node, const Flow& x) {
    const uint32_t axis = one_axis(node, 0);
    const Tensor* indices = graph_.constant(node.input(1));
    if (axis != 1U << x.axes.token || !can_pick_tokens(x) || !indices)
      return along(node, x.axes, axis);
    for (size_t i = 0; i < indices->size(); ++i) {
      flow_.positions.push_back(static_cast<int64_t>(number_at(*indices, i)));
    }
    return {Kind::Pooled};
  }

  Flow slice(const Node& node, const Flow& x) {
    Shape axes = integer_list(node, "axes", parameter(node, 3));
    const size_t count = integer_list(node, "starts", shapes_.elements(node.input(1))).size();
    while (axes.size() < count) axes.push_back(std::ssize(axes));
    for (size_t i = 0; i < count && can_pick_tokens(x); ++i) {
      if (checked_axis(axes[i], rank(node.input(0))) != x.axes.token) continue;
      const Shape steps = integer_list(node, "steps", parameter(node, 4));
      if (integer_list(node, "starts", parameter(node, 1))[i] == 0 &&
          integer_list(node, "ends", parameter(node, 2))[i] == 1 &&
          (steps.empty() || steps[i] > 0)) {
        flow_.positions.push_back(0);
        return {Kind::Pooled};
      }
    }
    return along(node, x.axes, axis_mask(axes, rank(node.input(0))));
  }

  const Graph& graph_;
  const ShapeTable& shapes_;
  const Uses uses_;
  ValueId mask_;
  Shape sizes_;  ///< The mask's.
  TokenFlow flow_;
};

}  // namespace

TokenFlow trace_tokens(const Graph& graph, const ShapeTable& shapes, ValueId mask) {
  return Tracer(graph, shapes, mask).trace();
}

}  // namespace octet
