// Operators that read or write the elements which a tensor of indices names.

#include <algorithm>
#include <utility>

#include "ops/common/arithmetic.h"
#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/indices.h"
#include "ops/common/runs.h"
#include "ops/common/shapes.h"

namespace octet {
namespace {

void infer_gather(const InferContext& context) {
  const TensorInfo& x = context.input(0);
  const Shape& indices = typed_input(context, 1, kIndices).shape;
  const size_t axis = axis_attribute(context.node, x.shape.size(), 0);
  context.set_output(
      0, x.type,
      joined(joined(sub_shape(x.shape, 0, axis), indices), sub_shape(x.shape, axis + 1)));
}

void run_gather(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const Tensor& indices = call.inputs[1];
  const AxisSplit split(x.shape(), axis_attribute(call.node, x.shape().size(), 0));
  const ElementCopier copy(x, call.outputs[0]);
  int64_t written = 0;
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (int64_t i = 0; i < count_of(indices); ++i, written += split.inner) {
      const int64_t row = outer * split.length + checked_index(indices, i, split.length);
      copy(row * split.inner, written, split.inner);
    }
  }
}

/// Checks the first two inputs of GatherElements and ScatterElements.
void check_element_indices(const InferContext& context) {
  const Shape& x = context.input(0).shape;
  const Shape& indices = typed_input(context, 1, kIndices).shape;
  const size_t axis = axis_attribute(context.node, x.size(), 0);
  bool fits = indices.size() == x.size();
  for (size_t i = 0; fits && i < x.size(); ++i) fits = i == axis || indices[i] <= x[i];
  if (!fits) invalid("indices of shape {} do not fit {}", to_string(indices), to_string(x));
}

/// Calls `visit(position among the indices, position in the data)` for each index.
template <typename Visit>
void for_each_element_index(const OpCall& call, Visit visit) {
  const Shape& shape = call.inputs[0].shape();
  const Tensor& indices = call.inputs[1];
  const size_t axis = axis_attribute(call.node, shape.size(), 0);
  Shape strides = dense_strides(shape);
  const int64_t axis_stride = std::exchange(strides[axis], 0);
  for (Runs run(indices.shape(), {strides}); run; run.next()) {
    for (int64_t i = 0; i < run.length(); ++i) {
      const int64_t index = checked_index(indices, run.position() + i, shape[axis]);
      visit(run.position() + i, run.offset(0) + i * run.step(0) + index * axis_stride);
    }
  }
}

void infer_gather_elements(const InferContext& context) {
  check_element_indices(context);
  context.set_output(0, context.inputs[0].type, context.inputs[1].shape);
}

void run_gather_elements(const OpCall& call) {
  const ElementCopier copy(call.inputs[0], call.outputs[0]);
  for_each_element_index(call, [&](int64_t to, int64_t from) { copy(from, to); });
}

/// The shape of all the slices that tuples of indices name, for GatherND and ScatterND.
Shape shape_of_slices(const InferContext& context) {
  require_rank(context, 1, 1);
  const Shape& x = context.input(0).shape;
  const Shape& indices = typed_input(context, 1, kIndices).shape;
  const int64_t batch = context.node.attributes.integer("batch_dims", 0);
  if (batch < 0 || batch >= std::ssize(indices) || batch + indices.back() > std::ssize(x) ||
      sub_shape(x, 0, batch) != sub_shape(indices, 0, batch)) {
    invalid("indices of shape {} do not fit {} with {} batch dimension(s)", to_string(indices),
            to_string(x), batch);
  }
  return joined(sub_shape(indices, 0, indices.size() - 1), sub_shape(x, batch + indices.back()));
}

/// Calls `visit(position among the slices, position in the data, length)` for each tuple.
template <typename Visit>
void for_each_slice(const OpCall& call, Visit visit) {
  const Shape& shape = call.inputs[0].shape();
  const Tensor& indices = call.inputs[1];
  const int64_t batch = call.node.attributes.integer("batch_dims", 0);
  const int64_t depth = indices.shape().back();
  const Shape tuples = sub_shape(indices.shape(), 0, indices.shape().size() - 1);
  const int64_t per_batch = sub_shape(tuples, batch).elements();
  const int64_t length = sub_shape(shape, batch + depth).elements();
  for (int64_t tuple = 0, count = tuples.elements(); tuple < count; ++tuple) {
    int64_t slice = tuple / per_batch;
    for (int64_t i = 0; i < depth; ++i) {
      slice =
          slice * shape[batch + i] + checked_index(indices, tuple * depth + i, shape[batch + i]);
    }
    visit(tuple * length, slice * length, length);
  }
}

void infer_gather_nd(const InferContext& context) {
  context.set_output(0, context.input(0).type, shape_of_slices(context));
}

void run_gather_nd(const OpCall& call) {
  const ElementCopier copy(call.inputs[0], call.outputs[0]);
  for_each_slice(call, [&](int64_t to, int64_t from, int64_t length) { copy(from, to, length); });
}

/// Applies `count` updates, starting at `from`, to the elements of `y` starting at `to`.
using Update = void (*)(const Tensor& updates, int64_t from, Tensor& y, int64_t to, int64_t count);

template <typename Function>
void accumulate(const Tensor& updates, int64_t from, Tensor& y, int64_t to, int64_t count) {
  with_wide_type(y.type(), [&]<typename Wide>(Wide) {
    for (int64_t i = 0; i < count; ++i) {
      store(y, to + i, Function{}(Reader<Wide>(y)[to + i], Reader<Wide>(updates)[from + i]));
    }
  });
}

/// Null for the mean.
Update update_of(const Node& node) {
  constexpr Update kUpdates[] = {copy_elements,      accumulate<Plus>,    accumulate<Times>,
                                 accumulate<Larger>, accumulate<Smaller>, nullptr};
  return kUpdates[choice(node, "reduction", {"none", "add", "mul", "max", "min", "mean"})];
}

/// floor(sum / count), without the sum, which could wrap.
template <typename Wide>
struct Mean {
  Wide whole;
  Wide remainder;
  Wide count;

  void add(Wide term) {
    if constexpr (std::is_floating_point_v<Wide>) {
      whole += term / count;
    } else {
      const bool borrows = std::cmp_less(term % count, 0);
      remainder += term % count + (borrows ? count : 0);
      whole = Plus{}(whole, Plus{}(term / count - (borrows ? 1 : 0), remainder / count));
      remainder %= count;
    }
  }
};

/// `for_each(visit)` calls `visit(position among the updates, position in the data, length)`.
template <typename ForEach>
void scatter(const OpCall& call, ForEach for_each) {
  const Tensor& updates = call.inputs[2];
  Tensor& y = call.outputs[0];
  if (y.data() != call.inputs[0].data()) convert_elements(call.inputs[0], y);
  if (const Update update = update_of(call.node)) {
    return for_each(
        [&](int64_t from, int64_t to, int64_t length) { update(updates, from, y, to, length); });
  }
  with_wide_type(y.type(), [&]<typename Wide>(Wide) {
    Tensor memory(DataType::Int64, {count_of(y), 3});
    auto* means = static_cast<Mean<Wide>*>(memory.data());
    std::fill_n(means, y.size(), Mean<Wide>{0, 0, 1});
    for_each([&](int64_t /*from*/, int64_t to, int64_t length) {
      for (int64_t i = 0; i < length; ++i) ++means[to + i].count;
    });
    for_each([&](int64_t from, int64_t to, int64_t length) {
      for (int64_t i = 0; i < length; ++i) means[to + i].add(Reader<Wide>(updates)[from + i]);
    });
    for (int64_t i = 0; i < count_of(y); ++i) {
      means[i].add(Reader<Wide>(y)[i]);
      store(y, i, means[i].whole);
    }
  });
}

void infer_scatter(const InferContext& context, const Shape& updates) {
  const TensorInfo& x = context.input(0);
  shaped_input(context, 2, only(x.type), updates);
  if (!update_of(context.node)) typed_input(context, 0, kNumbers);
  context.set_output(0, x.type, x.shape);
}

void infer_scatter_elements(const InferContext& context) {
  check_element_indices(context);
  infer_scatter(context, context.inputs[1].shape);
}

void run_scatter_elements(const OpCall& call) {
  scatter(call, [&](auto visit) {
    for_each_element_index(call, [&](int64_t from, int64_t to) { visit(from, to, 1); });
  });
}

void infer_scatter_nd(const InferContext& context) {
  infer_scatter(context, shape_of_slices(context));
}

void run_scatter_nd(const OpCall& call) {
  scatter(call, [&](auto visit) { for_each_slice(call, visit); });
}

/// Calls `visit(position)` for each element that is not zero.
template <typename Visit>
void for_each_non_zero(const Tensor& x, Visit visit) {
  double values[kChunk];
  for (int64_t first = 0; first < count_of(x); first += kChunk) {
    const int64_t count = std::min(kChunk, count_of(x) - first);
    read_run(x, first, 1, count, values);
    for (int64_t i = 0; i < count; ++i) {
      if (values[i] != 0) visit(first + i);
    }
  }
}

void infer_non_zero(const InferContext& context) {
  const TensorInfo& x = context.input(0);
  if (!x.data) return;
  int64_t count = 0;
  for_each_non_zero(*x.data, [&](int64_t) { ++count; });
  context.set_output(0, DataType::Int64, {std::ssize(x.shape), count});
}

void run_non_zero(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const std::span<int64_t> y = call.outputs[0].values<int64_t>();
  const int64_t count = call.outputs[0].shape()[1];
  int64_t found = 0;
  for_each_non_zero(x, [&](int64_t position) {
    for (size_t axis = x.shape().size(); axis-- > 0; position /= x.shape()[axis]) {
      y[axis * count + found] = position % x.shape()[axis];
    }
    ++found;
  });
}

constexpr OpDef kIndexingOps[] = {
    {"Gather", 1, infer_gather, run_gather, 2, Trait::MovesData},
    {"GatherElements", 11, infer_gather_elements, run_gather_elements, 2, Trait::MovesData},
    {"GatherND", 11, infer_gather_nd, run_gather_nd, 2, Trait::MovesData},
    {"NonZero", 9, infer_non_zero, run_non_zero, 1},
    {"Scatter", 9, infer_scatter_elements, run_scatter_elements, 3, Trait::Updates},
    {"ScatterElements", 11, infer_scatter_elements, run_scatter_elements, 3, Trait::Updates},
    {"ScatterND", 11, infer_scatter_nd, run_scatter_nd, 3, Trait::Updates},
};

}  // namespace

std::span<const OpDef> indexing_ops() { return kIndexingOps; }

}  // namespace octet
