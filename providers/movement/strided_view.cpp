#include "providers/movement/strided_view.h"

#include <algorithm>
#include <cmath>

#include "ops/common/checks.h"
#include "ops/op.h"
#include "ops/params/movement.h"
#include "providers/movement/copies.h"

namespace octet {
namespace {

/// Longer than any exporter's chain.
constexpr size_t kMaxDepth = 12;

/// Where elements lie, in the order of their indices, as nested loops. It knows no axes, so a
/// Reshape leaves it as it is, even one that joins axes that are apart in memory. A method that
/// gives false has met an axis whose ends cut a loop unevenly, and leaves it meaningless.
class Arrangement {
 public:
  Arrangement(const Shape& shape, const Shape& strides) {
    for (size_t axis = 0; axis < shape.size(); ++axis) append({shape[axis], strides[axis]});
  }

  bool transpose(const Shape& shape, const Shape& permutation) {
    Axes axes;
    if (!take_apart(shape, axes)) return false;
    for (const int64_t axis : permutation) append(axes, axis);
    return true;
  }

  bool broadcast(const Shape& from, const Shape& to) {
    Axes axes;
    if (!take_apart(from, axes)) return false;
    const size_t added = to.size() - from.size();
    for (size_t axis = 0; axis < to.size(); ++axis) {
      if (axis < added || from[axis - added] == 1) {
        append({to[axis], 0});
      } else {
        append(axes, axis - added);
      }
    }
    return true;
  }

  bool slice(const Shape& shape, const SliceRanges& ranges) {
    Axes axes;
    if (!take_apart(shape, axes)) return false;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t count = ranges.output[axis], step = count == 1 ? 1 : ranges.steps[axis];
      if (count == shape[axis] && step == 1) {
        append(axes, axis);
        continue;
      }
      if (axes.count(axis) > 1) return false;
      offset_ += ranges.starts[axis] * axes.stride(axis);
      append({count, step * axes.stride(axis)});
    }
    return true;
  }

  std::optional<HeadMatrices> into_matrices(const Shape& shape) {
    const int64_t rows = shape[shape.size() - 2], columns = shape.back();
    const std::array sizes = {shape.elements() / rows / columns, rows, columns};
    Axes axes;
    if (!take_apart(sizes, axes) || axes.count(1) > 1 || axes.count(2) > 1) {
      return std::nullopt;
    }
    HeadMatrices result{{}, axes.stride(1), columns == 1 ? 1 : axes.stride(2), {}, offset_};
    for (size_t i = 0; i < axes.count(0); ++i) {
      result.heads.push_back(axes.loops[i].count);
      result.head_strides.push_back(axes.loops[i].stride);
    }
    return result;
  }

 private:
  struct Loop {
    int64_t count, stride;
  };
  /// Each loop at least doubles the number of elements.
  using LoopArray = std::array<Loop, 64>;

  struct Axes {
    LoopArray loops;
    std::array<size_t, Shape::kMaxRank + 1> starts;

    size_t count(size_t axis) const { return starts[axis + 1] - starts[axis]; }
    int64_t stride(size_t axis) const { return count(axis) == 0 ? 0 : loops[starts[axis]].stride; }
  };

  void append(Loop loop) {
    if (loop.count == 1) return;
    if (depth_ > 0 && loops_[depth_ - 1].stride == loop.count * loop.stride)
      loop.count *= loops_[--depth_].count;
    loops_[depth_++] = loop;
  }
  void append(const Axes& axes, size_t axis) {
    for (size_t i = axes.starts[axis]; i < axes.starts[axis + 1]; ++i) append(axes.loops[i]);
  }

  /// Moves the loops out, to the axes that they run along.
  bool take_apart(std::span<const int64_t> shape, Axes& axes) {
    size_t next = 0, count = axes.starts[0] = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (int64_t left = shape[axis]; left > 1;) {
        Loop& loop = loops_[next];
        if (left % loop.count == 0) {
          left /= loop.count;
          axes.loops[count++] = loops_[next++];
        } else if (loop.count % left == 0) {
          loop.count /= left;
          axes.loops[count++] = {left, loop.count * loop.stride};
          left = 1;
        } else {
          return false;
        }
      }
      axes.starts[axis + 1] = count;
    }
    depth_ = 0;
    return true;
  }

  LoopArray loops_;
  size_t depth_ = 0;
  int64_t offset_ = 0;
};

int64_t index_in(const Tensor& single) {
  return single.type() == DataType::Int64 ? single.values<int64_t>()[0]
                                          : single.values<int32_t>()[0];
}

/// What a Slice, a Split or a Gather of one index takes from its input.
SliceRanges part_of(const ShapeTable& shapes, const StridedView::Move& move) {
  const Node& node = *move.node;
  const Shape& whole = shapes[node.input(0)];
  const auto list = [&](size_t input) { return shapes.elements(node.input(input)); };
  if (node.is("Slice")) return slice_ranges(node, whole, list(1), list(2), list(3), list(4));
  SliceRanges ranges{{}, {}, whole};
  ranges.starts.resize(whole.size(), 0);
  ranges.steps.resize(whole.size(), 1);
  const size_t axis = axis_attribute(node, whole.size(), 0);
  if (node.is("Gather")) {
    const int64_t index = index_in(*list(1));
    ranges.starts[axis] = index < 0 ? index + whole[axis] : index;
    ranges.output[axis] = 1;
  } else {
    for (size_t i = 0; node.outputs[i] != move.output; ++i)
      ranges.starts[axis] += shapes[node.outputs[i]][axis];
    ranges.output[axis] = shapes[move.output][axis];
  }
  return ranges;
}

bool keeps_order(const ClaimContext& context, const Node& node) {
  return has_trait(node, Trait::Reshapes) ||
         (node.is("Cast") && context.type(node.input(0)) == context.type(node.output()));
}

bool is_move(const ClaimContext& context, const Node& node) {
  if (node.is("Slice")) return has_known_parameters(context, node);
  if (node.is("Split")) return std::ranges::count(node.outputs, ValueId::None) == 0;
  if (node.is("Gather")) {
    return has_known_parameters(context, node) && context.is_single(node.input(1)) &&
           context.ask([&node](const ShapeTable& shapes) {
             const Shape& whole = shapes[node.input(0)];
             const int64_t size = whole[axis_attribute(node, whole.size(), 0)];
             const int64_t index = index_in(*shapes.elements(node.input(1)));
             return -size <= index && index < size;
           });
  }
  return is_any(node, {"Transpose", "Expand"}) || keeps_order(context, node);
}

/// Moves the view's source back past the node that makes it.
bool deepen(ClaimContext& context, StridedView& view, bool scales) {
  const ValueId value = view.source.value;
  const NodeId id = context.uses().producer(value);
  if (id == NodeId::None || context.uses().exposed(value)) return false;
  const Node& node = context.graph()[id];
  const auto read = [&](ValueId input) {
    view.source = {input, context.layout(input)};
    view.nodes.push_back(id);
    return true;
  };
  if (scales && is_any(node, {"Mul", "Div"})) {
    for (const ValueId input : node.inputs) {
      const std::optional<float> factor = constant_factor(context, node, input);
      if (!factor || !context.readable(input) || !context.same_shape(input, value)) continue;
      view.scale *= *factor;
      return read(input);
    }
  }
  if (node.input(0) == ValueId::None || !context.readable(node.input(0)) || !is_move(context, node))
    return false;
  view.moves.insert(view.moves.begin(), {&node, value});
  return read(node.input(0));
}

/// With at least two axes.
Shape as_matrices(const Shape& shape) {
  return shape.size() >= 2 ? shape : Shape{1, shape.elements()};
}

std::optional<HeadMatrices> transposed_matrices(const ShapeTable& shapes, ValueId result,
                                                const Node& transpose) {
  const Shape& shape = shapes[transpose.input(0)];
  const Shape permutation = transpose_permutation(transpose, shape.size());
  const Shape moved = strides_of(shapes[transpose.output()]);
  Shape strides = shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) strides[permutation[axis]] = moved[axis];
  return Arrangement(shape, strides).into_matrices(shapes[result]);
}

}  // namespace

std::optional<HeadMatrices> StridedView::matrices(const ShapeTable& shapes,
                                                  const Shape& shape) const {
  const Shape* now = &shapes[source.value];
  Arrangement arrangement(*now, strides_of(*now, source.layout));
  for (const Move& move : moves) {
    const Node& node = *move.node;
    const Shape& next = shapes[move.output];
    if (node.is("Transpose")) {
      if (!arrangement.transpose(*now, transpose_permutation(node, now->size()))) return {};
    } else if (node.is("Expand")) {
      if (!arrangement.broadcast(*now, next)) return {};
    } else if (is_any(node, {"Slice", "Split", "Gather"})) {
      if (!arrangement.slice(*now, part_of(shapes, move))) return {};
    }
    now = &next;
  }
  if (!arrangement.broadcast(*now, shape)) return {};
  return arrangement.into_matrices(shape);
}

void StridedView::add_to(Claim& claim) const {
  claim.inputs.push_back(source);
  for (const NodeId id : nodes) {
    if (std::ranges::find(claim.nodes, id) == claim.nodes.end()) claim.nodes.push_back(id);
  }
}

StridedView deepest_view(ClaimContext& context, ValueId value, ViewRules rules) {
  std::vector<StridedView> views;
  StridedView view{{value, context.layout(value)}};
  if (view.source.layout != Layout::Plain) views.push_back(view);
  while (view.nodes.size() < kMaxDepth && deepen(context, view, rules.scales)) {
    // A Reshape of plain memory costs nothing, and may be a step of another provider.
    const Node& first = context.graph()[view.nodes.back()];
    if (!has_trait(first, Trait::Reshapes)) views.push_back(view);
  }
  return last_that_fits(context, std::move(views), value, rules);
}

StridedView last_that_fits(ClaimContext& context, std::vector<StridedView> views, ValueId value,
                           ViewRules rules) {
  for (; !views.empty(); views.pop_back()) {
    const auto fits = [view = views.back(), value, rules](const ShapeTable& shapes) {
      const std::optional<HeadMatrices> found = view.matrices(shapes, as_matrices(shapes[value]));
      if (!found) return false;
      return rules.adjacent == ViewRules::Adjacent::Any || found->column_stride == 1 ||
             (rules.adjacent == ViewRules::Adjacent::RowsOrColumns && found->row_stride == 1);
    };
    if (context.ask(fits)) return std::move(views.back());
  }
  return plain_view(value);
}

Shape with_matrix_of(Shape outer, const Shape& inner) {
  std::copy(inner.end() - 2, inner.end(), outer.end() - 2);
  return outer;
}

bool same_matrices(const ClaimContext& context, ValueId a, ValueId b) {
  return a == b || context.ask([a, b](const ShapeTable& shapes) {
    return std::equal(shapes[a].end() - 2, shapes[a].end(), shapes[b].end() - 2);
  });
}

bool take_regrouping(const ClaimContext& context, Cursor& cursor) {
  const Node* node = cursor.next();
  if (!node || node->input(0) != cursor.value || !keeps_order(context, *node) ||
      context.rank(node->output()) < 2 ||
      !context.ask([from = cursor.value, to = node->output()](const ShapeTable& shapes) {
        return shapes[from].back() == shapes[to].back();
      })) {
    return false;
  }
  cursor.advance();
  return true;
}

const Node* take_output_transpose(const ClaimContext& context, Cursor& cursor) {
  Cursor ahead = cursor;
  if (take_regrouping(context, ahead) && !same_matrices(context, cursor.value, ahead.value))
    return nullptr;
  const Node* transpose = ahead.take("Transpose");
  if (!transpose) return nullptr;
  const size_t rank = context.rank(ahead.value);
  if (static_cast<size_t>(transpose_permutation(*transpose, rank).back()) + 1 != rank)
    return nullptr;
  cursor.move_to(std::move(ahead));
  return transpose;
}

HeadMatrices output_matrices(const ShapeTable& shapes, ValueId result, const Node* transpose) {
  return transpose ? *transposed_matrices(shapes, result, *transpose)
                   : *plain_view(result).matrices(shapes, shapes[result]);
}

std::optional<float> constant_factor(ClaimContext& context, const Node& node, ValueId value) {
  if (!node.is("Mul") && !(node.is("Div") && node.input(0) == value)) return std::nullopt;
  const std::optional<float> number = context.scalar(other_input(node, value));
  if (!number || !std::isnormal(*number)) return std::nullopt;
  return node.is("Div") ? 1 / *number : *number;
}

}  // namespace octet
