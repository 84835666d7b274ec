#include "ops/passes/pack_tokens.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>

#include "ops/params/dynamic_range.h"
#include "ops/params/movement.h"
#include "ops/params/packed_tokens.h"
#include "ops/passes/editor.h"
#include "ops/passes/passes.h"
#include "runtime/fail.h"
#include "runtime/graph/sort_nodes.h"
#include "runtime/graph/uses.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

using Values = std::vector<ValueId>;
using Integers = std::vector<int64_t>;

/// Adding a score to a number below this leaves it as it is.
constexpr double kAbsorbing = -1e30;

/// Between [batch, heads, tokens, size] and [batch, tokens, heads, size].
const Shape kSwapHeads = {0, 2, 1, 3};

class Packer {
 public:
  Packer(const Graph& graph, const ShapeTable& shapes, ValueId mask, const TokenFlow& flow)
      : old_(graph), shapes_(shapes), flow_(flow), uses_(graph), mask_(mask), new_(graph) {
    places_ = new_.add_value("kept_tokens");
    zero_ = new_.add_constant("zero", make_scalar(0.f));
    one_ = new_.add_constant("one", make_scalar(1.f));
  }

  Graph pack() && {
    for (const Node& node : old_.nodes) {
      if (std::ranges::all_of(node.outputs, [&](ValueId v) { return flow_[v].is_untouched(); })) {
        narrow(node);
      } else if (runs_packed(node)) {
        add_packed(node);
      } else if (!add_attention(node)) {
        Values inputs;
        for (const ValueId input : node.inputs) inputs.push_back(unpacked(input));
        record(unpacked_, node, copy(node, inputs));
      }
    }
    for (ValueId& output : new_.outputs) {
      if (flow_[output].has_tokens() && !can_pack(output)) {
        fail(ErrorCode::Unsupported, "output '{}' is not laid out as sequences of tokens",
             old_[output].name);
      }
      output = flow_[output].has_tokens() ? unpack(output, true) : unpacked(output);
    }
    add_kept_tokens();
    sort_nodes(new_);
    remove_dead_nodes(new_);
    return std::move(new_);
  }

 private:
  const Node* producer(ValueId value) const {
    const NodeId id = uses_.producer(value);
    return id == NodeId::None ? nullptr : &old_[id];
  }

  /// Adds the node again, with other inputs and new outputs.
  Values copy(Node node, const Values& inputs) {
    node.inputs = inputs;
    for (ValueId& output : node.outputs) {
      if (output != ValueId::None) output = new_.add_value(old_[output].name);
    }
    return new_.nodes.emplace_back(std::move(node)).outputs;
  }

  ValueId add(const std::string& op_type, const Values& inputs, ValueId named_after,
              Attributes attributes = {}, std::string_view domain = {}) {
    const ValueId output = new_.add_value(old_[named_after].name);
    new_.nodes.push_back(
        {op_type, inputs, {output}, std::move(attributes), kRewriteOpset, std::string(domain)});
    return output;
  }

  ValueId list(const Integers& numbers) {
    return new_.add_constant("sizes", make_tensor({std::ssize(numbers)}, numbers));
  }

  static void record(std::map<ValueId, ValueId>& forms, const Node& node, const Values& outputs) {
    for (size_t i = 0; i < outputs.size(); ++i) forms[node.outputs[i]] = outputs[i];
  }

  bool can_pack(ValueId value) const {
    const TokenAxes& axes = flow_[value].axes;
    return flow_[value].has_tokens() && axes.batch == 0 && !axes.key &&
           (axes.token == 0 || shapes_[value][0] == shapes_[mask_][0]);
  }

  bool runs_packed(const Node& node) const {
    const auto allows = [&](ValueId input) {
      return !flow_[input].has_tokens() || can_pack(input);
    };
    return can_pack(node.output()) && std::ranges::all_of(node.inputs, allows);
  }

  ValueId pack(ValueId whole, ValueId named_after, size_t token_axis) {
    return add("PackTokens", {whole, places_, mask_}, named_after,
               {{"token_axis", static_cast<int64_t>(token_axis)}}, kPackedDomain);
  }

  ValueId unpack(ValueId value, bool zeros) {
    const auto axis = static_cast<int64_t>(flow_[value].axes.token);
    return add("UnpackTokens", {packed(value), places_, mask_}, value,
               {{"token_axis", axis}, {"zeros", int64_t{zeros}}}, kPackedDomain);
  }

  ValueId packed(ValueId value) {
    if (!packed_.contains(value)) {
      packed_[value] = pack(unpacked_.at(value), value, flow_[value].axes.token);
    }
    return packed_[value];
  }

  /// A Transpose or DequantizeLinear is repeated on unpacked tokens, where a product may absorb it.
  ValueId unpacked(ValueId value, int repeats = 4) {
    if (flow_[value].is_untouched()) return value;
    if (const auto found = unpacked_.find(value); found != unpacked_.end()) return found->second;
    const Node& node = *producer(value);
    if (repeats == 0 || flow_[value].zero_at_padding ||
        !is_any(node, {"Transpose", "DequantizeLinear"})) {
      return unpacked_[value] = unpack(value, flow_[value].zero_at_padding);
    }
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(unpacked(input, repeats - 1));
    return unpacked_[value] = copy(node, inputs)[0];
  }

  /// An operand that is the same for every token.
  ValueId shared(ValueId value) {
    if (value != ValueId::None && !old_.constant(value)) shared_.insert(value);
    return unpacked(value);
  }

  /// Whether the input has the output's axes of sequences and tokens, or is broadcast along them.
  static bool lines_up(const Node& node, size_t input) {
    if (node.is("Gather")) return input == 1;
    if (node.is("Gemm")) return input != 1;
    if (is_any(node, {"MatMul", "MatMulInteger", "DynamicQuantizeLinear"})) return input == 0;
    return has_trait(node, Trait::Elementwise) || quantizes_rows(node) ||
           is_any(node, {"Concat", "LayerNormalization", "RMSNormalization"});
  }

  ValueId packed_operand(const Node& node, size_t i) {
    const ValueId value = node.input(i);
    if (flow_[value].has_tokens()) return packed(value);
    if (!lines_up(node, i) || (node.is("Gather") && flow_[node.input(0)].has_tokens()))
      return shared(value);
    const Shape& shape = shapes_[value];
    const size_t axis = flow_[node.output()].axes.token;
    const size_t missing = node.is("Gather") ? 0 : shapes_[node.output()].size() - shape.size();
    const auto varies = [&](size_t along) {
      return along >= missing && shape[along - missing] != 1;
    };
    if (!varies(0) && !varies(axis)) return shared(value);
    ValueId whole = unpacked(value);
    if (missing > 0) {
      Integers leading(missing);
      std::iota(leading.begin(), leading.end(), 0);
      whole = add("Unsqueeze", {whole, list(leading)}, value);
    }
    return pack(whole, value, axis);
  }

  void add_packed(const Node& node) {
    const ValueId output = node.output();
    if (has_trait(node, Trait::Reshapes)) {
      Integers sizes(shapes_[output].begin(), shapes_[output].end());
      sizes[0] = 1;
      sizes[flow_[output].axes.token] = -1;
      packed_[output] = add("Reshape", {packed(node.input(0)), list(sizes)}, output);
      return;
    }
    if (const auto attention = attentions_.find(node.input(0));
        attention != attentions_.end() && node.is("Transpose") &&
        transpose_permutation(node, 4) == kSwapHeads) {
      packed_[output] = attention->second;
      return;
    }
    Values inputs;
    for (size_t i = 0; i < node.inputs.size(); ++i) inputs.push_back(packed_operand(node, i));
    const Values outputs = copy(node, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      (flow_[node.outputs[i]].has_tokens() ? packed_ : unpacked_)[node.outputs[i]] = outputs[i];
    }
  }

  /// A value that broadcasts to `value`, and may be much smaller.
  ValueId narrowed(ValueId value) const {
    const auto found = narrowed_.find(value);
    return found == narrowed_.end() ? value : found->second;
  }

  void narrow(const Node& node) {
    if (node.is("Expand")) narrowed_[node.output()] = narrowed(node.input(0));
    if (!has_trait(node, Trait::Elementwise)) return;
    Values inputs;
    for (const ValueId input : node.inputs) inputs.push_back(narrowed(input));
    if (inputs != node.inputs) record(narrowed_, node, copy(node, inputs));
  }

  /// What the nodes that mask the scores make of scores of 0. Layers share it where they can.
  ValueId bias_of(ValueId scores) {
    ValueId bias = zero_;
    for (const Node* node : flow_[scores].masking) {
      Values inputs;
      for (const ValueId input : node->inputs) {
        inputs.push_back(flow_[input].has_tokens() ? bias : narrowed(input));
      }
      const auto [known, is_new] = biases_.try_emplace({node->op_type, inputs});
      if (is_new && node->is("Add") && bias == zero_) {
        known->second = inputs[inputs[0] == zero_ ? 1 : 0];
      } else if (is_new) {
        known->second = copy(*node, inputs)[0];
      }
      bias = known->second;
    }
    return bias;
  }

  ValueId tokens_of(const Node& node) const {
    return *std::ranges::find_if(node.inputs, [&](ValueId v) { return flow_[v].has_tokens(); });
  }

  /// Whether a node that masks scores comes to adding something to them.
  bool adds_bias(const Node& node) const {
    if (is_any(node, {"Add", "Sub", "Cast"})) return true;
    const ValueId other = node.is("Where") ? node.input(flow_[node.input(1)].has_tokens() ? 2 : 1)
                                           : other_input(node, tokens_of(node));
    const Tensor* fill = old_.constant(other);
    return (node.is("Where") || (node.is("Max") && node.inputs.size() == 2)) && fill &&
           fill->size() == 1 && number_at(*fill) <= kAbsorbing;
  }

  /// Moves a Mul or Div by one number from the value into `scale`.
  bool take_scale(ValueId& value, ValueId& scale) {
    const Node* node = producer(value);
    if (!node || !is_any(*node, {"Mul", "Div"})) return false;
    const ValueId scaled = tokens_of(*node);
    const ValueId factor = other_input(*node, scaled);
    if (shapes_[factor].elements() != 1 || (node->is("Div") && node->input(0) != scaled))
      return false;
    scale = add(node->op_type, {scale, shared(factor)}, value);
    value = scaled;
    return true;
  }

  /// What a value of rank 4 is a Transpose of, if anything, and by which permutation. PyTorch's
  /// newer exporter transposes the keys with the batch and the heads as one axis.
  std::pair<ValueId, Shape> transposed_from(ValueId value) const {
    const Node& last = *producer(value);
    if (last.is("Transpose")) return {last.input(0), transpose_permutation(last, 4)};
    const Node* swap = last.is("Reshape") ? producer(last.input(0)) : nullptr;
    const Node* first = swap && swap->is("Transpose") ? producer(swap->input(0)) : nullptr;
    const Shape& s = shapes_[value];
    const bool swaps = first && first->is("Reshape") &&
                       shapes_[first->input(0)] == Shape{s[0], s[1], s[3], s[2]} &&
                       shapes_[swap->input(0)] == Shape{s[0] * s[1], s[3], s[2]} &&
                       transpose_permutation(*swap, 3) == Shape{0, 2, 1};
    return {swaps ? first->input(0) : ValueId::None, {0, 1, 3, 2}};
  }

  /// The packed value in that order of axes. Transposes before it are looked through, and so are
  /// factors if there is a `scale` to take them.
  ValueId attention_operand(ValueId value, Shape order, ValueId* scale) {
    for (;;) {
      if (scale && take_scale(value, *scale)) continue;
      const auto [source, earlier] = transposed_from(value);
      if (!can_pack(source)) break;
      for (int64_t& axis : order) axis = earlier[axis];
      value = source;
    }
    if (std::is_sorted(order.begin(), order.end())) return packed(value);
    return add("Transpose", {packed(value)}, value,
               {{"perm", Integers(order.begin(), order.end())}});
  }

  /// Adds a PackedAttention if the node is the second product of a float attention.
  bool add_attention(const Node& node) {
    if (!node.is("MatMul") || !flow_[node.input(0)].axes.key || !can_pack(node.output()) ||
        shapes_[node.output()].size() != 4) {
      return false;
    }
    const Node* softmax = producer(node.input(0));
    const Node* test = softmax->is("Where") ? producer(softmax->input(0)) : nullptr;
    const bool zeroes_nan = test && test->is("IsNaN") && test->input(0) == softmax->input(2) &&
                            old_.constant(softmax->input(1));
    if (zeroes_nan) softmax = producer(test->input(0));
    if (!softmax->is("Softmax")) return false;

    ValueId scores = softmax->input(0);
    const std::vector<const Node*>& masking = flow_[scores].masking;
    for (auto step = masking.rbegin(); step != masking.rend(); ++step) {
      if ((*step)->output() != scores || !adds_bias(**step)) return false;
      scores = tokens_of(**step);
    }
    ValueId scale = one_;
    while (take_scale(scores, scale)) {
    }
    const Node& first = *producer(scores);
    const auto has_own_heads = [&](ValueId value) {
      return can_pack(value) && shapes_[value][1] == shapes_[node.output()][1];
    };
    if (!first.is("MatMul") || !std::ranges::all_of(first.inputs, has_own_heads) ||
        !has_own_heads(node.input(1))) {
      return false;
    }
    const ValueId q = attention_operand(first.input(0), kSwapHeads, &scale);
    const ValueId k = attention_operand(first.input(1), {0, 3, 1, 2}, &scale);
    const ValueId v = attention_operand(node.input(1), kSwapHeads, nullptr);
    const ValueId result = attentions_[node.output()] =
        add("PackedAttention", {q, k, v, scale, bias_of(softmax->input(0)), places_, mask_},
            node.output(), {{"zeroes_nan", int64_t{zeroes_nan}}}, kPackedDomain);
    packed_[node.output()] = add("Transpose", {result}, node.output(),
                                 {{"perm", Integers(kSwapHeads.begin(), kSwapHeads.end())}});
    return true;
  }

  ValueId add_proved_shapes() {
    Values values = {mask_};
    Integers sizes;
    for (size_t i = 0; i < old_.values.size(); ++i) {
      const auto value = static_cast<ValueId>(i);
      const Flow& flow = flow_[value];
      if (!flow.has_tokens() && !shared_.contains(value)) continue;
      const Shape& shape = shapes_[value];
      values.push_back(value);
      sizes.push_back(std::ssize(shape));
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const auto along =
            flow.has_tokens() ? size_along(shape, flow.axes, axis, shapes_[mask_]) : std::nullopt;
        const TokenSize size = along.value_or(TokenSize{shape[axis], false, false});
        sizes.insert(sizes.end(), {size.factor, size.batch, size.tokens});
      }
    }
    return add("ProvedShapes", values, mask_, {{"sizes", sizes}}, kPackedDomain);
  }

  void add_kept_tokens() {
    std::set<std::pair<ValueId, size_t>> biases;
    for (const Node* softmax : flow_.softmaxes) {
      const ValueId scores = softmax->input(0);
      biases.emplace(bias_of(scores), shapes_[flow_[scores].masking[0]->output()].size());
    }
    Values inputs = {mask_, add_proved_shapes()};
    Integers ranks;
    for (const auto& [bias, rank] : biases) {
      inputs.push_back(bias);
      ranks.push_back(static_cast<int64_t>(rank));
    }
    const Attributes attributes = {{"positions", flow_.positions}, {"ranks", ranks}};
    new_.nodes.push_back(
        {"KeptTokens", inputs, {places_}, attributes, kRewriteOpset, std::string(kPackedDomain)});
  }

  const Graph& old_;
  const ShapeTable& shapes_;
  const TokenFlow& flow_;
  const Uses uses_;
  ValueId mask_;
  Graph new_;
  ValueId places_, zero_, one_;

  // From an old value to a new form of it.
  std::map<ValueId, ValueId> packed_, unpacked_, narrowed_;
  std::map<ValueId, ValueId> attentions_;  ///< With tokens before heads.

  std::map<std::pair<std::string, Values>, ValueId> biases_;  ///< By operator and inputs.
  std::set<ValueId> shared_;                                  ///< Their shapes must not vary.
};

}  // namespace

Graph pack_tokens(const Graph& graph, const ShapeTable& shapes, ValueId mask,
                  const TokenFlow& flow) {
  return Packer(graph, shapes, mask, flow).pack();
}

}  // namespace octet
