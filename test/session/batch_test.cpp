#include <doctest/doctest.h>

#include "session/engine.h"
#include "test/support/graph_builder.h"

namespace octet::test {

TEST_CASE("a batch of large images runs an image at a time, unless the images meet") {
  enum Ending {
    kFlatten,
    kElementwise,
    kFixedBatch,
    kConstantForEachImage,
    kChoiceForEachImage,
    kMeanOverBatch
  };
  for (const Ending ending : {kFlatten, kElementwise, kFixedBatch, kConstantForEachImage,
                              kChoiceForEachImage, kMeanOverBatch}) {
    CAPTURE(static_cast<int>(ending));
    std::mt19937 random(0);
    const std::vector<Tensor> inputs = {random_floats(random, {2, 1, 256, 256})};
    GraphBuilder builder;
    const auto integers = [&](const std::vector<int64_t>& values) {
      return builder.constant(make_tensor({std::ssize(values)}, values));
    };
    ValueId x = builder.node("Conv", {builder.input(DataType::Float32, {-1, 1, 256, 256}),
                                      builder.constant(random_floats(random, {16, 1, 1, 1}))});
    x = builder.node("Flatten", {builder.node("GlobalAveragePool", {builder.node("Relu", {x})})});
    if (ending == kFixedBatch) x = builder.node("Reshape", {x, integers({2, -1})});
    if (ending == kConstantForEachImage) {
      x = builder.node("Add", {x, builder.constant(random_floats(random, {2, 16}))});
    }
    if (ending == kElementwise || ending == kChoiceForEachImage) {
      const ValueId other =
          builder.constant(random_floats(random, {ending == kElementwise ? 1 : 2, 16}));
      x = builder.node("Where", {builder.node("IsNaN", {x}), x,
                                 builder.node("Max", {builder.node("Tanh", {x}), other})});
    }
    if (ending == kMeanOverBatch) {
      x = builder.node("Sub", {x, builder.node("ReduceMean", {x, integers({0})})});
    }
    const Graph graph = builder.finish({x});
    const Engine engine(graph, {.threads = 2});
    const Engine reference(graph, {.threads = 1, .optimize = false});
    CHECK(max_difference(engine.run(inputs)[0], reference.run(inputs)[0]) < 1e-4);
    CHECK((*engine.steps(inputs)[0].output_shape)[0] == (ending <= kElementwise ? 1 : 2));
  }
}

}  // namespace octet::test
