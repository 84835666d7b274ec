// The list of operator families, and look-up in it.

#include <algorithm>
#include <set>
#include <tuple>

#include "ops/op.h"
#include "runtime/fail.h"
#include "runtime/graph/subgraphs.h"

namespace octet {

// Each family's file defines its table.
using Family = std::span<const OpDef>();
Family along_axis_ops;
Family attention_ops;
Family binary_ops;
Family canvas_ops;
Family cast_ops;
Family control_flow_ops;
Family conv_ops;
Family conv_transpose_ops;
Family detection_ops;
Family einsum_ops;
Family generator_ops;
Family indexing_ops;
Family linear_algebra_ops;
Family loss_ops;
Family matmul_ops;
Family movement_ops;
Family normalization_ops;
Family pad_ops;
Family pool_ops;
Family quantization_ops;
Family random_ops;
Family recurrent_ops;
Family reduction_ops;
Family resize_ops;
Family selection_ops;
Family signal_ops;
Family state_space_ops;
Family unary_ops;
Family view_ops;
Family warp_ops;

namespace {

constexpr Family* kFamilies[] = {
    along_axis_ops,     attention_ops,    binary_ops,      canvas_ops,
    cast_ops,           control_flow_ops, conv_ops,        conv_transpose_ops,
    detection_ops,      einsum_ops,       generator_ops,   indexing_ops,
    linear_algebra_ops, loss_ops,         matmul_ops,      movement_ops,
    normalization_ops,  pad_ops,          pool_ops,        quantization_ops,
    random_ops,         recurrent_ops,    reduction_ops,   resize_ops,
    selection_ops,      signal_ops,       state_space_ops, unary_ops,
    view_ops,           warp_ops,
};

auto key_of(const OpDef& op) { return std::tuple(op.domain, op.name, op.first_opset); }

void require_no_surplus_input(const Graph& graph, const Node& node, const OpDef& op) {
  size_t given = node.inputs.size() - node.captures;
  while (given > 0 && node.inputs[given - 1] == ValueId::None) --given;
  if (given > op.max_inputs) {
    fail(ErrorCode::InvalidModel, "{}: the operator takes at most {} input(s), but is given {}",
         describe(graph, node), op.max_inputs, given);
  }
}

void collect_unsupported(const Graph& graph, std::set<std::string>& names) {
  for (const Node& node : graph.nodes) {
    if (const OpDef* op = find_op(node)) {
      require_no_surplus_input(graph, node, *op);
    } else {
      names.insert(fmt::format("{}{}{} (opset {})", node.domain, node.domain.empty() ? "" : ".",
                               node.op_type, node.opset));
    }
  }
}

}  // namespace

std::span<const OpDef> all_ops() {
  static const std::vector<OpDef> ops = [] {
    std::vector<OpDef> all;
    for (Family* family : kFamilies) {
      for (const OpDef& op : family()) all.push_back(op);
    }
    std::sort(all.begin(), all.end(),
              [](const OpDef& a, const OpDef& b) { return key_of(a) < key_of(b); });
    return all;
  }();
  return ops;
}

const OpDef* find_op(const Node& node) {
  const std::span<const OpDef> ops = all_ops();
  const std::tuple<std::string_view, std::string_view, int> key(node.domain, node.op_type,
                                                                node.opset);
  const auto after = std::partition_point(ops.begin(), ops.end(),
                                          [&](const OpDef& op) { return key_of(op) <= key; });
  if (after == ops.begin()) return nullptr;
  const OpDef& op = *(after - 1);
  return op.domain == node.domain && op.name == node.op_type ? &op : nullptr;
}

bool has_trait(const Node& node, Trait trait) {
  const OpDef* op = find_op(node);
  return op && op->has(trait);
}

void require_supported(const Graph& graph) {
  std::set<std::string> names;
  visit_graphs(graph, [&](const Graph& each) { collect_unsupported(each, names); });
  if (names.empty()) return;
  std::string list;
  for (const std::string& name : names) list += (list.empty() ? "" : ", ") + name;
  fail(ErrorCode::Unsupported, "unsupported operator{}: {}", names.size() > 1 ? "s" : "", list);
}

}  // namespace octet
