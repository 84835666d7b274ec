// What every `OpDef` promises: right results, and no kernel runs on what `infer` should refuse.

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "test/ops/one_node.h"
#include "test/support/guarded_buffer.h"

namespace octet::test {
namespace {

/// Makes small, often illegal changes to a node and its inputs.
class Mutator {
 public:
  explicit Mutator(unsigned seed) : random_(seed) {}

  void mutate(Node& node, std::vector<Tensor>& inputs) {
    const size_t kind = below(10);
    if (kind < 6 && !inputs.empty()) {
      const size_t i = below(inputs.size());
      inputs[i] = changed(inputs[i]);
      node.inputs[i] = inputs[i].defined() ? ValueId{0} : ValueId::None;
    } else if (kind < 9) {
      change_attribute(node);
    } else if (below(2) == 0) {
      node.outputs.resize(1 + below(4), ValueId{0});
      if (below(2) == 0) node.outputs[below(node.outputs.size())] = ValueId::None;
    } else {
      inputs.resize(below(inputs.size() + 2), inputs.empty() ? Tensor() : Tensor(inputs[0]));
      node.inputs.resize(inputs.size(), ValueId{0});
    }
  }

 private:
  size_t below(size_t count) { return random_() % count; }

  int64_t integer() {
    constexpr int64_t kExtremes[] = {INT64_MIN, INT64_MAX, INT32_MIN, INT32_MAX, int64_t{1} << 30};
    return below(5) == 0 ? kExtremes[below(std::size(kExtremes))]
                         : static_cast<int64_t>(below(9)) - 3;
  }

  Tensor changed(const Tensor& old) {
    if (!old.defined() || below(20) == 0) return {};
    DataType type = old.type();
    Shape shape = old.shape();
    const size_t kind = below(5);
    if (kind == 0) type = static_cast<DataType>(1 + below(7));
    if (kind == 1) shape.resize(below(6), 1);
    if (kind == 2 && !shape.empty()) shape[below(shape.size())] = static_cast<int64_t>(below(5));
    Tensor tensor(type, shape);
    for (int64_t i = 0; i < count_of(tensor) && old.size() > 0; ++i) {
      store(tensor, i, Reals(old)[i % count_of(old)]);
    }
    if (kind > 2 && tensor.size() > 0) {
      store(tensor, static_cast<int64_t>(below(tensor.size())), integer());
    }
    return tensor;
  }

  void change_attribute(Node& node) {
    constexpr const char* kIntegers[] = {"axis", "keepdims", "ceil_mode", "block_size", "group"};
    constexpr const char* kLists[] = {"axes", "pads", "strides", "dilations", "perm", "split"};
    const auto& entries = node.attributes.entries();
    if (entries.empty() || below(3) == 0) {
      if (below(2) == 0)
        return node.attributes.set(kIntegers[below(std::size(kIntegers))], integer());
      std::vector<int64_t> list(1 + below(4));
      for (int64_t& value : list) value = integer();
      return node.attributes.set(kLists[below(std::size(kLists))], list);
    }
    auto [name, value] = entries[below(entries.size())];
    if (auto* list = std::get_if<std::vector<int64_t>>(&value)) {
      (*list)[below(list->size())] = integer();
    } else {
      value = integer();
    }
    node.attributes.set(name, value);
  }

  std::mt19937 random_;
};

/// Runs the kernel between guard pages, on outputs that start as `garbage`.
std::string run_guarded(const Node& node, const std::vector<Tensor>& inputs,
                        const std::vector<TensorInfo>& infos, GuardedBuffer::Flush flush,
                        std::byte garbage) {
  std::vector<GuardedBuffer> buffers;
  std::vector<Tensor> tensors;
  for (const Tensor& input : inputs) {
    buffers.emplace_back(input.data(), input.size_bytes(), flush);
    tensors.push_back(Tensor::view(input.type(), input.shape(), buffers.back().data()));
  }
  for (const TensorInfo& info : infos) {
    buffers.emplace_back(info.shape.elements() * element_size(info.type), flush);
    std::fill_n(buffers.back().data(), buffers.back().size(), garbage);
    tensors.push_back(Tensor::view(info.type, info.shape, buffers.back().data()));
  }
  const std::span<Tensor> outputs = std::span(tensors).subspan(inputs.size());
  find_op(node)->reference({node, std::span(tensors).first(inputs.size()), outputs});
  std::string bytes;
  for (const Tensor& output : outputs) {
    bytes.append(static_cast<const char*>(output.data()), output.size_bytes());
  }
  return bytes;
}

/// False if the node is refused, or has nothing or too much to compute.
bool check_kernel(const Node& node, const std::vector<Tensor>& inputs) {
  std::vector<TensorInfo> known;
  known.reserve(inputs.size());
  for (const Tensor& input : inputs) known.push_back({input.type(), input.shape(), &input});
  std::vector<TensorInfo> infos(node.outputs.size());
  try {
    find_op(node)->infer({node, known, infos});
    int64_t elements = 0;
    for (const TensorInfo& info : infos) {
      if (info.type != DataType::Undefined) elements += info.shape.elements();
    }
    if (elements == 0 || elements > 10000) return false;
    const bool writes_everything =
        run_guarded(node, inputs, infos, GuardedBuffer::Flush::End, std::byte{0x00}) ==
        run_guarded(node, inputs, infos, GuardedBuffer::Flush::Start, std::byte{0xA5});
    CHECK(writes_everything);
    return true;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

TEST_CASE("operators give the specified results in their corners") {
  for (const Example& example : examples()) {
    INFO(example.call.op);
    CHECK(result_of(example.call) == example.expected);
  }
}

TEST_CASE("a damaged node is refused, or its kernel fills its outputs and stays inside them") {
  constexpr unsigned kTrials = 100;
  unsigned seed = 0;
  for (const Example& example : examples()) {
    int accepted = 0;
    for (unsigned trial = 0; trial < kTrials; ++trial) {
      Mutator mutator(++seed);
      Node node = example.call.node();
      std::vector<Tensor> inputs = example.call.tensors();
      for (unsigned i = 0; i <= trial % 3; ++i) mutator.mutate(node, inputs);
      INFO(example.call.op, ", seed ", seed);
      accepted += check_kernel(node, inputs) ? 1 : 0;
    }
    CHECK_MESSAGE(accepted > 0, example.call.op, " never reached its kernel");
  }
}

TEST_CASE("inference without the elements describes the same outputs, or none") {
  for (const Example& example : examples()) {
    INFO(example.call.op);
    const Node node = example.call.node();
    const std::vector<Tensor> inputs = example.call.tensors();
    const std::vector<Tensor> results = evaluate(node, inputs);
    // Bit `i` of `known` says whether input `i` has its elements.
    for (unsigned known = 0; known < 1U << inputs.size(); ++known) {
      std::vector<TensorInfo> infos(inputs.size());
      for (size_t i = 0; i < inputs.size(); ++i) {
        infos[i] = {inputs[i].type(), inputs[i].shape(), known >> i & 1 ? &inputs[i] : nullptr};
      }
      std::vector<TensorInfo> outputs(results.size());
      find_op(node)->infer({node, infos, outputs});
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (outputs[i].type == DataType::Undefined) continue;
        CHECK((outputs[i].type == results[i].type() && outputs[i].shape == results[i].shape()));
      }
    }
  }
}

TEST_CASE("no operator is defined twice for one opset") {
  const auto same = [](const OpDef& a, const OpDef& b) {
    return a.domain == b.domain && a.name == b.name && a.first_opset == b.first_opset;
  };
  CHECK(std::adjacent_find(all_ops().begin(), all_ops().end(), same) == all_ops().end());
}

}  // namespace octet::test
