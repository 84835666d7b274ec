// ArgMax, ArgMin and TopK.

#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/extremes.h"
#include "ops/common/runs.h"

namespace octet {
namespace {

void infer_arg_extreme(const InferContext& context) {
  const Shape& x = typed_input(context, 0, kNumbers).shape;
  const size_t axis = axis_attribute(context.node, x.size(), 0);
  if (x[axis] == 0) invalid("axis {} of {} is empty", axis, to_string(x));
  Shape leading = sub_shape(x, 0, axis);
  if (context.node.attributes.integer("keepdims", 1) != 0) leading.push_back(1);
  context.set_output(0, DataType::Int64, joined(leading, sub_shape(x, axis + 1)));
}

template <bool Largest>
void run_arg_extreme(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const AxisSplit split(x.shape(), axis_attribute(call.node, x.shape().size(), 0));
  const bool last = call.node.attributes.integer("select_last_index", 0) != 0;
  find_extremes(x, split, 0, call.outputs[0].values<int64_t>(), {Largest, last});
}

void infer_top_k(const InferContext& context) {
  const TensorInfo& x = typed_input(context, 0, kNumbers);
  const size_t axis = axis_attribute(context.node, x.shape.size(), -1);
  const bool k_is_input = context.node.opset >= 10;
  if (k_is_input && !scalar_input(context, 1, kIndices).data) return;
  Shape shape = x.shape;
  shape[axis] =
      k_is_input ? Integers(*context.inputs[1].data)[0] : context.node.attributes.integer("k");
  if (shape[axis] < 0 || shape[axis] > x.shape[axis]) {
    invalid("k is {}, but axis {} has {} element(s)", shape[axis], axis, x.shape[axis]);
  }
  context.set_output(0, x.type, shape);
  context.set_output(1, DataType::Int64, shape);
}

/// Unsigned keys in the values' order, so that one sort serves every type. NaN is the largest.
uint64_t key_of(uint64_t value) { return value; }
uint64_t key_of(int64_t value) { return static_cast<uint64_t>(value) ^ (uint64_t{1} << 63); }
uint64_t key_of(double value) {
  if (std::isnan(value)) return UINT64_MAX;
  const auto magnitude = std::bit_cast<int64_t>(std::fabs(value));
  return key_of(value < 0 ? -magnitude : magnitude);
}

struct Entry {
  uint64_t key;
  int64_t index;

  bool operator<(const Entry& other) const {
    return key != other.key ? key < other.key : index < other.index;
  }
};

/// The `k` best entries so far, in room for twice as many. A few are kept in order. Of more, the
/// worse half is dropped whenever the room fills.
class Best {
 public:
  explicit Best(std::span<Entry> room) : room_(room), k_(room.size() / 2) {}

  /// Whether there are now just `k`, of which `worst` is the last.
  bool add(Entry entry) {
    if (k_ <= kKeptInOrder) {
      size_t place = count_;
      for (; place > 0 && entry < room_[place - 1]; --place) room_[place] = room_[place - 1];
      room_[place] = entry;
      count_ = std::min(count_ + 1, k_);
      return count_ == k_;
    }
    room_[count_++] = entry;
    if (count_ < room_.size()) return false;
    drop_worse();
    return true;
  }

  const Entry& worst() const { return room_[k_ - 1]; }

  /// Leaves them at the start of the room.
  void sort() {
    if (k_ <= kKeptInOrder) return;
    drop_worse();
    std::ranges::sort(room_.first(k_), std::less());
  }

 private:
  static constexpr size_t kKeptInOrder = 24;

  void drop_worse() {
    std::nth_element(room_.data(), room_.data() + k_ - 1, room_.data() + count_);
    count_ = k_;
  }

  std::span<Entry> room_;
  size_t k_;
  size_t count_ = 0;
};

/// Sorts a line's best entries into `room`. The worst of those known bars the later elements.
template <typename Wide, bool Largest>
void select_best(const Tensor& x, const AxisSplit& split, int64_t line, std::span<Entry> room) {
  const int64_t start = split.line_start(line);
  constexpr int64_t kGroup = 16;
  Best best(room);
  bool barred = false;
  Wide bar = 0, widened[kChunk];
  const auto passes = [&](Wide value) { return !(Largest ? value <= bar : value >= bar); };
  const auto any_passes = [&](const Wide* group) {
    int any = 0;
    for (int64_t i = 0; i < kGroup; ++i) any |= passes(group[i]) ? -1 : 0;
    return any != 0;
  };
  for (int64_t first = 0; first < split.length; first += kChunk) {
    const int64_t count = std::min(kChunk, split.length - first);
    const Wide* values = run_of(x, start + first * split.inner, split.inner, count, widened);
    for (int64_t group = 0; group < count; group += kGroup) {
      if (barred && group + kGroup <= count && !any_passes(values + group)) continue;
      // Listing the candidates first takes no branch that could be mispredicted.
      int64_t candidates[kGroup], found = 0;
      for (int64_t i = group; i < std::min(group + kGroup, count); ++i) {
        candidates[found] = i;
        found += !barred | passes(values[i]);
      }
      for (const int64_t i : std::span(candidates, found)) {
        if (!best.add({Largest ? ~key_of(values[i]) : key_of(values[i]), first + i})) continue;
        Wide worst;
        bar = *run_of(x, start + best.worst().index * split.inner, 1, 1, &worst);
        barred = true;
      }
    }
  }
  best.sort();
}

void run_top_k(const OpCall& call) {
  const Tensor& x = call.inputs[0];
  const size_t axis = axis_attribute(call.node, x.shape().size(), -1);
  const AxisSplit in(x.shape(), axis);
  const AxisSplit out(call.outputs[call.has_output(0) ? 0 : 1].shape(), axis);
  if (out.length == 0) return;
  const bool largest = call.node.attributes.integer("largest", 1) != 0;

  // A usual k needs no allocation.
  constexpr int64_t kFew = 1024;
  Entry few[2 * kFew];
  Tensor many = out.length > kFew ? Tensor(DataType::Int64, {out.length, 4}) : Tensor();
  const std::span<Entry> best(many.defined() ? static_cast<Entry*>(many.data()) : few,
                              2 * out.length);
  for (int64_t line = 0; line < in.lines(); ++line) {
    const auto select = [&]<typename Wide>(Wide) {
      (largest ? select_best<Wide, true> : select_best<Wide, false>)(x, in, line, best);
    };
    x.type() == DataType::Float32 ? select(float{}) : with_wide_type(x.type(), select);
    const int64_t from = in.line_start(line), to = out.line_start(line);
    for (int64_t i = 0; i < out.length; ++i) {
      const int64_t index = best[i].index, at = to + i * out.inner;
      if (call.has_output(0)) copy_elements(x, from + index * in.inner, call.outputs[0], at);
      if (call.has_output(1)) store(call.outputs[1], at, index);
    }
  }
}

constexpr OpDef kOps[] = {
    {"ArgMax", 1, infer_arg_extreme, run_arg_extreme<true>, 1},
    {"ArgMin", 1, infer_arg_extreme, run_arg_extreme<false>, 1},
    {"TopK", 1, infer_top_k, run_top_k, 2, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> ranking_ops() { return kOps; }

}  // namespace octet
