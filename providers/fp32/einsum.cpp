// An Einsum of two inputs as a batch of matrix products. Both are first copied into that form, and
// the products are copied into the output's order.

#include "ops/params/einsum.h"

#include "providers/fp32/product.h"
#include "providers/movement/strided_copy.h"

namespace octet::fp32 {
namespace {

/// An index is in both inputs and the output; in one input and the output; or in the inputs only.
enum Role : size_t { kBatch, kRow, kColumn, kDepth };

/// A tensor, and the strides that it has as a batch of matrices.
struct Arrangement {
  Arrangement(const Equation& equation, const Shape& indices, const std::vector<Role>& roles,
              std::initializer_list<Role> order) {
    for (const int64_t index : indices) shape.push_back(equation.sizes[index]);
    own = matrices = strides_of(shape);
    for (auto role = std::rbegin(order); role != std::rend(order); ++role) {
      for (size_t index = roles.size(); index-- > 0;) {
        const auto* axis = std::find(indices.begin(), indices.end(), static_cast<int64_t>(index));
        if (roles[index] != *role || axis == indices.end()) continue;
        matrices[axis - indices.begin()] = size;
        size *= equation.sizes[index];
      }
    }
  }

  bool is_in_order() const { return own == matrices; }

  Shape shape;
  Shape own;
  Shape matrices;
  int64_t size = 1;
};

struct Contraction {
  const Routines& routines;
  Arrangement left;
  Arrangement right;
  Arrangement result;
  int64_t batch;
  int64_t rows;
  Panels panels;
  Split split;

  int64_t scratch_floats() const {
    return batch * panels.size() + left.size + right.size + result.size;
  }

  void operator()(const KernelArgs& args) const {
    float* packed = scratch_as<float>(args.shared_scratch);
    float* room = packed + batch * panels.size();
    const auto arranged = [&](const Arrangement& how, const Buffer& buffer) {
      if (how.is_in_order()) return buffer.as<float>();
      copy_strided(routines.mover, args.pool, how.shape, buffer.as<float>(), how.own, room,
                   how.matrices);
      return std::exchange(room, room + how.size);
    };
    const Rows<const float> a{arranged(left, args.inputs[0]), panels.depth()};
    const Rows<const float> b{arranged(right, args.inputs[1]), panels.columns()};
    const Rows<float> out{result.is_in_order() ? args.outputs[0].as<float>() : room,
                          panels.columns()};

    const auto pack = [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t task = begin; task < end; ++task) {
        const int64_t entry = task / panels.count();
        const Panel panel = panels[task % panels.count()];
        pack_panel(routines, {from(b, entry * panels.depth(), panel.column).data, b.stride},
                   panels.depth(), panel, packed + entry * panels.size() + panel.offset);
      }
    };
    args.pool.parallel_ranges(batch * panels.count(), grain_rows(panels.size() / panels.count()),
                              pack);

    const int64_t blocks = divide_up(rows, split.rows);
    const int64_t each = blocks * split.panel_pieces;
    args.pool.parallel_for(batch * each, [&](int64_t task, int /*thread*/) {
      const Range block = piece(rows, blocks, task % blocks);
      const int64_t first = task / each * rows + block.begin;
      const float* starts[kMaxProductRows];
      for (int64_t i = 0; i < block.size(); ++i) starts[i] = from(a, first + i).data;
      const Product product{.rows = starts,
                            .row_count = block.size(),
                            .runs = whole_row(panels.depth()),
                            .weights = packed + task / each * panels.size(),
                            .out = from(out, first)};
      multiply(routines, product, panels,
               piece(panels.count(), split.panel_pieces, task % each / blocks));
    });
    if (result.is_in_order()) return;
    copy_strided(routines.mover, args.pool, result.shape, out.data, result.matrices,
                 args.outputs[0].as<float>(), result.own);
  }
};

/// What part each index of a node's equation plays.
struct Parts {
  Parts(const Node& node, const ShapeTable& table) {
    const Shape shapes[] = {table[node.input(0)], table[node.input(1)]};
    equation = parse_equation(node.attributes.text("equation"), shapes);
    // An axis of size 1 takes no part.
    for (size_t i = 0; i < 2; ++i) {
      for (size_t axis = 0; axis < shapes[i].size(); ++axis) {
        if (shapes[i][axis] != 1) indices[i].push_back(equation.indices[i][axis]);
      }
    }
    for (int64_t index = 0; index < std::ssize(equation.sizes); ++index) {
      const auto left = std::count(indices[0].begin(), indices[0].end(), index);
      const auto right = std::count(indices[1].begin(), indices[1].end(), index);
      const bool kept = index < static_cast<int64_t>(equation.output_rank);
      is_product &= left <= 1 && right <= 1 && (kept || left == right);
      if (kept && left + right > 0) indices[2].push_back(index);
      roles.push_back(!kept ? kDepth : left == right ? kBatch : left == 1 ? kRow : kColumn);
      sizes[roles.back()] *= equation.sizes[index];
    }
  }

  Equation equation;
  Shape indices[3];
  std::vector<Role> roles;
  std::array<int64_t, 4> sizes = {1, 1, 1, 1};
  bool is_product = true;
};

}  // namespace

Offer offer_einsum(ClaimContext& context, NodeId id) {
  const Node& node = context.graph()[id];
  if (node.inputs.size() != 2) return Declined{"it does not have two inputs"};
  if (!context.ask([&node](const ShapeTable& shapes) { return Parts(node, shapes).is_product; })) {
    return Declined{"it takes a diagonal, or sums one input alone"};
  }
  Claim claim = start_claim({id}, "einsum");
  claim.inputs = {{node.input(0)}, {node.input(1)}};
  claim.outputs = {{node.output()}};
  claim.bind = [&node](const ShapeTable& shapes, Target& target) {
    const auto [equation, indices, roles, sizes, is_product] = Parts(node, shapes);
    const Routines& routines = routines_for(target);
    const Panels panels(routines, sizes[kDepth], sizes[kColumn]);
    const int threads = sizes[kBatch] < target.threads() ? target.threads() : 1;
    const Contraction contraction{routines,
                                  {equation, indices[0], roles, {kBatch, kRow, kDepth}},
                                  {equation, indices[1], roles, {kBatch, kDepth, kColumn}},
                                  {equation, indices[2], roles, {kBatch, kRow, kColumn}},
                                  sizes[kBatch],
                                  sizes[kRow],
                                  panels,
                                  split_product(sizes[kRow], sizes[kDepth], panels, threads)};
    return make_kernel(
        contraction, {contraction.scratch_floats() * sizeof(float), 0, equation.sizes.elements()});
  };
  return claim;
}

}  // namespace octet::fp32
