// NonMaxSuppression, RoiAlign and MaxRoiPool.

#include <algorithm>
#include <array>
#include <cmath>

#include "ops/common/attributes.h"
#include "ops/common/checks.h"
#include "ops/common/elements.h"
#include "ops/common/shapes.h"
#include "ops/params/regions.h"
#include "runtime/tensor_values.h"

namespace octet {
namespace {

struct Box {
  std::array<float, 2> low;
  std::array<float, 2> high;

  float area() const { return (high[0] - low[0]) * (high[1] - low[1]); }
};

Box box_at(const float* numbers, bool centred) {
  Box box{};
  for (size_t i = 0; i < 2; ++i) {
    const float a = numbers[i];
    const float b = numbers[i + 2];
    box.low[i] = centred ? a - b / 2 : std::min(a, b);
    box.high[i] = centred ? a + b / 2 : std::max(a, b);
  }
  return box;
}

// Whether the intersection over the union passes `threshold`.
bool overlaps(const Box& a, const Box& b, float threshold) {
  float common = 1;
  for (size_t i = 0; i < 2; ++i) {
    const float side = std::min(a.high[i], b.high[i]) - std::max(a.low[i], b.low[i]);
    if (side <= 0) return false;
    common *= side;
  }
  return common / (a.area() + b.area() - common) > threshold;
}

void infer_suppression(const InferContext& c) {
  const Shape& scores = typed_input(c, 1, only(DataType::Float32)).shape;
  require_rank(c, 1, 3, 3);
  shaped_input(c, 0, only(DataType::Float32), {scores[0], scores[2], 4});
  for (size_t i = 2; i < 5; ++i) {
    if (c.has_input(i)) scalar_input(c, i, i == 2 ? kIndices : kFloats);
  }
}

void run_suppression(const OpCall& call) {
  const Shape& shape = call.inputs[1].shape();
  const int64_t most = call.has_input(2) ? Integers(call.inputs[2])[0] : 0;
  const auto threshold = static_cast<float>(call.has_input(3) ? number_at(call.inputs[3]) : 0);
  const double least = call.has_input(4) ? number_at(call.inputs[4]) : -HUGE_VAL;
  const bool centred = call.node.attributes.integer("center_point_box", 0) != 0;

  std::vector<int64_t> selected;
  std::vector<std::pair<float, int64_t>> candidates;
  std::vector<Box> kept;
  for (int64_t list = 0; shape[2] > 0 && list < shape[0] * shape[1]; ++list) {
    const int64_t image = list / shape[1];
    const float* scores = call.inputs[1].values<float>().data() + list * shape[2];
    const float* boxes = call.inputs[0].values<float>().data() + image * shape[2] * 4;
    // A heap, since few candidates are looked at. Among equal scores the first box wins.
    candidates.clear();
    for (int64_t i = 0; i < shape[2]; ++i) {
      if (scores[i] > least) candidates.emplace_back(scores[i], -i);
    }
    std::make_heap(candidates.begin(), candidates.end());
    kept.clear();
    while (!candidates.empty() && std::ssize(kept) < most) {
      const int64_t index = -candidates.front().second;
      std::pop_heap(candidates.begin(), candidates.end());
      candidates.pop_back();
      const Box box = box_at(boxes + index * 4, centred);
      const auto hides = [&](const Box& other) { return overlaps(box, other, threshold); };
      if (std::ranges::any_of(kept, hides)) continue;
      kept.push_back(box);
      selected.insert(selected.end(), {image, list % shape[1], index});
    }
  }
  call.outputs[0] = make_tensor({std::ssize(selected) / 3, 3}, selected);
}

const TensorInfo& feature_maps(const InferContext& c, int64_t numbers_in_region) {
  const TensorInfo& x = typed_input(c, 0, kFloats);
  require_rank(c, 0, 4, 4);
  require_rank(c, 1, 2, 2);
  shaped_input(c, 1, only(x.type), {c.input(1).shape[0], numbers_in_region});
  if (x.shape[2] == 0 || x.shape[3] == 0) invalid("its input {} is empty", to_string(x.shape));
  return x;
}

void infer_roi_align(const InferContext& c) {
  const TensorInfo& x = feature_maps(c, 4);
  const int64_t regions = c.input(1).shape[0];
  shaped_input(c, 2, kIndices, {regions});
  roi_alignment(c.node);
  c.set_output(0, x.type,
               {regions, x.shape[1], positive_attribute(c.node, "output_height", 1),
                positive_attribute(c.node, "output_width", 1)});
}

void run_roi_align(const OpCall& call) {
  const Shape& in = call.inputs[0].shape();
  const Shape& out = call.outputs[0].shape();
  const Reals x(call.inputs[0]);
  const Reals regions(call.inputs[1]);
  const RoiAlignment how = roi_alignment(call.node);
  const bool average = how.average;
  Tensor scratch(DataType::Float64, {in[1]});
  const std::span<double> results = scratch.values<double>();
  for (int64_t r = 0; r < out[0]; ++r) {
    const int64_t image = checked_image(Reals(call.inputs[2])[r], in[0]);
    const BinSamples rows(how, regions[4 * r + 1], regions[4 * r + 3], out[2], in[2]);
    const BinSamples columns(how, regions[4 * r], regions[4 * r + 2], out[3], in[3]);
    const int64_t samples = rows.count() * columns.count();
    for (int64_t bin = 0; bin < out[2] * out[3]; ++bin) {
      std::fill(results.begin(), results.end(), average || samples == 0 ? 0 : -HUGE_VAL);
      for (int64_t s = 0; s < samples; ++s) {
        const auto row = rows.taps(bin / out[3], s / columns.count());
        const auto column = columns.taps(bin % out[3], s % columns.count());
        // ONNX's maximum is over the weighted neighbours, not over the interpolated samples.
        for (size_t corner = 0; corner < 4; ++corner) {
          const float weight = row.weight[corner / 2] * column.weight[corner % 2];
          int64_t at =
              (image * in[1] * in[2] + row.index[corner / 2]) * in[3] + column.index[corner % 2];
          for (double& result : results) {
            result = average ? result + weight * x[at] : std::max(result, weight * x[at]);
            at += in[2] * in[3];
          }
        }
      }
      const auto divisor = static_cast<double>(average ? std::max<int64_t>(samples, 1) : 1);
      for (int64_t c = 0; c < in[1]; ++c) {
        store(call.outputs[0], (r * in[1] + c) * out[2] * out[3] + bin, results[c] / divisor);
      }
    }
  }
}

void infer_max_roi_pool(const InferContext& c) {
  const TensorInfo& x = feature_maps(c, 5);
  const Shape bins = bounded_list(c.node, "pooled_shape", 2, 1);
  c.set_output(0, x.type, joined({c.input(1).shape[0], x.shape[1]}, bins));
}

void run_max_roi_pool(const OpCall& call) {
  const Shape& in = call.inputs[0].shape();
  const Shape& out = call.outputs[0].shape();
  const Reals x(call.inputs[0]);
  const Reals regions(call.inputs[1]);
  const float scale = call.node.attributes.real("spatial_scale", 1.f);
  Shape at = {0, 0, 0, 0};
  // The pixels of the current bin along axis 2 or 3.
  const auto range = [&](size_t axis) {
    const int64_t first = 5 * at[0] + (axis == 2 ? 2 : 1);
    const float start = std::round(static_cast<float>(regions[first]) * scale);
    const float end = std::round(static_cast<float>(regions[first + 2]) * scale);
    const float bin = std::max(end - start + 1, 1.f) / static_cast<float>(out[axis]);
    const auto clamped = [&](double edge) {
      return static_cast<int64_t>(edge > 0 ? std::min(edge, static_cast<double>(in[axis])) : 0);
    };
    return std::pair(clamped(start + std::floor(static_cast<float>(at[axis]) * bin)),
                     clamped(start + std::ceil(static_cast<float>(at[axis] + 1) * bin)));
  };
  for (int64_t i = 0; i < count_of(call.outputs[0]); ++i, next_index(at, out)) {
    const int64_t map = checked_image(regions[5 * at[0]], in[0]) * in[1] + at[1];
    const auto [top, bottom] = range(2);
    const auto [left, right] = range(3);
    double largest = top < bottom && left < right ? -HUGE_VAL : 0;
    for (int64_t row = top; row < bottom; ++row) {
      for (int64_t column = left; column < right; ++column) {
        largest = std::max(largest, x[(map * in[2] + row) * in[3] + column]);
      }
    }
    store(call.outputs[0], i, largest);
  }
}

constexpr OpDef kOps[] = {
    {"MaxRoiPool", 1, infer_max_roi_pool, run_max_roi_pool, 2, Trait::KeepsType},
    {"NonMaxSuppression", 10, infer_suppression, run_suppression, 5},
    {"RoiAlign", 10, infer_roi_align, run_roi_align, 3, Trait::KeepsType},
};

}  // namespace

std::span<const OpDef> detection_ops() { return kOps; }

}  // namespace octet
