// Saves the differential test's first graphs in a folder, as seeds for the model fuzzer.

#include <fmt/core.h>

#include "runtime/formats/onnx_file.h"
#include "test/support/random_graph.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  for (int seed = 0; seed < 300; ++seed) {
    octet::Model model;
    model.graph = octet::test::random_graph(seed, seed % 3 != 0).graph;
    model.opsets[""] = 21;
    octet::save_model(model, fmt::format("{}/random_{}.onnx", argv[1], seed));
  }
}
