#include <doctest/doctest.h>

#include "runtime/tensor_values.h"
#include "test/providers/fp32/trial.h"

namespace octet::test {
namespace {

TEST_CASE("GroupQueryAttention matches the reference") {
  std::mt19937 random(14);
  for (int round = 0; round < 48; ++round) {
    CAPTURE(round);
    const int64_t shared = pick(random, 1, 2), heads = shared * pick(random, 1, 3);
    const int64_t tokens = one_of(random, {1, 2, 70}), past = one_of(random, {0, 3, 130});
    const int64_t total = past + tokens, capacity = past + one_of(random, {0, tokens + 2});
    const int64_t size = one_of(random, {6, 40}), pairs = pick(random, 1, size / 2);
    const bool packed = round % 2 == 0;
    Trial t(random);
    const auto maybe = [&](const auto& make) {
      return pick(random, 0, 1) ? make() : ValueId::None;
    };
    const auto part = [&](int64_t count) { return t.plain({2, tokens, count * size}); };
    const std::vector<int32_t> last_keys = {
        static_cast<int32_t>(total - 1),
        static_cast<int32_t>(pick(random, past == 0 ? 0 : tokens, total) - 1)};
    std::vector<int64_t> positions(2 * tokens);
    for (int64_t& position : positions) position = pick(random, 0, 9);
    const std::vector inputs = {part(packed ? heads + 2 * shared : heads),
                                packed ? ValueId::None : part(shared),
                                packed ? ValueId::None : part(shared),
                                t.plain({2, shared, capacity, size}),
                                t.plain({2, shared, capacity, size}),
                                t.feed(make_tensor({2}, last_keys)),
                                t.constant(make_scalar(static_cast<int32_t>(total))),
                                t.weights({total + 9, pairs}),
                                t.weights({total + 9, pairs}),
                                maybe([&] {
                                  return t.feed(make_tensor({2, tokens}, positions));
                                }),
                                maybe([&] {
                                  return t.plain({1, heads, tokens, total});
                                })};
    const Attributes attributes{{"num_heads", heads},
                                {"kv_num_heads", shared},
                                {"do_rotary", pick(random, 0, 1)},
                                {"rotary_interleaved", pick(random, 0, 1)},
                                {"local_window_size", one_of(random, {-1, 1, 5, 66})},
                                {"softcap", static_cast<float>(pick(random, 0, 1))}};
    t.check(t.node_with_outputs(pick(random, 1, 3), "com.microsoft.GroupQueryAttention", inputs,
                                attributes),
            "grouped_attention");
  }
}

}  // namespace
}  // namespace octet::test
