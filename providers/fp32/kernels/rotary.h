#pragma once

#include "providers/fp32/kernels/attention_jobs.h"
#include "providers/fp32/kernels/vector.h"

namespace octet::fp32 {
namespace {

/// Turns each pair of neighbours (a, b) into (-b, a).
OCTET_INLINE Vector quarter_turn(Vector x) {
  using Pairs = uint64_t __attribute__((vector_size(sizeof(Vector))));
  const auto pairs = reinterpret_cast<Pairs>(x.data);
  return Vector(reinterpret_cast<Vector::register_type>((pairs << 32 | pairs >> 32) ^ 0x80000000U));
}

inline void rotate(const Rotation& shared) {
  const Rotation job = shared;  // Stores cannot alias a local copy.
  const int64_t second = job.angle_per_pair ? 0 : job.pairs;
  for (int64_t row = 0; row < job.rows; ++row) {
    const float* in = job.in.data + row * job.in.stride;
    const float* cos = job.cos.data + row * job.cos.stride;
    const float* sin = job.sin.data + row * job.sin.stride;
    float* out = job.out.data + row * job.out.stride;
    if (!job.interleaved) {
      for_each_vector(job.pairs, [&](int64_t i, auto lanes) OCTET_INLINE_LAMBDA {
        const Vector a = lanes.load(in + i), b = lanes.load(in + job.pairs + i);
        lanes.store(out + i, a * lanes.load(cos + i) - b * lanes.load(sin + i));
        lanes.store(out + job.pairs + i,
                    b * lanes.load(cos + second + i) + a * lanes.load(sin + second + i));
      });
      continue;
    }
    for_each_vector(2 * job.pairs, [&](int64_t i, auto lanes) OCTET_INLINE_LAMBDA {
      const auto factors = [&](const float* table) OCTET_INLINE_LAMBDA {
        if (!job.angle_per_pair) return lanes.load(table + i);
        const Vector once = lanes_at(i / 2, job.pairs).load(table + i / 2);
        Vector twice, unused;
        zip(once, once, twice, unused);
        return twice;
      };
      const Vector x = lanes.load(in + i);
      lanes.store(out + i, x * factors(cos) + quarter_turn(x) * factors(sin));
    });
  }
}

}  // namespace
}  // namespace octet::fp32
