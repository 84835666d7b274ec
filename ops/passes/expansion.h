#pragma once

// What the operators that are rewritten at load are rewritten with.

#include <optional>
#include <span>

#include "ops/passes/editor.h"
#include "ops/passes/expand_operators.h"

namespace octet {

/// Writes the nodes that replace one. Numbers name that node's inputs and outputs.
///
/// The quantizer saves what a float operator becomes. So those use only spellings that hold from
/// opset 13 on, and the operators that `spell_newer_operator` knows.
class Expansion {
 public:
  using Names = std::initializer_list<std::string_view>;
  using Values = std::vector<ValueId>;

  Expansion(Editor& editor, Node& node);

  const Node& node() const { return node_; }
  Editor& editor() { return editor_; }
  int64_t integer(std::string_view name, int64_t fallback) const {
    return node_.attributes.integer(name, fallback);
  }
  float real(std::string_view name, float fallback) const {
    return node_.attributes.real(name, fallback);
  }
  bool has(size_t i) const { return optional(i) != ValueId::None; }
  ValueId optional(size_t i) const { return node_.input(i); }
  ValueId required(size_t i) const;
  /// Whether anything reads output `i`.
  bool wants(size_t i) const { return editor_.is_used(node_.output(i)); }
  /// The shape of a constant or a declared input.
  std::optional<Shape> known_shape(size_t i) const { return editor_.graph()[required(i)].shape; }
  /// Where it is plain without the shapes of the graph's inputs.
  std::optional<size_t> known_rank(ValueId value) const;
  Attributes attributes_without(std::string_view name) const;

  /// Refuses any further input, output or attribute. Every float operator starts with this, after
  /// which each new node has a name of its own, as a saved graph needs.
  void accept(size_t inputs, size_t outputs, Names attributes);
  void refuse_input(size_t i, std::string_view name) const;
  void refuse_output(size_t i, std::string_view name) const;
  /// Refuses any other value of the attribute.
  void require(std::string_view name, int64_t value) const;

  ValueId constant(Tensor tensor);
  /// A scalar to compute with input 0.
  ValueId number(float value);
  /// An int64 scalar, or a list of them.
  ValueId index(int64_t value);
  ValueId list(const std::vector<int64_t>& values);

  Values add_with_outputs(size_t count, const std::string& op_type, Values inputs,
                          Attributes attributes = {}, int opset = kRewriteOpset);
  ValueId add(const std::string& op_type, Values inputs, Attributes attributes = {},
              int opset = kRewriteOpset);
  /// `value`, plus `term` unless that is omitted.
  ValueId plus(ValueId value, ValueId term);
  ValueId cast(ValueId value, DataType type);
  ValueId to_float(ValueId value) { return cast(value, DataType::Float32); }
  ValueId concat(Values parts, int64_t axis = 0);
  ValueId slice(ValueId value, int64_t begin, int64_t end);
  ValueId transpose(ValueId value, std::vector<int64_t> permutation);
  /// The size of an axis as a scalar, or as a list of one.
  ValueId size(ValueId value, int64_t axis);
  ValueId size_list(ValueId value, int64_t axis);
  /// 0, 1 and so on, up to a scalar.
  ValueId count_to(ValueId end);

  /// Inputs `first` to `first + 2`: a tensor, its scale and its zero point.
  ValueId dequantize(size_t first, int64_t axis = 1);
  /// For a scale and zero point that DequantizeLinear cannot describe.
  ValueId dequantize_broadcasting(ValueId data, ValueId scale, ValueId zero_point);
  /// MatMulInteger's result in float, in the spelling that the int8 provider takes as one step.
  ValueId integer_product(Values operands, ValueId a_scale, ValueId b_scale, ValueId bias);
  /// Ends with the scale at input `scale`. Without a zero point, the type is input `like`'s.
  void quantize(ValueId value, size_t scale, size_t like = 0);

  /// For an operator that stays.
  void replace_input(size_t i, ValueId value) { editor_.set_input(node_, i, value); }
  /// Makes the node that was added for `value` produce output `i`. Nothing added later may read
  /// `value`.
  void give(size_t i, ValueId value);
  /// The same, for an operator with one output.
  void finish(ValueId value);
  /// Ends with a node that takes all of the old node's outputs.
  Node& finish_with(const std::string& op_type, Values inputs);

 private:
  std::string new_name(std::string_view what);

  Editor& editor_;
  Node& node_;
  std::string label_;
  std::string stem_;  ///< Of the new values' names.
  int names_ = 0;
  bool numbers_nodes_ = false;
  bool label_is_taken_ = false;
};

struct Expander {
  OperatorName op;
  void (*expand)(Expansion&);
};

/// ONNX Runtime's fused operators, a family to a file.
std::span<const Expander> attention_expanders();
std::span<const Expander> normalization_expanders();
std::span<const Expander> product_expanders();

/// ONNX's own gated units, and its retired experiments.
std::span<const Expander> standard_expanders();

/// Rewrites what an operator means only in some opsets: a Gemm whose input need not be a matrix,
/// and the finite default bounds of an old Clip.
void expand_opset_variant(Editor& editor, Node& node);

}  // namespace octet
