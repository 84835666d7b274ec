#pragma once

#include "runtime/graph/graph.h"

namespace octet::test {

struct RandomGraph {
  Graph graph;
  Tensor input;
};

/// A small convolutional network in opset 21. A quantized one has exactly one right result.
RandomGraph random_graph(int seed, bool quantized);

}  // namespace octet::test
