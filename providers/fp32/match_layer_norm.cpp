#include "providers/fp32/match_layer_norm.h"

#include "ops/common/checks.h"
#include "providers/fp32/reduction.h"

namespace octet::fp32 {
namespace {

std::optional<LayerNorm> match_operator(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (node.output(1) != ValueId::None || node.output(2) != ValueId::None) return std::nullopt;
  const ValueId x = node.input(0);
  const size_t axis = checked_axis(node.attributes.integer("axis", -1), context.rank(x));
  for (const ValueId factor : {node.input(1), node.input(2)}) {
    if (factor == ValueId::None) continue;
    const auto is_one_row = [x, axis, factor](const ShapeTable& shapes) {
      const Shape& own = shapes[factor];
      const size_t leading = own.size() - std::min(own.size(), shapes[x].size() - axis);
      return product(own, 0, leading) == 1 && own.elements() == product(shapes[x], axis);
    };
    if (context.type(factor) != DataType::Float32 || !context.ask(is_one_row)) return std::nullopt;
  }
  const Normalization how{node.attributes.real("epsilon", 1e-5f), node.is("LayerNormalization")};
  return LayerNorm{{id}, x, axis, how, node.input(1), node.input(2), node.output()};
}

/// Follows the nodes of a normalization over the last axis. Each `take` gives the output of the
/// node that it took, or `None`, which the next one passes on.
class Speller {
 public:
  Speller(ClaimContext& context, NodeId first) : context_(context), first_(first) {
    norm_.x = context.graph()[first].input(0);
  }

  std::optional<LayerNorm> match(bool centered) {
    const ValueId x = norm_.x;
    const ValueId mean = centered ? take_mean(x) : ValueId::None;
    const ValueId deviations = centered ? take("Sub", x, mean) : x;
    const ValueId variance = take_mean(take_square(deviations));
    const ValueId padded = take_if(variance, [&](const Node& node) {
      const auto epsilon = context_.scalar(node.is("Add") ? other_input(node, variance) : variance);
      norm_.how = {epsilon.value_or(0), centered};
      return epsilon.has_value();
    });
    if (padded == ValueId::None) return std::nullopt;

    const ValueId root = take("Sqrt", padded);
    const ValueId inverse = take_inverse(padded, root);
    // Some exports subtract the mean again rather than use the first difference twice.
    const ValueId again = centered ? take("Sub", x, mean) : ValueId::None;
    const ValueId numerator = again == ValueId::None ? deviations : again;
    const ValueId normalized =
        inverse == ValueId::None ? take("Div", numerator, root) : take("Mul", numerator, inverse);
    norm_.output = normalized != ValueId::None ? take_gain_and_bias(normalized)
                   : centered                  ? take_as_batch_norm(mean, inverse)
                                               : ValueId::None;
    if (norm_.output == ValueId::None || !is_closed() || !context_.same_shape(norm_.output, x))
      return std::nullopt;
    norm_.axis = context_.rank(x) - 1;
    return norm_;
  }

 private:
  template <typename Test>
  ValueId take_if(ValueId value, const Test& test) {
    if (value == ValueId::None) return value;
    // The input may have thousands of readers, and each of them is tried as `first_`.
    const std::span<const NodeId> candidates =
        norm_.nodes.empty() ? std::span(&first_, 1) : context_.uses().consumers(value);
    for (const NodeId id : candidates) {
      const bool taken = std::ranges::find(norm_.nodes, id) != norm_.nodes.end();
      if (taken || !context_.available(id) || !test(context_.graph()[id])) continue;
      norm_.nodes.push_back(id);
      return context_.graph()[id].output();
    }
    return ValueId::None;
  }

  /// The operands of an Add or a Mul may be in either order.
  ValueId take(std::string_view type, ValueId a, ValueId b = ValueId::None) {
    const auto readers = [&](ValueId value) { return context_.uses().consumers(value).size(); };
    if (a == ValueId::None) return a;
    return take_if(b != ValueId::None && readers(b) < readers(a) ? b : a, [&](const Node& node) {
      const bool commutes = type == "Add" || type == "Mul";
      return node.is(type) && ((node.input(0) == a && node.input(1) == b) ||
                               (commutes && node.input(0) == b && node.input(1) == a));
    });
  }

  bool is_power(const Node& node, ValueId base, float exponent) const {
    return node.is("Pow") && node.input(0) == base && context_.scalar(node.input(1)) == exponent;
  }

  ValueId take_mean(ValueId value) {
    return take_if(value, [&](const Node& node) {
      if (!node.is("ReduceMean")) return false;
      const size_t rank = context_.rank(value);
      return rank > 0 && context_.rank(node.output()) == rank &&
             folded_axes(context_, node) == 1U << (rank - 1);
    });
  }

  ValueId take_square(ValueId value) {
    const ValueId power =
        take_if(value, [&](const Node& node) { return is_power(node, value, 2); });
    return power != ValueId::None ? power : take("Mul", value, value);
  }

  ValueId take_inverse(ValueId square, ValueId root) {
    if (root == ValueId::None)
      return take_if(square, [&](const Node& node) { return is_power(node, square, -0.5f); });
    return take_if(root, [&](const Node& node) {
      return node.is("Reciprocal") || (node.is("Div") && context_.scalar(node.input(0)) == 1.f);
    });
  }

  bool is_row(ValueId row) const {
    return context_.rank(row) == 1 && context_.ask([x = norm_.x, row](const ShapeTable& shapes) {
      return shapes[row][0] == shapes[x].back();
    });
  }

  /// Takes the value's only reader if it is a `type` with a row, which goes to `row`.
  ValueId take_with_row(std::string_view type, ValueId value, ValueId& row) {
    const Node* node = value == ValueId::None ? nullptr : Cursor{context_, value}.next(type);
    if (!node || !is_row(other_input(*node, value))) return ValueId::None;
    row = other_input(*node, value);
    return type == "Sub" ? take(type, row, value) : take(type, value, row);
  }

  ValueId take_gain_and_bias(ValueId value) {
    if (const ValueId y = take_with_row("Mul", value, norm_.gain); y != ValueId::None) value = y;
    if (const ValueId y = take_with_row("Add", value, norm_.bias); y != ValueId::None) value = y;
    return value;
  }

  /// TensorFlow's x * scale + (bias - mean * scale), where the scale is the inverse times the gain.
  ValueId take_as_batch_norm(ValueId mean, ValueId inverse) {
    const ValueId scale = take_with_row("Mul", inverse, norm_.gain);
    const ValueId shift = take_with_row("Sub", take("Mul", scale, mean), norm_.bias);
    return take("Add", shift, take("Mul", scale, norm_.x));
  }

  /// Whether nothing else needs what lies between the input and the output.
  bool is_closed() const {
    return std::ranges::none_of(norm_.nodes, [&](NodeId id) {
      const ValueId value = context_.graph()[id].output();
      return value == norm_.gain || value == norm_.bias ||
             (value != norm_.output && is_read_elsewhere(context_, value, norm_.nodes));
    });
  }

  ClaimContext& context_;
  const NodeId first_;
  LayerNorm norm_;
};

}  // namespace

std::optional<LayerNorm> match_layer_norm(ClaimContext& context, NodeId first) {
  const Node& node = context.graph()[first];
  if (!context.available(first) || context.type(node.output()) != DataType::Float32)
    return std::nullopt;
  if (is_any(node, {"LayerNormalization", "RMSNormalization"}))
    return match_operator(context, first);
  if (!is_any(node, {"ReduceMean", "Pow", "Mul"})) return std::nullopt;
  return Speller(context, first).match(node.is("ReduceMean"));
}

bool is_read_elsewhere(const PatternContext& context, ValueId value,
                       std::span<const NodeId> nodes) {
  const auto is_outside = [&](NodeId id) { return std::ranges::find(nodes, id) == nodes.end(); };
  return context.uses().exposed(value) ||
         std::ranges::any_of(context.uses().consumers(value), is_outside);
}

}  // namespace octet::fp32
