// Gemm and MatMul. A constant right-hand matrix is packed once; each task packs the panels that it
// needs of a variable one.

#include <fmt/core.h>

#include "providers/fp32/block_product.h"
#include "providers/fp32/conv.h"
#include "providers/fp32/product.h"
#include "providers/movement/loops.h"
#include "providers/panels.h"

namespace octet {
namespace fp32 {
namespace {

struct MatMulShape {
  int64_t rows = 0;
  int64_t depth = 0;
  int64_t columns = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  float alpha = 1;
  Shape batch = {};
  /// In matrices, along each axis of `batch`.
  Shape a_strides = {};
  Shape b_strides = {};

  /// B from a column on.
  MatrixView b_view(const float* b, int64_t column) const {
    return transpose_b ? MatrixView{b + column * depth, 1, depth}
                       : MatrixView{b + column, columns, 1};
  }
};

MatMulShape gemm_shape(const Node& node, const Shape& a, const Shape& out) {
  const bool transpose_a = node.attributes.integer("transA", 0) != 0;
  return {out[0],
          a[transpose_a ? 0 : 1],
          out[1],
          transpose_a,
          node.attributes.integer("transB", 0) != 0,
          node.attributes.real("alpha", 1)};
}

MatMulShape matmul_shape(const Shape& a, const Shape& b, const Shape& out) {
  const int64_t depth = a.back();
  if (product(b, 0, b.size() - 2) == 1) return {a.elements() / depth, depth, b.back()};
  const auto leading = [](Shape shape, size_t dropped) {
    shape.resize(shape.size() - std::min(shape.size(), dropped));
    return shape;
  };
  MatMulShape shape{a.size() > 1 ? a[a.size() - 2] : 1, depth, b.back()};
  shape.batch = leading(out, a.size() > 1 ? 2 : 1);
  const auto strides = [&](const Shape& batch) {
    return broadcast_strides(batch, strides_of(batch), shape.batch.size());
  };
  shape.a_strides = strides(leading(a, 2));
  shape.b_strides = strides(leading(b, 2));
  return shape;
}

void pack_scaled(const Routines& routines, const MatMulShape& shape, const float* b,
                 const Panel& panel, float* target) {
  pack_panel(routines, shape.b_view(b, panel.column), shape.depth, panel, target);
  if (shape.alpha == 1) return;
  routines.activate({.scale = shape.alpha}, {target}, {1, shape.depth * panel.width}, {target});
}

/// All that packing needs, from the shape of a matrix B.
MatMulShape packing_shape(const Node& node, const Shape& b) {
  const bool gemm = node.is("Gemm");
  const bool transposed = gemm && node.attributes.integer("transB", 0) != 0;
  const int64_t columns = b[b.size() - (transposed ? 2 : 1)];
  return {1,          b.elements() / columns,
          columns,    false,
          transposed, gemm ? node.attributes.real("alpha", 1) : 1};
}

PanelLayout layout_of(const Routines& routines, const MatMulShape& shape) {
  const int64_t width = Panels(routines, shape.depth, shape.columns)[0].width;
  return {shape.depth, shape.columns, width, routines.lanes, 1, 0, shape.transpose_b};
}

PackedFloats pack(const Routines& routines, const MatMulShape& shape, const Tensor& b) {
  const Panels panels(routines, shape.depth, shape.columns);
  PackedFloats packed(panels.size());
  for (int64_t i = 0; i < panels.count(); ++i) {
    pack_scaled(routines, shape, b.values<float>().data(), panels[i],
                packed.data() + panels[i].offset);
  }
  return packed;
}

/// Null unless B is one constant matrix.
std::shared_ptr<const PackedFloats> packed_weights(ClaimContext& context, const Node& node) {
  const Routines& routines = routines_for(context);
  if (const auto stored = stored_panels(context, node.input(1))) {
    const MatMulShape shape = packing_shape(node, context.fixed_shape(node.input(1)));
    if (stored->layout == layout_of(routines, shape) && shape.alpha == 1)
      return std::make_shared<const PackedFloats>(stored->elements);
  }
  const Tensor* b = context.constant(node.input(1));
  if (!b || product(b->shape(), 0, b->shape().size() - 2) != 1) return nullptr;
  const MatMulShape shape = packing_shape(node, b->shape());
  const std::string recipe = fmt::format("fp32 matrix {} {}", shape.transpose_b, shape.alpha);
  return context.packed<PackedFloats>(*b, recipe, [&] { return pack(routines, shape, *b); });
}

class MatMulKernel final : public Kernel {
 public:
  /// The inputs are A, B unless it is packed, and C if its rows are `c_stride` apart.
  MatMulKernel(const Target& target, const MatMulShape& shape, const PackedFloats* weights,
               const Epilogue& epilogue, std::optional<int64_t> c_stride)
      : routines_(routines_for(target)),
        shape_(shape),
        c_stride_(c_stride),
        widened_(epilogue.channels() == shape.columns
                     ? std::nullopt
                     : std::optional(epilogue.widened(shape.columns))),
        epilogue_(widened_ ? *widened_ : epilogue),
        panels_(routines_, shape.depth, shape.columns),
        weights_(weights) {
    const int64_t matrices = shape.batch.elements();
    const int threads = matrices >= 2 * target.threads() ? 1 : target.threads();
    split_ = split_product(shape.rows, shape.depth, panels_, threads);
    if (!weights) {
      if (threads == 1) split_.rows = std::min(shape.rows, kMaxProductRows);
      panel_floats_ = shape.depth * panels_[0].width;
    }
    const int64_t row_floats = shape.transpose_a ? split_.rows * shape.depth : 0;
    needs.thread_scratch = (panel_floats_ + row_floats) * sizeof(float);
    needs.multiply_adds = matrices * shape.rows * shape.columns * shape.depth;
  }

  void run(const KernelArgs& args) const override {
    const int64_t blocks = divide_up(shape_.rows, split_.rows);
    const int64_t pieces = split_.panel_pieces;
    const auto run_tasks = [&](int64_t begin, int64_t end, int thread) {
      for (int64_t task = begin; task < end; ++task) {
        run_task(args, task / blocks / pieces, piece(shape_.rows, blocks, task % blocks),
                 piece(panels_.count(), pieces, task / blocks % pieces),
                 scratch_as<float>(args.thread_scratch(thread)));
      }
    };
    const int64_t grain = divide_up(kLeastTaskWork * pieces, (split_.rows + 4) * panels_.size());
    args.pool.parallel_ranges(shape_.batch.elements() * pieces * blocks, grain, run_tasks);
  }

 private:
  Rows<const float> left_rows(const KernelArgs& args, int64_t matrix, Range rows,
                              float* scratch) const {
    const float* a = args.inputs[0].as<float>() +
                     offset_of(matrix, shape_.batch, shape_.a_strides) * shape_.rows * shape_.depth;
    if (!shape_.transpose_a) return {a + rows.begin * shape_.depth, shape_.depth};
    routines_.transpose({a + rows.begin, shape_.rows}, {shape_.depth, rows.size()},
                        {scratch, shape_.depth});
    return {scratch, shape_.depth};
  }

  void run_task(const KernelArgs& args, int64_t matrix, Range rows, Range panels,
                float* scratch) const {
    const Rows<const float> a = left_rows(args, matrix, rows, scratch + panel_floats_);
    const float* addresses[kMaxProductRows];
    for (int64_t r = 0; r < rows.size(); ++r) addresses[r] = a.data + r * a.stride;
    const int64_t first = matrix * shape_.rows + rows.begin;
    const Rows<const float> start =
        c_stride_ ? Rows<const float>{args.inputs[weights_ ? 1 : 2].as<float>(), *c_stride_}
                  : Rows<const float>{epilogue_.bias()};
    const Product product{
        .rows = addresses,
        .row_count = rows.size(),
        .runs = whole_row(shape_.depth),
        .weights = weights_ ? weights_->data() : scratch,
        .start = from(start, first),
        .finish = from(epilogue_.finish(args), first),
        .out = from(Rows<float>{args.outputs[0].as<float>(), shape_.columns}, first),
    };
    if (weights_) return multiply(routines_, product, panels_, panels);

    const float* b =
        args.inputs[1].as<float>() +
        offset_of(matrix, shape_.batch, shape_.b_strides) * shape_.depth * shape_.columns;
    for (int64_t p = panels.begin; p < panels.end; ++p) {
      const Panel panel = panels_[p];
      pack_scaled(routines_, shape_, b, panel, scratch);
      Product part = product;
      part.start = from(product.start, 0, panel.column);
      part.finish = from(product.finish, 0, panel.column);
      part.out = from(product.out, 0, panel.column);
      multiply(routines_, part, Panels(routines_, shape_.depth, panel.columns), {0, 1});
    }
  }

  const Routines& routines_;
  MatMulShape shape_;
  std::optional<int64_t> c_stride_;
  std::optional<Epilogue> widened_;
  const Epilogue& epilogue_;
  Panels panels_;
  Split split_;
  const PackedFloats* weights_;
  int64_t panel_floats_ = 0;
};

}  // namespace

Offer offer_matrix_vector(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const ValueId b = node.input(1);
  if (context.rank(b) > 2 || (context.rank(b) == 2 && !context.guards().is_one(b, 1))) {
    return Declined{"its second input is not one column"};
  }
  if (product_blocks(context, node)) return Declined{"its weights are blocks"};
  Claim claim = start_claim({id}, "matrix_vector");
  claim.inputs = {{node.input(0)}, {b}};
  claim.outputs = {{node.output()}};
  claim.bind = [&node](const ShapeTable& shapes, Target& target) {
    const Shape& a = shapes[node.input(0)];
    const auto run = [&routines = routines_for(target), depth = a.back(),
                      rows = a.elements() / a.back()](const KernelArgs& args) {
      args.pool.parallel_ranges(rows, grain_rows(depth), [&](int64_t begin, int64_t end, int) {
        routines.dot_rows({args.inputs[0].as<float>() + begin * depth, depth},
                          args.inputs[1].as<float>(), {end - begin, depth},
                          args.outputs[0].as<float>() + begin);
      });
    };
    return make_kernel(run, {.multiply_adds = a.elements()});
  };
  return claim;
}

Offer offer_matmul(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  const std::optional<StoredBlocks> blocks = product_blocks(context, node);
  Claim claim = start_claim({id}, !blocks                         ? "matmul"
                                  : blocks->multiplies_integers() ? "block_matmul_int8"
                                                                  : "block_matmul");
  claim.inputs = {{node.input(0)}};
  const std::shared_ptr<const PackedFloats> weights =
      blocks ? nullptr : packed_weights(context, node);
  if (!weights && !blocks) claim.inputs.push_back({node.input(1)});

  const size_t last = context.rank(node.output()) - 1;
  const ValueId c = node.input(2);
  const bool by_column = weights || blocks || c != ValueId::None ||
                         varies_by_channel_ahead(Cursor::after(context, id));
  std::vector<float> bias(by_column ? context.extent(node.output(), last) : 1);
  std::optional<int64_t> c_stride;
  if (c != ValueId::None) {
    const float beta = node.attributes.real("beta", 1);
    const int64_t columns = std::ssize(bias);
    if (const auto terms = per_channel_constant(context.constant(c), {2, 1, columns})) {
      std::transform(terms->begin(), terms->end(), bias.begin(), [&](float t) { return beta * t; });
    } else if (beta == 1 && context.rank(c) > 0 &&
               context.extent(c, context.rank(c) - 1) == columns) {
      c_stride = context.guards().has_at_most(c, columns) ? 0 : columns;
      claim.inputs.push_back({c});
    } else {
      return Declined{"its bias is neither a constant row nor unscaled rows"};
    }
  }
  Epilogue epilogue(context, claim, Layout::Plain, std::move(bias), !c_stride);
  claim.bind = [&node, weights, blocks, c_stride, epilogue = std::move(epilogue)](
                   const ShapeTable& shapes, Target& target) -> std::unique_ptr<Kernel> {
    const Shape& a = shapes[node.input(0)];
    if (blocks)
      return make_block_product(target, *blocks, a.elements() / a.back(), epilogue, c_stride);
    const Shape& out = shapes[node.output()];
    const MatMulShape shape =
        node.is("Gemm") ? gemm_shape(node, a, out) : matmul_shape(a, shapes[node.input(1)], out);
    return std::make_unique<MatMulKernel>(target, shape, weights.get(), epilogue, c_stride);
  };
  return claim;
}

}  // namespace fp32

std::optional<StoredPanels> pack_for_fp32(const Target& target, const Node& node,
                                          const Tensor& matrix) {
  if (matrix.type() != DataType::Float32) return std::nullopt;
  if (node.is("Conv")) return fp32::store_filters(target, node, matrix);
  if (!is_any(node, {"MatMul", "Gemm"})) return std::nullopt;

  const fp32::MatMulShape shape = fp32::packing_shape(node, matrix.shape());
  // Few columns would be mostly padding, and one is read where it lies.
  if (shape.alpha != 1 || shape.columns < fp32::kMaxPanelWidth) return std::nullopt;
  const fp32::Routines& routines = fp32::routines_for(target);
  const PanelLayout layout = fp32::layout_of(routines, shape);
  return StoredPanels{layout, fp32::pack(routines, shape, matrix).tensor(layout.size())};
}

}  // namespace octet
