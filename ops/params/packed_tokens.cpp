#include "ops/params/packed_tokens.h"

#include <algorithm>

#include "ops/common/checks.h"
#include "ops/common/shapes.h"

namespace octet {

BiasStrides::BiasStrides(const Shape& bias, int64_t rank, const Shape& mask) {
  if (rank < 3 || rank < std::ssize(bias) || bias.elements() == 0) {
    invalid("a bias of shape {} does not fit scores of rank {}", to_string(bias), rank);
  }
  const Shape shape = joined(filled_shape(rank - bias.size(), 1), bias);
  const int64_t queries = shape[rank - 2];
  const int64_t keys = shape.back();
  const int64_t sequences = shape[0] == 1 ? 1 : mask[0];
  if ((queries != 1 && queries != mask[1]) || (keys != 1 && keys != mask[1]) ||
      shape[0] % sequences != 0) {
    invalid("a bias of shape {} does not fit a mask of shape {}", to_string(bias), to_string(mask));
  }
  heads = shape.elements() / (sequences * queries * keys);
  sequence = sequences == 1 ? 0 : heads * queries * keys;
  head = heads == 1 ? 0 : queries * keys;
  query = queries == 1 ? 0 : keys;
  key = keys == 1 ? 0 : 1;
}

std::span<const int64_t> places_in(std::span<const int64_t> places, int64_t sequence,
                                   int64_t length) {
  const auto begin = std::lower_bound(places.begin(), places.end(), sequence * length);
  return {begin, std::lower_bound(begin, places.end(), (sequence + 1) * length)};
}

}  // namespace octet
