// Saves the differential test's first graphs in a folder, as seeds for the model fuzzer.

#include <fmt/core.h>

#include "runtime/formats/onnx_file.h"
#include "test/support/random_graph.h"

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  for (int seed = 0; seed < 300; ++seed) {
    octet::Model model;
    model.graph = octet::test::random_graph(seed, seed % 3 != 0).graph;
    if (seed % 2 == 1) {  // With a batch that changes from run to run.
      (*model.graph[model.graph.inputs[0]].shape)[0] = -1;
    }
    model.opsets[""] = 21;
    octet::save_model(model, fmt::format("{}/random_{}.onnx", argv[1], seed));
  }
}
