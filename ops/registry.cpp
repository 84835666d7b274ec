// Look-up among the operators of every family.

#include <algorithm>
#include <set>
#include <tuple>
#include <unordered_map>

#include "ops/op.h"
#include "runtime/fail.h"
#include "runtime/graph/subgraphs.h"

namespace octet {

// ops/reference/NAME.cpp defines NAME_ops, and cmake/Library.cmake lists those in this macro.
using Family = std::span<const OpDef>();
Family OCTET_OPERATOR_FAMILIES;

namespace {

constexpr Family* kFamilies[] = {OCTET_OPERATOR_FAMILIES};

auto key_of(const OpDef& op) { return std::tuple(op.domain, op.name, op.first_opset); }

/// Whether only a pass may write the operator.
bool is_internal(const OpDef& op) { return op.domain.starts_with("octet."); }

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
    if (const OpDef* op = find_op(node); op && !is_internal(*op)) {
      require_no_surplus_input(graph, node, *op);
    } else {
      names.insert(fmt::format("{}{}{} (opset {})", node.domain, node.domain.empty() ? "" : ".",
                               node.op_type, node.opset));
    }
  }
}

/// Those that only a pass may write, or else those that a file may use.
std::vector<OpDef> sorted_ops(bool internal) {
  std::vector<OpDef> all;
  for (Family* family : kFamilies) {
    for (const OpDef& op : family()) {
      if (is_internal(op) == internal) all.push_back(op);
    }
  }
  std::sort(all.begin(), all.end(),
            [](const OpDef& a, const OpDef& b) { return key_of(a) < key_of(b); });
  return all;
}

}  // namespace

std::span<const OpDef> all_ops() {
  static const std::vector<OpDef> ops = sorted_ops(false);
  return ops;
}

const OpDef* find_op(const Node& node) {
  static const auto by_name = [] {
    std::unordered_map<std::string_view, std::vector<const OpDef*>> table;
    static const std::vector<OpDef> internal = sorted_ops(true);
    for (const OpDef& op : all_ops()) table[op.name].push_back(&op);
    for (const OpDef& op : internal) table[op.name].push_back(&op);
    return table;
  }();
  const auto entry = by_name.find(node.op_type);
  if (entry == by_name.end()) return nullptr;
  const OpDef* newest = nullptr;
  for (const OpDef* op : entry->second) {
    if (op->domain == node.domain && op->first_opset <= node.opset) newest = op;
  }
  return newest;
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
