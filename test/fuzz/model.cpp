// Loads a model, and runs it on made-up inputs.

#include <octet/session.h>

#include <random>

#include "runtime/fail.h"
#include "test/fuzz/target.h"

namespace octet {
namespace {

constexpr size_t kMaxMemory = 2 << 20;

template <typename T>
void fill_small(Tensor& tensor, std::minstd_rand& random, int low, int count) {
  for (T& value : tensor.values<T>())
    value = static_cast<T>(low + static_cast<int>(random() % count));
}

Tensor make_input(const TensorSpec& spec, std::minstd_rand& random) {
  Shape shape = spec.shape.value_or(Shape{-1, -1});
  for (int64_t& dim : shape) dim = dim < 0 ? static_cast<int64_t>(random() % 5) : dim;
  if (shape.elements() * element_size(spec.type) > kMaxMemory / 8) {
    fail(ErrorCode::LimitExceeded, "the input is too large to be worth the time");
  }
  Tensor tensor(spec.type, shape);
  // Mostly numbers that pass as sizes and indices; now and then any bits, NaNs among them.
  const bool tame = random() % 8 != 0;
  if (spec.type == DataType::Bool) {
    fill_small<bool>(tensor, random, 0, 2);
  } else if (tame && spec.type == DataType::Float32) {
    fill_small<float>(tensor, random, -2, 7);
  } else if (tame && spec.type == DataType::Int64) {
    fill_small<int64_t>(tensor, random, -1, 4);
  } else if (tame && spec.type == DataType::Int32) {
    fill_small<int32_t>(tensor, random, -1, 4);
  } else if (spec.type != DataType::Int4 && spec.type != DataType::UInt4) {
    for (uint8_t& byte : std::span(static_cast<uint8_t*>(tensor.data()), tensor.size_bytes())) {
      byte = static_cast<uint8_t>(random());
    }
  }
  return tensor;
}

void load_and_run(std::string_view bytes) {
  static const std::vector<Isa> isas = supported_isas();
  std::minstd_rand random(std::hash<std::string_view>()(bytes));
  const Session session(std::as_bytes(std::span(bytes)),
                        {.threads = 1,
                         .isa = isas[random() % isas.size()],
                         .optimize = random() % 4 != 0,
                         .limits = {.max_memory = kMaxMemory, .max_loop_iterations = 20}});
  Feeds feeds;
  for (const TensorSpec& spec : session.inputs())
    feeds.push_back({spec.name, make_input(spec, random)});
  session.run(feeds);
}

}  // namespace
}  // namespace octet

void fuzz(std::string_view bytes) { octet::load_and_run(bytes); }
