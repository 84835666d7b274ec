// What octet writes, it reads back. Files from other tools are in test/python/test_model_files.py.

#include <doctest/doctest.h>
#include <octet/error.h>

#include <filesystem>

#include "runtime/formats/model_files.h"
#include "runtime/formats/onnx_file.h"
#include "runtime/platform/atomic_file.h"
#include "runtime/platform/file_guard.h"
#include "runtime/platform/input_file.h"
#include "test/runtime/folder.h"
#include "test/support/graph_builder.h"

namespace octet::test {
namespace {

namespace fs = std::filesystem;

std::string contents(const fs::path& path) {
  const InputFile file(path);
  return file.read(0, file.size());
}

Model model_adding(const Tensor& constant) {
  GraphBuilder g;
  const ValueId sum = g.node("Add", {g.input(constant.type(), {-1, 3}), g.constant(constant)});
  Model model;
  model.graph = g.finish({sum});
  model.opsets[""] = 21;
  return model;
}

Tensor addend(const Model& model) { return *model.graph.constant(model.graph.nodes[0].input(1)); }

TEST_CASE_FIXTURE(Folder, "a saved model keeps its metadata, declarations and attributes") {
  Model model = model_adding(make_scalar(2.0F));
  model.metadata["recipe"] = "bilinear";
  model.graph[model.graph.inputs[0]].dim_names = {"batch", ""};
  model.graph.nodes[0].attributes = {{"i", int64_t{-3}},
                                     {"f", 0.5F},
                                     {"s", std::string("a\0b", 3)},
                                     {"t", make_scalar<int16_t>(7)},
                                     {"is", std::vector<int64_t>{1, 2}},
                                     {"fs", std::vector<float>{3}},
                                     {"ss", std::vector<std::string>{"x", ""}}};
  save_model(model, path / "m.onnx");
  const Model loaded = load_model(path / "m.onnx");
  CHECK(loaded.metadata == model.metadata);
  CHECK(loaded.opsets == model.opsets);
  CHECK(loaded.ir_version == 10);
  const Value& input = loaded.graph[loaded.graph.inputs[0]];
  CHECK(input.shape == Shape{-1, 3});
  CHECK(input.dim_names[0] == "batch");
  const Attributes& attributes = loaded.graph.nodes[0].attributes;
  CHECK(attributes.integer("i") == -3);
  CHECK(attributes.real("f") == 0.5F);
  CHECK(attributes.text("s").size() == 3);
  CHECK(number_at(attributes.tensor("t")) == 7);
  CHECK(attributes.integers("is")[1] == 2);
  CHECK(attributes.reals("fs")[0] == 3);
  CHECK(attributes.texts("ss").size() == 2);
}

TEST_CASE_FIXTURE(Folder, "an odd number of 4-bit elements survives packing") {
  Tensor nibbles(DataType::Int4, {3});
  std::copy_n(std::vector<int8_t>{-8, 7, -1}.begin(), 3, nibbles.values<int8_t>().begin());
  save_model(model_adding(nibbles), path / "m.onnx");
  CHECK(max_difference(addend(load_model(path / "m.onnx")), nibbles) == 0);
}

TEST_CASE_FIXTURE(Folder, "the writer makes names unique, and inputs and outputs keep theirs") {
  Model model = model_adding(make_scalar(2.0F));
  for (Value& value : model.graph.values) value.name = "y";
  model.graph[model.graph.inputs[0]].name = "x";
  save_model(model, path / "m.onnx");
  const Graph graph = load_model(path / "m.onnx").graph;
  CHECK(graph[graph.outputs[0]].name == "y");
  CHECK(graph[graph.nodes[0].input(1)].name == "y_1");
}

TEST_CASE_FIXTURE(Folder, "a subgraph's captures are saved by name and found again") {
  GraphBuilder inner;
  const auto branch =
      std::make_shared<const Graph>(inner.finish({inner.input(DataType::Float32, {})}));
  GraphBuilder g;
  const ValueId x = g.input(DataType::Float32, {});
  Model model;
  model.graph = g.finish({g.node("If", {g.input(DataType::Bool, {}), x},
                                 {{"then_branch", branch}, {"else_branch", branch}})});
  model.graph.nodes[0].captures = 1;
  save_model(model, path / "m.onnx");
  const Graph graph = load_model(path / "m.onnx").graph;
  CHECK(graph.nodes[0].captures == 1);
  CHECK(graph.nodes[0].input(1) == graph.inputs[0]);
  CHECK(graph.nodes[0].attributes.graph("else_branch").inputs.size() == 1);
}

TEST_CASE_FIXTURE(Folder, "saving over a model with external data leaves every copy of it whole") {
  std::mt19937 random(1);
  const Tensor first = random_floats(random, {1001, 3});
  const Tensor second = random_floats(random, {1001, 3});
  const fs::path model = path / "m.onnx";
  save_model(model_adding(first), model, 2000);
  const std::string bytes = contents(model);
  CHECK(bytes.size() < 2000);
  save_model(load_model(model), model, 2000);
  CHECK(contents(model) == bytes);
  CHECK(files() == 2);

  fs::copy_file(model, path / "copy.onnx");
  save_model(model_adding(second), model, 2000);
  CHECK(max_difference(addend(load_model(model)), second) == 0);
  CHECK(max_difference(addend(load_model(path / "copy.onnx")), first) == 0);
  CHECK_THROWS_WITH(parse_model(std::as_bytes(std::span(bytes))), doctest::Contains("its path"));
}

TEST_CASE_FIXTURE(Folder, "data that no model in the folder needs any more is removed") {
  std::mt19937 random(1);
  const auto save = [&](size_t max_file_bytes) {
    save_model(model_adding(random_floats(random, {1001, 3})), path / "m.onnx", max_file_bytes);
  };
  for (const char* name : {"m.onnx.data", "m.onnx.1.data", "n.onnx.0123456789abcdef.data"}) {
    write_file_atomically(path / name, "someone else's");
  }
  save(2000);
  save(2000);
  CHECK(files() == 3 + 2);
  fs::copy_file(path / "m.onnx", path / "m.bak");
  save(2000);
  CHECK(files() == 3 + 4);
  fs::remove(path / "m.bak");
  save(kMaxMessageBytes);
  CHECK(files() == 3 + 1);
}

TEST_CASE_FIXTURE(Folder, "a staged model can be loaded and measured, and then dropped") {
  std::mt19937 random(1);
  const fs::path model = path / "m.onnx";
  save_model(model_adding(random_floats(random, {1001, 3})), model, 2000);
  const Tensor old = addend(load_model(model));
  for (const size_t max_file_bytes : {size_t{2000}, kMaxMessageBytes}) {
    {
      const Tensor weights = random_floats(random, {2001, 3});
      const StagedModel staged(model_adding(weights), model, max_file_bytes);
      CHECK(max_difference(addend(load_model(staged.readable_path())), weights) == 0);
      CHECK(model_bytes(staged.readable_path()) - weights.size_bytes() < 500);
    }
    CHECK(files() == 2);
    CHECK(max_difference(addend(load_model(model)), old) == 0);
  }
}

TEST_CASE_FIXTURE(Folder, "a guard keeps a file that was read, even if the error is caught") {
  write_file_atomically(path / "a", "old");
  write_file_atomically(path / "b", "old");
  fs::create_hard_link(path / "a", path / "alias");
  {
    const FileGuard outer({path / "a", path / "b"});
    const FileGuard inner({path / "c"});
    CHECK_THROWS_WITH(contents(path / "alias"), doctest::Contains("is also an input"));
    CHECK_THROWS_WITH(write_file_atomically(path / "a", "new"), doctest::Contains("alias"));
    write_file_atomically(path / "b", "new");
    CHECK(contents(path / "b") == "new");
  }
  CHECK(contents(path / "a") == "old");
}

TEST_CASE_FIXTURE(Folder, "files that belong together are never part old and part new") {
  for (const char* name : {"a", "b", "c"}) write_file_atomically(path / name, "old");
  {
    AtomicFiles together;
    for (const char* name : {"a", "b", "c"}) together.add(path / name).write("new");
    fs::remove(path / "b");
    fs::create_directory(path / "b");  // Stops the commit halfway.
    CHECK_THROWS_AS(together.commit(), Error);
  }
  CHECK(contents(path / "a") == contents(path / "c"));
  CHECK(files() == 3);
}

TEST_CASE_FIXTURE(Folder, "a model cut short anywhere is refused") {
  save_model(model_adding(make_scalar(2.0F)), path / "m.onnx");
  const std::string bytes = contents(path / "m.onnx");
  CHECK(parse_model(std::as_bytes(std::span(bytes))).graph.nodes.size() == 1);
  for (size_t size = 0; size < bytes.size(); ++size) {
    CHECK_THROWS_AS(parse_model(std::as_bytes(std::span(bytes).first(size))), Error);
  }
}

TEST_CASE_FIXTURE(Folder, "an atomic file changes nothing until it is committed") {
  write_file_atomically(path / "a", "old");
  {
    AtomicFile abandoned(path / "a");
    abandoned.write("new");
  }
  CHECK(contents(path / "a") == "old");
  CHECK(files() == 1);

  fs::create_symlink("a", path / "link");
  write_file_atomically(path / "link", "new");
  CHECK(contents(path / "link") == "new");
  CHECK(contents(path / "a") == "old");
  CHECK_THROWS_WITH(write_file_atomically(path, ""), doctest::Contains("it is a folder"));
  CHECK_THROWS_WITH(write_file_atomically(path / "no" / "a", ""), doctest::Contains("no/a"));
}

TEST_CASE_FIXTURE(Folder, "npy files round-trip, and one cut short anywhere is refused") {
  const fs::path file = path / "t.npy";
  for (const Tensor& tensor : {Tensor(DataType::Int64, {0, 3}), make_scalar(true),
                               make_tensor<float>({2, 1}, {1.5, -2})}) {
    save_npy(file, tensor);
    CHECK(max_difference(load_npy(file), tensor) == 0);
  }
  for (auto size = fs::file_size(file); size-- > 0;) {
    fs::resize_file(file, size);
    CHECK_THROWS_AS(load_npy(file), Error);
  }
}

}  // namespace
}  // namespace octet::test
