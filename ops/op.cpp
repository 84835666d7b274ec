#include "ops/op.h"

#include "ops/common/checks.h"

namespace octet {
namespace {

class NodeByNode final : public SubgraphRunner {
 public:
  std::vector<Tensor> run(const Graph& graph, std::span<const Tensor> inputs) override {
    std::vector<Tensor> results = evaluate(graph, inputs);
    // An output may be one of the inputs, whose memory is the caller's.
    for (Tensor& result : results) result = result.clone();
    return results;
  }
};

// A node that names an output which its operator lacks must not reach the kernel: the real outputs
// may be empty or omitted, which kernels do not expect.
void require_known_outputs(const OpDef& op, const Node& node, std::span<const TensorInfo> inputs,
                           std::span<const TensorInfo> outputs) {
  if (outputs.size() < 2) return;
  std::vector<TensorInfo> described(outputs.begin(), outputs.end());
  if (node.outputs[0] == ValueId::None) {
    Node with_first = node;
    with_first.outputs[0] = ValueId{0};
    op.infer({with_first, inputs, described});
  }
  if (described[0].type == DataType::Undefined) return;  // The kernel assigns them.
  for (size_t i = 1; i < outputs.size(); ++i) {
    if (node.outputs[i] != ValueId::None && outputs[i].type == DataType::Undefined) {
      invalid("the operator has no output {}", i);
    }
  }
}

}  // namespace

const TensorInfo& InferContext::input(size_t i) const {
  if (!has_input(i)) invalid("input {} is missing", i);
  return inputs[i];
}

void InferContext::set_output(size_t i, DataType type, const Shape& shape) const {
  if (i >= outputs.size() || node.output(i) == ValueId::None) return;
  shape.elements();  // Throws on a negative or overflowing shape.
  outputs[i] = {type, shape};
}

std::vector<Tensor> evaluate(const Node& node, std::span<const Tensor> inputs,
                             SubgraphRunner* subgraphs) {
  const OpDef* op = find_op(node);
  if (!op) {
    fail(ErrorCode::Unsupported, "unsupported operator: {} (opset {})", node.op_type, node.opset);
  }
  std::vector<TensorInfo> input_infos;
  input_infos.reserve(inputs.size());
  for (const Tensor& input : inputs) {
    input_infos.push_back({input.type(), input.shape(), input.defined() ? &input : nullptr});
  }
  std::vector<TensorInfo> infos(node.outputs.size());
  op->infer({node, input_infos, infos});
  require_known_outputs(*op, node, input_infos, infos);

  std::vector<Tensor> outputs(infos.size());
  bool has_work = false;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (infos[i].type != DataType::Undefined) outputs[i] = Tensor(infos[i].type, infos[i].shape);
    has_work |= outputs[i].defined() ? outputs[i].size() > 0 : node.outputs[i] != ValueId::None;
  }
  NodeByNode node_by_node;
  if (has_work) op->reference({node, inputs, outputs, subgraphs ? subgraphs : &node_by_node});
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (node.outputs[i] != ValueId::None && !outputs[i].defined()) {
      invalid("the operator has no output {}", i);
    }
  }
  return outputs;
}

std::vector<Tensor> evaluate(const Graph& graph, std::span<const Tensor> inputs) {
  if (inputs.size() != graph.inputs.size()) {
    invalid("graph '{}' takes {} input(s), but is given {}", graph.name, graph.inputs.size(),
            inputs.size());
  }
  std::vector<Tensor> values(graph.values.size());
  std::vector<size_t> reads_left(values.size());
  for (size_t i = 0; i < inputs.size(); ++i) values[index_of(graph.inputs[i])] = inputs[i];
  for (const ValueId output : graph.outputs) ++reads_left[index_of(output)];
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) {
      if (input != ValueId::None) ++reads_left[index_of(input)];
    }
  }
  // A value's last read frees it.
  const auto read = [&](const std::vector<ValueId>& ids) {
    std::vector<Tensor> tensors(ids.size());
    for (size_t i = 0; i < ids.size(); ++i) {
      if (ids[i] == ValueId::None) continue;
      const Tensor* constant = graph.constant(ids[i]);
      tensors[i] = constant ? *constant : values[index_of(ids[i])];
      if (--reads_left[index_of(ids[i])] == 0) values[index_of(ids[i])] = {};
    }
    return tensors;
  };
  for (const Node& node : graph.nodes) {
    try {
      std::vector<Tensor> results = evaluate(node, read(node.inputs));
      for (size_t i = 0; i < results.size(); ++i) {
        if (results[i].defined()) values[index_of(node.outputs[i])] = std::move(results[i]);
      }
    } catch (const Error& error) {
      fail_within(describe(graph, node), error);
    }
  }
  return read(graph.outputs);
}

}  // namespace octet
