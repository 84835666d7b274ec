#pragma once

// Lets a kernel read past the nodes that only rearrange, repeat, cut or scale its input, and write
// past those that rearrange its output.

#include <vector>

#include "ops/patterns/cursor.h"
#include "providers/movement/loops.h"

namespace octet {

/// A matrix for each head, or whatever else the outer axes count.
struct HeadMatrices {
  Shape head_strides = {};
  int64_t row_stride = 0;
  int64_t column_stride = 1;
  Shape heads = {};  ///< Any factors of their number, one for each stride.
  int64_t offset = 0;

  int64_t start(int64_t head) const { return offset + offset_of(head, heads, head_strides); }
};

/// A value as `scale` times some elements of `source`.
struct StridedView {
  struct Move {
    const Node* node;
    ValueId output;
  };

  Operand source;
  float scale = 1;
  std::vector<NodeId> nodes = {};  ///< Those between the source and the value.
  std::vector<Move> moves = {};    ///< All but the products, from the source on.

  /// The matrices in the value's last two axes, once it is broadcast to `shape`. None if strides
  /// cannot express them.
  std::optional<HeadMatrices> matrices(const ShapeTable& shapes, const Shape& shape) const;

  /// Lists the source as the claim's next input, and the nodes as looked through.
  void add_to(Claim& claim) const;
};

struct ViewRules {
  bool scales = false;  ///< Products with a number may be looked through.
  enum class Adjacent { Any, Columns, RowsOrColumns } adjacent = Adjacent::Columns;
};

/// Looks through as many Transposes, Reshapes, Expands, Slices, Splits and Gathers of one index as
/// leave `matrices` an answer that keeps the rules. It then has one for any broadcast.
StridedView deepest_view(ClaimContext& context, ValueId value, ViewRules rules = {});

/// The last of some views of the value that keeps the rules, or else its `plain_view`.
StridedView last_that_fits(ClaimContext& context, std::vector<StridedView> views, ValueId value,
                           ViewRules rules);

/// The value in plain memory.
inline StridedView plain_view(ValueId value) { return {{value}}; }

/// `outer` without its last two axes, and then those of `inner`.
Shape with_matrix_of(Shape outer, const Shape& inner);

/// Takes a Transpose, and any Reshape before it, if a kernel that writes rows can do its work.
/// Gives the Transpose, or null.
const Node* take_output_transpose(const ClaimContext& context, Cursor& cursor);

/// Where the rows of `result` go, given that Transpose.
HeadMatrices output_matrices(const ShapeTable& shapes, ValueId result, const Node* transpose);

/// Takes a node that keeps the elements in order, and the last axis as it is.
bool take_regrouping(const ClaimContext& context, Cursor& cursor);

/// Whether two values end in the same two sizes.
bool same_matrices(const ClaimContext& context, ValueId a, ValueId b);

/// The number by which a Mul or a Div scales `value`, one of its inputs, if it is a constant.
std::optional<float> constant_factor(ClaimContext& context, const Node& node, ValueId value);

}  // namespace octet
