#include "feeds.h"

#include <fmt/core.h>
#include <octet/vision.h>

#include <algorithm>
#include <random>

#include "arguments.h"
#include "describe.h"
#include "options.h"
#include "runtime/platform/program.h"

namespace octet::cli {
namespace {

/// Floats are noise, as zeros could be unusually fast. Integers are often indices, masks or
/// lengths, for which 1 is the safest value.
Tensor made_up_tensor(DataType type, const Shape& shape) {
  Tensor tensor(type, shape);
  std::minstd_rand random;
  if (type == DataType::Float32) {
    std::uniform_real_distribution<float> noise(-1, 1);
    for (float& value : tensor.values<float>()) value = noise(random);
  } else if (type == DataType::UInt8) {
    for (uint8_t& value : tensor.values<uint8_t>()) value = static_cast<uint8_t>(random());
  } else if (type == DataType::Int64) {
    std::fill_n(tensor.values<int64_t>().begin(), tensor.size(), 1);
  } else if (type == DataType::Int32) {
    std::fill_n(tensor.values<int32_t>().begin(), tensor.size(), 1);
  }
  return tensor;
}

const Tensor* find_feed(const Feeds& feeds, const std::string& name) {
  const auto feed = std::find_if(feeds.begin(), feeds.end(),
                                 [&](const NamedTensor& named) { return named.name == name; });
  return feed == feeds.end() ? nullptr : &feed->tensor;
}

/// The sizes that the feeds give to symbolic dimensions.
std::map<std::string, int64_t> named_dimensions(const Session& session, const Feeds& feeds) {
  std::map<std::string, int64_t> sizes;
  for (const TensorSpec& input : session.inputs()) {
    const Tensor* feed = find_feed(feeds, input.name);
    if (feed == nullptr || feed->shape().size() != input.dim_names.size()) continue;
    for (size_t axis = 0; axis < input.dim_names.size(); ++axis) {
      if (!input.dim_names[axis].empty()) sizes[input.dim_names[axis]] = feed->shape()[axis];
    }
  }
  return sizes;
}

std::optional<Shape> declared_shape(const TensorSpec& input,
                                    const std::map<std::string, int64_t>& named) {
  if (!input.shape) return std::nullopt;
  Shape shape = *input.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] >= 0) continue;
    const std::string& name = input.dim_names[axis];
    if (const auto known = named.find(name); known != named.end()) {
      shape[axis] = known->second;
    } else if (axis == 0 || name.starts_with("batch")) {
      shape[axis] = 1;
    } else {
      return std::nullopt;
    }
  }
  return shape;
}

Shape choose_shape(const Session& session, const TensorSpec& input, const Feeds& feeds) {
  if (const auto shape = declared_shape(input, named_dimensions(session, feeds))) return *shape;
  if (session.metadata().contains(kPreprocessingKey)) {
    return preprocess(Tensor(DataType::UInt8, {1, 1, 3}), preprocessing_for(session)).shape();
  }
  Shape example = input.shape.value_or(Shape{1, 3, 224, 224});
  for (size_t axis = 0; axis < example.size(); ++axis) {
    if (example[axis] < 0) example[axis] = axis == 0 ? 1 : example.size() == 4 ? 224 : 128;
  }
  refuse("input '{0}' has shape {1}; give its size, as in --shape {0}={2}", input.name,
         describe_shape(input), to_string(example));
}

}  // namespace

Feeds load_feeds(const Session& session, const std::vector<std::string>& arguments) {
  Feeds feeds;
  for (const auto& [input, file] : parse_input_arguments("--input", arguments, session)) {
    feeds.push_back({input.name, load_npy(file)});
  }
  return feeds;
}

Feeds complete_feeds(const Session& session, const std::vector<std::string>& shapes, Feeds feeds) {
  for (const auto& [input, text] : parse_input_arguments("--shape", shapes, session)) {
    if (find_feed(feeds, input.name) != nullptr) {
      throw UsageError(fmt::format("input '{}' has both --input and --shape", input.name));
    }
    feeds.push_back({input.name, made_up_tensor(input.type, parse_dimensions("--shape", text))});
  }
  for (const TensorSpec& input : session.inputs()) {
    if (find_feed(feeds, input.name) != nullptr) continue;
    feeds.push_back({input.name, made_up_tensor(input.type, choose_shape(session, input, feeds))});
  }
  return feeds;
}

Feeds within_memory(const Limits& limits, const std::function<Feeds()>& make) {
  const auto budget = std::make_shared<MemoryBudget>(limits.max_memory);
  const BudgetScope scope(budget);
  try {
    return make();
  } catch (const Error& error) {
    if (error.code() != ErrorCode::LimitExceeded) throw;
    throw Error(error.code(), fmt::format("the inputs are too large: {}", error.what()));
  }
}

}  // namespace octet::cli
