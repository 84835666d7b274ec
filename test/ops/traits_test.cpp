// Holds each operator's reference kernel to the traits in its row.

#include <doctest/doctest.h>

#include <algorithm>
#include <numeric>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "test/ops/one_node.h"

namespace octet::test {
namespace {

using Tensors = std::vector<Tensor>;

/// The operator's examples, and whichever calls on plain matrices it accepts.
std::vector<Call> calls_of(const OpDef& op) {
  std::vector<Call> calls;
  for (const Example& example : examples()) {
    if (find_op(example.call.node()) == &op) calls.push_back(example.call);
  }
  const char* const values[] = {" 2x3: 6 7 2 0 1 3", " 3: 4 1 2", " 2x1: 1 5"};
  for (const std::string type : {"float32", "float16", "int32", "uint8", "bool"}) {
    Call call{std::string(op.name), {}};
    for (size_t i = 0; i < std::min(op.max_inputs, std::size(values)); ++i) {
      call.inputs.push_back(type + values[i]);
      if (!result_of(call).starts_with("error")) calls.push_back(call);
    }
  }
  return calls;
}

/// Calls `check(node, inputs, outputs)` for each call of each operator that has the trait.
template <typename Check>
void for_each_call(Trait trait, const Check& check) {
  for (const OpDef& op : all_ops()) {
    if (!op.has(trait)) continue;
    const std::string name(op.name);
    INFO(name);
    const std::vector<Call> calls = calls_of(op);
    CHECK_MESSAGE(!calls.empty(), "it needs an example");
    for (const Call& call : calls) {
      check(call.node(), call.tensors(), evaluate(call.node(), call.tensors()));
    }
  }
}

Tensor run(const Call& call, const Tensors& inputs) { return evaluate(call.node(), inputs)[0]; }

/// Element `i` of the tensor once it is broadcast to `shape`, as a scalar.
Tensor element_at(const Tensor& tensor, const Shape& shape, int64_t i) {
  if (!tensor.defined()) return {};
  Tensor sizes(DataType::Int64, {std::ssize(shape)});
  std::copy(shape.begin(), shape.end(), sizes.values<int64_t>().begin());
  const Tensor all = run({"Expand", {"x", "shape"}}, {tensor, sizes});
  REQUIRE(all.shape() == shape);
  return run({"Gather", {"x", "index"}},
             {all.reshaped({shape.elements()}), parse_tensor("int64: " + std::to_string(i))});
}

size_t data_inputs(const Node& node) {
  return find_op(node)->max_inputs == kVariadic ? node.inputs.size() : 1;
}

std::vector<double> elements_of(std::span<const Tensor> tensors) {
  std::vector<double> elements;
  for (const Tensor& tensor : tensors) {
    for (int64_t i = 0; i < count_of(tensor); ++i) elements.push_back(Reals(tensor)[i]);
  }
  return elements;
}

/// For each element of the outputs, the place in the data that it comes from.
std::vector<double> sources_of(const Node& node, Tensors inputs) {
  int32_t place = 0;
  for (Tensor& data : std::span(inputs).first(data_inputs(node))) {
    data = Tensor(DataType::Int32, data.shape());
    for (int32_t& element : data.values<int32_t>()) element = place++;
  }
  return elements_of(evaluate(node, inputs));
}

TEST_CASE("an operator that keeps the type does so for any type that it accepts") {
  for_each_call(Trait::KeepsType, [](const Node& node, Tensors inputs, const Tensors& outputs) {
    CHECK(outputs[0].type() == inputs[0].type());
    for (const DataType type : {DataType::Float16, DataType::Float32, DataType::Int32}) {
      inputs[0] = Tensor(type, inputs[0].shape());
      DataType result = type;
      try {
        result = evaluate(node, inputs)[0].type();
      } catch (const Error&) {
        continue;
      }
      CHECK(result == type);
    }
  });
}

TEST_CASE("an elementwise operator gives the same results one element at a time") {
  for_each_call(Trait::Elementwise,
                [](const Node& node, const Tensors& inputs, const Tensors& outputs) {
                  REQUIRE(outputs.size() == 1);
                  const Shape& shape = outputs[0].shape();
                  for (int64_t i = 0; i < shape.elements(); ++i) {
                    Tensors scalars;
                    for (const Tensor& input : inputs)
                      scalars.push_back(element_at(input, shape, i));
                    CHECK(format_tensor(evaluate(node, scalars)[0]) ==
                          format_tensor(element_at(outputs[0], shape, i)));
                  }
                });
}

TEST_CASE("an operator that moves data copies from the same places whatever they hold") {
  for_each_call(
      Trait::MovesData, [](const Node& node, const Tensors& inputs, const Tensors& outputs) {
        const std::vector<double> data = elements_of(std::span(inputs).first(data_inputs(node)));
        std::vector<double> copies;
        for (const double place : sources_of(node, inputs)) {
          copies.push_back(data.at(static_cast<size_t>(place)));
        }
        CHECK(copies == elements_of(outputs));
        for (const Tensor& output : outputs) CHECK(output.type() == inputs[0].type());
      });
}

TEST_CASE("an operator that rearranges keeps each element once") {
  for_each_call(
      Trait::Rearranges, [](const Node& node, const Tensors& inputs, const Tensors& outputs) {
        CHECK(outputs.size() == 1);
        std::vector<double> places(elements_of(std::span(inputs).first(data_inputs(node))).size());
        std::iota(places.begin(), places.end(), 0);
        CHECK(std::ranges::is_permutation(sources_of(node, inputs), places));
      });
}

TEST_CASE("a view keeps the elements in their order") {
  for_each_call(Trait::View, [](const Node&, const Tensors& inputs, const Tensors& outputs) {
    CHECK(elements_of(std::span(outputs).first(1)) == elements_of(std::span(inputs).first(1)));
  });
}

TEST_CASE("a layer without its bias is linear in its input and in its weights") {
  for_each_call(Trait::Layer, [](Node node, Tensors inputs, const Tensors&) {
    node.inputs.resize(2);
    inputs.resize(2);
    for (size_t i = 0; i < 2; ++i) {
      const auto result_with = [&](const Tensor& operand) {
        Tensors operands = inputs;
        operands[i] = operand;
        return evaluate(node, operands)[0];
      };
      const Call add{"Add", {"a", "b"}};
      Tensor other(inputs[i].type(), inputs[i].shape());
      for (int64_t k = 0; k < count_of(other); ++k) store(other, k, k % 3 - 1);
      CHECK(format_tensor(result_with(run(add, {inputs[i], other}))) ==
            format_tensor(run(add, {result_with(inputs[i]), result_with(other)})));
    }
  });
}

TEST_CASE("an operator that reads only a shape needs no elements") {
  for_each_call(Trait::ShapeOnly,
                [](const Node& node, const Tensors& inputs, const Tensors& outputs) {
                  const Tensors hollow{Tensor::view(inputs[0].type(), inputs[0].shape(), nullptr)};
                  CHECK(elements_of(evaluate(node, hollow)) == elements_of(outputs));
                });
}

TEST_CASE("an operator that updates gives the same result in its input's memory") {
  for_each_call(Trait::Updates, [](const Node& node, Tensors inputs, const Tensors& outputs) {
    inputs[0] = inputs[0].clone();
    Tensors in_place{inputs[0]};
    find_op(node)->reference({node, inputs, in_place});
    CHECK(elements_of(in_place) == elements_of(outputs));
  });
}

TEST_CASE("a node has its operator's traits and those that they imply") {
  const Node reshape = Call{"Reshape", {}}.node();
  CHECK(has_trait(reshape, Trait::MovesData));
  CHECK(!has_trait(reshape, Trait::Elementwise));
  CHECK(!has_trait(Call{"Slice", {}}.node(), Trait::Rearranges));
  CHECK(!has_trait(Call{"com.example.Relu", {}}.node(), Trait::Elementwise));
}

}  // namespace
}  // namespace octet::test
