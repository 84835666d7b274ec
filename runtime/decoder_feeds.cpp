#include "runtime/decoder_feeds.h"

#include <algorithm>

namespace octet {
namespace {

/// Inputs are told apart by the names that exporters agree on.
enum class Role { Other, Cache, Mask, Positions, Branch };

Role role_of(const TensorSpec& input) {
  const Shape shape = input.shape.value_or(Shape());
  const auto named = [&](const char* part) { return input.name.find(part) != std::string::npos; };
  if (input.type == DataType::Bool && named("use_cache")) return Role::Branch;
  if (shape.size() > 2 && (named("past") || named("cache")) &&
      std::find(shape.begin() + 1, shape.end(), -1) != shape.end()) {
    return Role::Cache;
  }
  if (shape.size() != 2 || (input.type != DataType::Int64 && input.type != DataType::Int32))
    return Role::Other;
  return named("attention_mask") ? Role::Mask : named("position") ? Role::Positions : Role::Other;
}

/// `tokens` is [batch, length].
Tensor implied_input(const TensorSpec& input, const Shape& tokens) {
  const Role role = role_of(input);
  Shape shape = input.shape.value_or(Shape());
  if (role == Role::Branch) {
    std::replace(shape.begin(), shape.end(), int64_t{-1}, int64_t{1});
    return {input.type, shape};
  }
  if (role == Role::Cache) {
    // The last open size is the length, and any before it the batch.
    size_t length = shape.size() - 1;
    while (shape[length] >= 0) --length;
    std::replace(shape.begin(), shape.end(), int64_t{-1}, tokens[0]);
    shape[length] = 0;
    return {input.type, shape};
  }
  Tensor tensor(input.type, tokens);
  for (int64_t i = 0; i < tokens.elements(); ++i) {
    const int64_t value = role == Role::Mask ? 1 : i % tokens[1];
    if (input.type == DataType::Int64) {
      tensor.values<int64_t>()[i] = value;
    } else {
      tensor.values<int32_t>()[i] = static_cast<int32_t>(value);
    }
  }
  return tensor;
}

}  // namespace

const TensorSpec* decoder_tokens(std::span<const TensorSpec> inputs) {
  if (std::ranges::count(inputs, Role::Cache, role_of) == 0 ||
      std::ranges::count(inputs, Role::Other, role_of) != 1) {
    return nullptr;
  }
  return &*std::ranges::find(inputs, Role::Other, role_of);
}

void complete_decoder_feeds(std::span<const TensorSpec> inputs, Feeds& feeds) {
  const auto feed_for = [&](const TensorSpec& input) {
    return std::ranges::find(feeds, input.name, &NamedTensor::name);
  };
  const auto is_given_cache = [&](const TensorSpec& input) {
    return role_of(input) == Role::Cache && feed_for(input) != feeds.end();
  };
  const TensorSpec* tokens = decoder_tokens(inputs);
  if (!tokens || feed_for(*tokens) == feeds.end() || std::ranges::any_of(inputs, is_given_cache))
    return;
  Tensor& ids = feed_for(*tokens)->tensor;
  // A tokenizer gives one prompt without a batch axis.
  if (ids.shape().size() == 1) ids = ids.reshaped({1, ids.shape()[0]});
  const Shape sizes = ids.shape();
  for (const TensorSpec& input : inputs) {
    if (sizes.size() == 2 && feed_for(input) == feeds.end())
      feeds.push_back({input.name, implied_input(input, sizes)});
  }
}

}  // namespace octet
