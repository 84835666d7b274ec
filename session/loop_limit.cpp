#include "session/loop_limit.h"

#include "runtime/fail.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

bool is_true(const Tensor& condition) { return condition.size() == 1 && number_at(condition) != 0; }

/// Whether the body's condition is constantly true or the one it was given, as in a `for` loop.
bool never_breaks(const Graph& body) {
  if (body.inputs.size() < 2 || body.outputs.empty()) return false;
  ValueId condition = body.outputs[0];
  for (auto node = body.nodes.rbegin(); node != body.nodes.rend(); ++node) {
    if (node->is("Identity") && node->output() == condition) condition = node->input(0);
  }
  const Tensor* constant = body.constant(condition);
  return constant ? is_true(*constant) : condition == body.inputs[1];
}

}  // namespace

void LoopLimit::count_iteration() {
  if (--left_ < 0) refuse();
}

void LoopLimit::require_room(const Node& node, std::span<const Tensor> inputs) const {
  if (!node.is("Loop") || inputs.size() < node.captures + 2) return;
  const Tensor& trips = inputs[0];
  const Tensor& condition = inputs[1];
  if (trips.defined() && (trips.size() != 1 || number_at(trips) <= static_cast<double>(left_))) {
    return;
  }
  if ((!condition.defined() || is_true(condition)) && never_breaks(node.attributes.graph("body"))) {
    refuse();
  }
}

void LoopLimit::refuse() const {
  fail(ErrorCode::LimitExceeded,
       "the run needs more than the limit of {} loop iterations (max_loop_iterations)", limit_);
}

}  // namespace octet
