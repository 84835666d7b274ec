#pragma once

#include <doctest/doctest.h>
#include <octet/error.h>
#include <octet/session.h>

#include <functional>
#include <string>

#include "test/support/graph_builder.h"

namespace octet::test {

using Ints = std::vector<int64_t>;

/// Builds graphs and opens them as users do, through a file.
struct SessionFixture : GraphBuilder {
  /// The graph's first input is renamed "x".
  static Session open(Graph graph, const SessionOptions& options = {.threads = 1});

  ValueId floats(const Shape& shape) { return input(DataType::Float32, shape); }
  ValueId noise(const Shape& shape) { return constant(random_floats(random, shape)); }
  ValueId ints(const Ints& values) { return constant(make_tensor({std::ssize(values)}, values)); }

  /// A residual block and a classifier for inputs of shape [?, 8, ?, ?].
  Graph small_network(bool quantized);
  Feeds feed(const Shape& shape) { return {{"x", random_floats(random, shape)}}; }

  std::mt19937 random{11};
};

/// Checks that `action` throws an `Error` with that code whose message holds `words`.
void check_error(ErrorCode code, const std::string& words, const std::function<void()>& action);

}  // namespace octet::test
