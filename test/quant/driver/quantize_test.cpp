// What only the API offers. test/python covers the rest through the program.

#include <doctest/doctest.h>
#include <octet/octet.h>
#include <octet/quantize.h>
#include <unistd.h>

#include <fstream>
#include <sstream>
#include <thread>

#include "runtime/formats/onnx_file.h"
#include "runtime/graph/uses.h"
#include "test/support/graph_builder.h"

namespace octet {
namespace {

namespace fs = std::filesystem;

/// Conv, BatchNormalization, Relu, Conv in a file, with samples for it.
struct Fixture {
  Fixture() {
    fs::create_directories(folder);
    std::mt19937 random(3);
    test::GraphBuilder b;
    const auto floats = [&](const Shape& dims, float low = -1) {
      return b.constant(test::random_floats(random, dims, low));
    };
    ValueId x = b.node("Conv", {b.input(DataType::Float32, shape), floats({4, 3, 3, 3})});
    x = b.node("BatchNormalization", {x, floats({4}), floats({4}), floats({4}), floats({4}, 0.5f)});
    x = b.node("Conv", {b.node("Relu", {x}), floats({2, 4, 1, 1})});
    Model model;
    model.graph = b.finish({x});
    model.graph.nodes.front().name = "first";
    model.graph.nodes.back().name = "last";
    model.opsets[""] = 21;
    save_model(model, source);
    const std::string input = model.graph[model.graph.inputs[0]].name;
    for (int i = 0; i < 6; ++i) feeds.push_back({{input, test::random_floats(random, shape)}});
  }
  Fixture(const Fixture&) = delete;
  Fixture& operator=(const Fixture&) = delete;
  ~Fixture() { fs::remove_all(folder); }

  std::string written() const {
    std::ostringstream bytes;
    bytes << std::ifstream(output, std::ios::binary).rdbuf();
    return bytes.str();
  }

  /// The scale of the DequantizeLinear before an input of a node of the written model.
  Tensor scale(const std::string& name, size_t input) const {
    const Graph graph = load_model(output).graph;
    for (const Node& node : graph.nodes) {
      if (node.name == name)
        return graph[graph[Uses(graph).producer(node.input(input))].input(1)].constant;
    }
    return {};
  }

  const Shape shape = {1, 3, 8, 8};
  const fs::path folder =
      fs::temp_directory_path() / ("octet-quantize-" + std::to_string(getpid()));
  const fs::path source = folder / "model.onnx";
  const fs::path output = folder / "int8.onnx";
  std::vector<Feeds> feeds;
  QuantizeOptions options = {.method = CalibrationMethod::Mse, .threads = 1};
};

TEST_CASE_FIXTURE(Fixture, "observing an application's own runs calibrates as samples do") {
  quantize(source, Samples(feeds.size(), [&](size_t i) { return feeds[i]; }), output, options);
  const std::string from_samples = written();

  CalibrationStatistics statistics;
  const Session session(source, {.threads = 1, .observer = &statistics});
  const auto run_every_other = [&](size_t first) {
    for (size_t i = first; i < feeds.size(); i += 2) session.run(feeds[i]);
  };
  std::thread other(run_every_other, 1);
  run_every_other(0);
  other.join();
  CHECK(quantize(source, statistics, output, options).quantized_layers == 2);
  CHECK(written() == from_samples);
}

TEST_CASE_FIXTURE(Fixture, "overrides change one node") {
  options.overrides = {{{.name = "last"}, false, ValueRange{0, 25.5f}}};
  quantize(source, feeds, output, options);
  CHECK(scale("first", 1).size() == 4);
  CHECK(scale("last", 1).size() == 1);
  CHECK(number_at(scale("last", 0)) == doctest::Approx(0.1));

  options.method = CalibrationMethod::Auto;
  options.equalize = true;
  const QuantizeResult result = quantize(source, feeds, output, options);
  CHECK(number_at(scale("last", 0)) == doctest::Approx(0.1));
  CHECK(result.check.sqnr_db > 20);
}

TEST_CASE_FIXTURE(Fixture, "a faulty override is refused") {
  options.overrides = {{{.name = "middle"}, false}};
  CHECK_THROWS_WITH(quantize(source, feeds, output, options),
                    "the rule with name 'middle' matches no node of the simplified model");
  options.overrides = {{{.name = "last"}, std::nullopt, ValueRange{2, 1}}};
  CHECK_THROWS_WITH(quantize(source, feeds, output, options), "2 to 1 is not a range");
  CHECK(!fs::exists(output));
}

}  // namespace
}  // namespace octet
