// Loads a model, and runs it on made-up inputs of changing shapes. The last run must give what a
// new session gives.

#include <octet/session.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <random>

#include "runtime/fail.h"
#include "runtime/formats/model_files.h"
#include "test/fuzz/target.h"

namespace octet {
namespace {

constexpr size_t kMaxMemory = 2 << 20;
constexpr int kRuns = 3;
// Empty, small, and past the width of a vector or a tile.
constexpr int64_t kSizes[] = {0, 1, 1, 1, 2, 2, 3, 3, 4, 5, 9, 17};

template <typename T>
void fill_small(Tensor& tensor, std::minstd_rand& random, int low, int count) {
  for (T& value : tensor.values<T>())
    value = static_cast<T>(low + static_cast<int>(random() % count));
}

/// Dimensions of the same name nearly always agree.
Shape make_shape(const TensorSpec& spec, std::map<std::string, int64_t>& named,
                 std::minstd_rand& random) {
  Shape shape = spec.shape.value_or(Shape{-1, -1});
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) continue;
    shape[axis] = kSizes[random() % std::size(kSizes)];
    if (spec.shape && !spec.dim_names[axis].empty() && random() % 32 != 0) {
      shape[axis] = named.emplace(spec.dim_names[axis], shape[axis]).first->second;
    }
  }
  return shape;
}

Tensor make_input(const TensorSpec& spec, const Shape& shape, std::minstd_rand& random) {
  if (shape.elements() * element_size(spec.type) > kMaxMemory / 8) {
    fail(ErrorCode::LimitExceeded, "the input is too large to be worth the time");
  }
  Tensor tensor(spec.type, shape);
  // Mostly numbers that pass as sizes and indices; now and then any bits, NaNs among them.
  const bool tame = random() % 8 != 0;
  const int least = random() % 4 == 0 ? -1 : 0;
  if (spec.type == DataType::Bool) {
    fill_small<bool>(tensor, random, 0, 2);
  } else if (tame && spec.type == DataType::Float32) {
    fill_small<float>(tensor, random, -2, 7);
  } else if (tame && spec.type == DataType::Int64) {
    fill_small<int64_t>(tensor, random, least, 3 - least);
  } else if (tame && spec.type == DataType::Int32) {
    fill_small<int32_t>(tensor, random, least, 3 - least);
  } else if (spec.type != DataType::Int4 && spec.type != DataType::UInt4) {
    for (uint8_t& byte : std::span(static_cast<uint8_t*>(tensor.data()), tensor.size_bytes())) {
      byte = static_cast<uint8_t>(random());
    }
  }
  return tensor;
}

Feeds make_feeds(const Session& session, std::minstd_rand& random) {
  Feeds feeds;
  std::map<std::string, int64_t> named;
  for (const TensorSpec& spec : session.inputs()) {
    feeds.push_back({spec.name, make_input(spec, make_shape(spec, named, random), random)});
  }
  return feeds;
}

/// Whether the run gave results. Whether memory suffices may depend on earlier runs, so that error
/// ends the trial.
bool try_run(const Session& session, const Feeds& feeds, std::vector<Tensor>& results) {
  try {
    session.run(feeds, results);
    return true;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::LimitExceeded) throw;
    return false;
  }
}

bool same_bytes(const Tensor& a, const Tensor& b) {
  return a.type() == b.type() && a.shape() == b.shape() &&
         (a.size() == 0 || std::memcmp(a.data(), b.data(), a.size_bytes()) == 0);
}

bool may_draw_at_random(std::string_view model) {
  const auto mentions = [&](const char* name) { return model.find(name) != model.npos; };
  return std::ranges::any_of(std::array{"Random", "Bernoulli", "Multinomial", "Dropout"}, mentions);
}

void load_and_run(std::string_view bytes) {
  static const std::vector<Isa> isas = supported_isas();
  std::minstd_rand random(std::hash<std::string_view>()(bytes));
  const SessionOptions options{.threads = 1,
                               .isa = isas[random() % isas.size()],
                               .optimize = random() % 4 != 0,
                               .limits = {.max_memory = kMaxMemory, .max_loop_iterations = 20},
                               .skip_padding = random() % 4 == 0};
  const std::span<const std::byte> model = std::as_bytes(std::span(bytes));
  const Session veteran(model, options);
  Feeds feeds;
  std::vector<Tensor> results;
  bool ran = false;
  for (int run = 0; run < kRuns; ++run) {
    feeds = make_feeds(veteran, random);
    ran = try_run(veteran, feeds, results);
  }
  if (may_draw_at_random(bytes)) return;
  std::vector<Tensor> expected;
  if (try_run(Session(model, options), feeds, expected) != ran ||
      (ran && !std::ranges::equal(results, expected, same_bytes))) {
    std::fputs("the result depends on the runs before it\n", stderr);
    std::abort();
  }
}

}  // namespace
}  // namespace octet

void fuzz(std::string_view bytes) {
  octet::external_files(as_file(bytes));
  octet::load_and_run(bytes);
}
