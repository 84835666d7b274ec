// ONNX Runtime's GroupQueryAttention.

#include "ops/params/grouped_attention.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/common/checks.h"
#include "ops/common/elements.h"

namespace octet {
namespace {

using namespace grouped_input;

void infer_grouped_attention(const InferContext& c) {
  if (!c.input(kTotal).data) return;
  const GroupedAttention a(c);
  const DataType type = c.input(kQuery).type;
  c.set_output(0, type, {a.batch, a.tokens, a.heads * a.size});
  for (const size_t i : {1, 2}) c.set_output(i, type, a.cache_shape());
}

GroupedAttention parameters_of(const OpCall& call) {
  std::array<TensorInfo, kInputCount> infos;
  for (size_t i = 0; i < infos.size(); ++i) {
    if (call.has_input(i))
      infos[i] = {call.inputs[i].type(), call.inputs[i].shape(), &call.inputs[i]};
  }
  return GroupedAttention({call.node, infos, {}});
}

/// The keys and values that one group of heads shares, in one sequence.
class Group {
 public:
  Group(const OpCall& call, const GroupedAttention& a, int64_t item, int64_t index)
      : call_(call),
        a_(a),
        item_(item),
        length_(a.length(call.inputs[kLastKeys].values<int32_t>()[item])),
        keys_(fill_cache(0, index)),
        values_(fill_cache(1, index)),
        scratch_(DataType::Float64, {a.capacity + 2 * a.size}) {}

  void attend(int64_t head, int64_t token) {
    const int64_t next = a_.past(length_) + token + 1;
    const int64_t first = a_.window > 0 ? std::max<int64_t>(next - a_.window, 0) : 0;
    const int64_t end = std::min(next, length_);
    double* query = scratch_.values<double>().data();
    double* result = query + a_.size;
    double* scores = result + a_.size;
    read_head(kQuery, head, token, query);

    const double sink = call_.has_input(kSinks) ? Reals(call_.inputs[kSinks])[head] : 0;
    double peak = a_.has_sinks ? sink : std::numeric_limits<double>::lowest();
    for (int64_t j = first; j < end; ++j) {
      const double* key = keys_.values<double>().data() + j * a_.size;
      double score = 0;
      for (int64_t d = 0; d < a_.size; ++d) score += query[d] * key[d];
      score *= a_.scale;
      if (a_.cap > 0) score = a_.cap * std::tanh(score / a_.cap);
      scores[j] = score + bias(head, token, j);
      peak = std::max(peak, scores[j]);
    }
    double total = a_.has_sinks ? std::exp(sink - peak) : 0;
    for (int64_t j = first; j < end; ++j) total += scores[j] = std::exp(scores[j] - peak);
    std::fill_n(result, a_.size, 0);
    for (int64_t j = first; j < end && total != 0; ++j) {
      const double* value = values_.values<double>().data() + j * a_.size;
      const double weight = scores[j] / total;
      for (int64_t d = 0; d < a_.size; ++d) result[d] += weight * value[d];
    }
    const int64_t row = (item_ * a_.tokens + token) * a_.heads + head;
    write_run(call_.outputs[0], row * a_.size, a_.size, result);
  }

 private:
  double bias(int64_t head, int64_t token, int64_t key) const {
    if (!call_.has_input(kBias)) return 0;
    const Shape& s = call_.inputs[kBias].shape();
    const int64_t row = (item_ % s[0] * s[1] + head % s[1]) * s[2] + token % s[2];
    return Reals(call_.inputs[kBias])[row * s[3] + key];
  }

  /// A new token's query, key or value; the first two are rotated.
  void read_head(size_t which, int64_t head, int64_t token, double* to) const {
    const GroupedAttention::Part& part = a_.parts[which];
    const int64_t first = (item_ * a_.tokens + token) * part.width + part.column + head * a_.size;
    read_run(call_.inputs[part.input], first, 1, a_.size, to);
    if (which == kValue || a_.pairs == 0) return;
    const int64_t* positions =
        call_.has_input(kPositions) ? call_.inputs[kPositions].values<int64_t>().data() : nullptr;
    const int64_t angles = a_.position(positions, item_, token, length_) * a_.pairs;
    for (int64_t i = 0; i < a_.pairs; ++i) {
      const double cos = Reals(call_.inputs[kCos])[angles + i];
      const double sin = Reals(call_.inputs[kSin])[angles + i];
      double& x = to[a_.interleaved ? 2 * i : i];
      double& y = to[a_.interleaved ? 2 * i + 1 : i + a_.pairs];
      const double turned = x * cos - y * sin;
      y = y * cos + x * sin;
      x = turned;
    }
  }

  /// Gives the group's keys or values, and writes them to their output.
  Tensor fill_cache(size_t which, int64_t index) const {
    Tensor cache(DataType::Float64, {a_.capacity, a_.size});
    fill_elements(cache, 0);
    double* rows = cache.values<double>().data();
    const int64_t past = a_.past(length_), group = item_ * a_.shared_heads + index;
    if (past > 0) {
      read_run(call_.inputs[kPastKey + which], group * a_.past_capacity * a_.size, 1,
               past * a_.size, rows);
    }
    for (int64_t token = 0; token < a_.tokens; ++token)
      read_head(kKey + which, index, token, rows + (past + token) * a_.size);
    if (call_.has_output(1 + which))
      write_run(call_.outputs[1 + which], group * count_of(cache), count_of(cache), rows);
    return cache;
  }

  const OpCall& call_;
  const GroupedAttention& a_;
  int64_t item_;
  int64_t length_;
  Tensor keys_, values_, scratch_;
};

void run_grouped_attention(const OpCall& call) {
  const GroupedAttention a = parameters_of(call);
  const int64_t members = a.heads / a.shared_heads;
  for (int64_t i = 0; i < a.batch * a.shared_heads; ++i) {
    const int64_t index = i % a.shared_heads;
    Group group(call, a, i / a.shared_heads, index);
    for (int64_t row = 0; call.has_output(0) && row < members * a.tokens; ++row)
      group.attend(index * members + row / a.tokens, row % a.tokens);
  }
}

constexpr OpDef kOps[] = {
    {"GroupQueryAttention", 1, infer_grouped_attention, run_grouped_attention, kInputCount,
     Trait::KeepsType | Trait::Heavy, kMicrosoftDomain},
};

}  // namespace

std::span<const OpDef> grouped_attention_ops() { return kOps; }

}  // namespace octet
