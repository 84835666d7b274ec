#include "providers/common/reference_kernel.h"

#include <algorithm>
#include <memory_resource>

#include "ops/op.h"
#include "runtime/fail.h"

namespace octet {
namespace {

class ReferenceKernel final : public Kernel {
 public:
  ReferenceKernel(const Graph& graph, const Node& node, const OpDef& op, const ShapeTable& shapes,
                  DataType output_type)
      : graph_(graph), node_(node), reference_(op.reference) {
    operands_.reserve(node.inputs.size() + node.outputs.size());
    for (const ValueId value : node.inputs)
      operands_.push_back({shapes.type(value), shapes[value]});
    for (const ValueId value : node.outputs) {
      const bool retyped = value != ValueId::None && output_type != DataType::Undefined;
      operands_.push_back({retyped ? output_type : shapes.type(value), shapes[value]});
    }
    // Room for the tensor handles, so that a run allocates nothing.
    needs.shared_scratch = (operands_.size() + 1) * sizeof(Tensor);
  }

  void run(const KernelArgs& args) const override {
    std::pmr::monotonic_buffer_resource memory(args.shared_scratch, needs.shared_scratch);
    std::pmr::vector<Tensor> tensors(operands_.size(), &memory);
    const size_t inputs = node_.inputs.size();
    for (size_t i = 0; i < operands_.size(); ++i) {
      const Buffer& buffer = i < inputs ? args.inputs[i] : args.outputs[i - inputs];
      if (operands_[i].type == DataType::Undefined) continue;
      tensors[i] = Tensor::view(operands_[i].type, operands_[i].shape, buffer.data);
    }
    const std::span<Tensor> all(tensors);
    const auto outputs = all.subspan(inputs);
    if (std::all_of(outputs.begin(), outputs.end(),
                    [](const Tensor& t) { return t.size() == 0; })) {
      return;
    }
    try {
      reference_({node_, all.first(inputs), outputs});
    } catch (const Error& error) {
      fail_within(describe(graph_, node_), error);
    }
  }

 private:
  const Graph& graph_;
  const Node& node_;
  void (*reference_)(const OpCall&);
  std::vector<TensorInfo> operands_;  ///< Inputs, then outputs.
};

}  // namespace

Claim claim_reference_kernel(const ClaimContext& context, const Node& node, DataType output_type) {
  Claim claim;
  for (const ValueId input : node.inputs) claim.inputs.push_back({input});
  for (const ValueId output : node.outputs) claim.outputs.push_back({output});
  const OpDef& op = *find_op(node);
  claim.updates_input = op.has(Trait::Updates);
  claim.bind = [&graph = context.graph(), node, &op, output_type](const ShapeTable& shapes,
                                                                  Target& /*target*/) {
    return std::make_unique<ReferenceKernel>(graph, node, op, shapes, output_type);
  };
  return claim;
}

}  // namespace octet
