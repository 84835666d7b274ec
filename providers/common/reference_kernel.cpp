#include "providers/common/reference_kernel.h"

#include <algorithm>
#include <memory_resource>

#include "ops/op.h"
#include "runtime/fail.h"

namespace octet {
namespace {

class ReferenceKernel final : public Kernel {
 public:
  ReferenceKernel(const Graph& graph, const Node& node, DataType output_type)
      : node_(node), description_(describe(graph, node)), reference_(find_op(node)->reference) {
    for (const auto* values : {&node.inputs, &node.outputs}) {
      for (const ValueId value : *values) {
        operands_.push_back(value == ValueId::None
                                ? TensorInfo{}
                                : TensorInfo{graph[value].type, *graph[value].shape});
        if (values == &node.outputs && output_type != DataType::Undefined) {
          operands_.back().type = output_type;
        }
      }
    }
  }

  /// Room for the tensor handles, so that a run allocates nothing.
  size_t scratch_bytes() const { return (operands_.size() + 1) * sizeof(Tensor); }

  void run(const KernelArgs& args) const override {
    std::pmr::monotonic_buffer_resource memory(args.shared_scratch, scratch_bytes());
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
      fail_within(description_, error);
    }
  }

 private:
  Node node_;
  std::string description_;
  void (*reference_)(const OpCall&);
  std::vector<TensorInfo> operands_;  ///< Inputs, then outputs.
};

}  // namespace

Claim claim_reference_kernel(const ClaimContext& context, const Node& node, DataType output_type) {
  Claim claim;
  for (const ValueId input : node.inputs) claim.inputs.push_back({input});
  for (const ValueId output : node.outputs) claim.outputs.push_back({output});
  auto kernel = std::make_unique<ReferenceKernel>(context.graph(), node, output_type);
  claim.shared_scratch = kernel->scratch_bytes();
  claim.kernel = std::move(kernel);
  return claim;
}

}  // namespace octet
