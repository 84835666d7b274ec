#include "quant/measure/detections.h"

#include <array>

namespace octet::quant {
namespace {

constexpr double kLeastScore = 0.5;
constexpr double kSuppressingIou = 0.45;
constexpr double kMatchingIou = 0.5;
constexpr size_t kMostBoxes = 2000;

struct Candidate {
  Box box;
  int64_t image = 0;  ///< In its batch.
  int64_t row = 0;
  bool kept = false;  ///< By the model's own suppression.
};

using Candidates = std::vector<Candidate>;

double iou(const Box& a, const Box& b) {
  const auto area = [](double left, double top, double right, double bottom) {
    return std::max(0.0, right - left) * std::max(0.0, bottom - top);
  };
  if (a.left == b.left && a.top == b.top && a.right == b.right && a.bottom == b.bottom) return 1;
  const double both = area(std::max(a.left, b.left), std::max(a.top, b.top),
                           std::min(a.right, b.right), std::min(a.bottom, b.bottom));
  const double either =
      area(a.left, a.top, a.right, a.bottom) + area(b.left, b.top, b.right, b.bottom) - both;
  return either > 0 ? both / either : 0;
}

/// 0 for boxes of different images or labels.
double likeness(const Candidate& a, const Candidate& b) {
  return a.image == b.image && a.box.label == b.box.label ? iou(a.box, b.box) : 0;
}

std::array<double, 4> corners(const DetectionHead& head, const Table& table, int64_t row,
                              const Cell& cell) {
  const auto at = [&](int64_t c) { return table.at(row, head.boxes.first + c); };
  const auto around = [](double x, double y, double width, double height) {
    return std::array{x - width / 2, y - height / 2, x + width / 2, y + height / 2};
  };
  const auto side = [&](double logarithm) {
    return std::exp(std::min(logarithm, 20.0)) * cell.stride;
  };
  switch (head.coding) {
    case BoxCoding::Corners: break;
    case BoxCoding::Centres: return around(at(0), at(1), at(2), at(3));
    case BoxCoding::CellOffsets:
      return around((cell.x + at(0)) * cell.stride, (cell.y + at(1)) * cell.stride, side(at(2)),
                    side(at(3)));
    case BoxCoding::CellDistances:
      return {(cell.x - at(0)) * cell.stride, (cell.y - at(1)) * cell.stride,
              (cell.x + at(2)) * cell.stride, (cell.y + at(3)) * cell.stride};
    case BoxCoding::Indices: return {at(2), at(0), at(2) + 1, at(0) + 1};
  }
  return {at(0), at(1), at(2), at(3)};
}

void read_best_class(const DetectionHead& head, const Table& table, int64_t row, Box& box) {
  const std::vector<double> all = table.row(row);
  const auto first = all.begin() + head.scores->first;
  std::vector<double> scores(first, first + head.scores->count);
  if (head.score_coding == ScoreCoding::SoftmaxLogits) scores = log_softmax(std::move(scores));
  if (head.background >= 0) scores[head.background] = -INFINITY;
  box.label = top_index(scores);
  const double best = scores[box.label];
  box.score = static_cast<float>(head.score_coding == ScoreCoding::SoftmaxLogits   ? std::exp(best)
                                 : head.score_coding == ScoreCoding::SigmoidLogits ? sigmoid(best)
                                                                                   : best);
}

/// One for each row, or none if the outputs do not have the head's form.
Candidates decode(const DetectionHead& head, InputSize image, std::span<const Tensor> outputs) {
  const Shape& shape = outputs[head.boxes.output].shape();
  const int64_t rows = shape.elements() / head.width;
  const int64_t per_image = rows_per_image(shape, rows);
  const auto table = [&](const std::optional<Columns>& columns) {
    return columns ? columns->table(outputs, rows) : std::nullopt;
  };
  const std::optional<Table> boxes = table(head.boxes), scores = table(head.scores),
                             objectness = table(head.objectness), labels = table(head.labels);
  const bool on_grid =
      head.coding == BoxCoding::CellOffsets || head.coding == BoxCoding::CellDistances;
  const std::vector<Cell> grid = on_grid ? grid_cells(image, per_image) : std::vector<Cell>{};
  if (!boxes || per_image == 0 || (head.scores && !scores) || (on_grid && grid.empty())) return {};

  const auto share = [&](double coordinate, int64_t side) {
    const double unit = head.in_pixels && side > 0 ? static_cast<double>(side) : 1;
    return static_cast<float>(std::clamp(coordinate / unit, -1e15, 1e15));
  };
  Candidates candidates;
  for (int64_t row = 0; row < rows; ++row) {
    const auto [x0, y0, x1, y1] =
        corners(head, *boxes, row, on_grid ? grid[row % per_image] : Cell{});
    Box box{share(std::min(x0, x1), image.width),
            share(std::min(y0, y1), image.height),
            share(std::max(x0, x1), image.width),
            share(std::max(y0, y1), image.height),
            1,
            0};
    if (scores) read_best_class(head, *scores, row, box);
    if (objectness) {
      const double product =
          std::clamp(box.score * objectness->at(row, head.objectness->first), 0.0, 1.0);
      // Models that give the two in separate outputs are trained for their geometric mean.
      box.score = static_cast<float>(
          head.objectness->output == head.scores->output ? product : std::sqrt(product));
    }
    if (labels) {
      box.label = static_cast<int64_t>(std::clamp(labels->at(row, head.labels->first), -1e9, 1e9));
    }
    candidates.push_back({box, row / per_image, row, head.suppressed});
  }
  return candidates;
}

/// Best first. A row that scores 0 only pads a list.
Candidates best_of(Candidates candidates, double least_score) {
  std::erase_if(candidates, [&](const Candidate& c) {
    return c.box.score <= 0 || (!c.kept && c.box.score < least_score);
  });
  std::ranges::stable_sort(candidates, std::greater(),
                           [](const Candidate& c) { return c.box.score; });
  candidates.resize(std::min(kMostBoxes, candidates.size()));
  return candidates;
}

Candidates suppress(const Candidates& candidates) {
  Candidates found;
  for (const Candidate& candidate : best_of(candidates, kLeastScore)) {
    const auto hides = [&](const Candidate& c) { return likeness(c, candidate) > kSuppressingIou; };
    if (candidate.kept || std::ranges::none_of(found, hides)) found.push_back(candidate);
  }
  return found;
}

/// For each of `wanted` in turn, the free one of `got` that overlaps it most, or null.
std::vector<const Candidate*> match(const Candidates& wanted, const Candidates& got) {
  std::vector<const Candidate*> twins;
  std::vector<bool> taken(got.size());
  for (const Candidate& candidate : wanted) {
    const Candidate* twin = nullptr;
    double most = 0;
    for (size_t i = 0; i < got.size(); ++i) {
      const double overlap = taken[i] ? 0 : likeness(candidate, got[i]);
      if (overlap < kMatchingIou || overlap <= most) continue;
      most = overlap;
      twin = &got[i];
    }
    if (twin) taken[twin - got.data()] = true;
    twins.push_back(twin);
  }
  return twins;
}

double square(double x) { return x * x; }

SignalAndNoise pair_error(const Box& a, const Box& b) {
  return {square(a.score), square(a.score - b.score) + square(a.score * (1 - iou(a, b)))};
}

/// One output of a head in both models.
class RowPairs {
 public:
  RowPairs(const Columns& part, std::span<const Tensor> expected, size_t expected_rows,
           std::span<const Tensor> actual, size_t actual_rows)
      : wanted_(Columns{part.output, part.transposed}.table(expected,
                                                            static_cast<int64_t>(expected_rows))),
        got_(Columns{part.output, part.transposed}.table(actual,
                                                         static_cast<int64_t>(actual_rows))) {}

  /// Without a twin, the row is lost.
  SignalAndNoise error(const Candidate& candidate, const Candidate* twin) const {
    SignalAndNoise power;
    const bool paired = twin && wanted_ && got_ && wanted_->columns() == got_->columns();
    for (int64_t c = 0; wanted_ && c < wanted_->columns(); ++c) {
      const double x = wanted_->at(candidate.row, c);
      power.add({square(x), square(paired ? x - got_->at(twin->row, c) : x)});
    }
    return power;
  }

 private:
  std::optional<Table> wanted_;
  std::optional<Table> got_;
};

void weigh_rows_in_order(const DetectionHead& head, const Candidates& wanted, const Candidates& got,
                         std::span<const Tensor> expected, std::span<const Tensor> actual,
                         SignalAndNoise& confidence) {
  for (size_t r = 0; r < wanted.size(); ++r) confidence.add(pair_error(wanted[r].box, got[r].box));
  for (const Columns& extra : head.extras) {
    const RowPairs pairs(extra, expected, wanted.size(), actual, got.size());
    for (size_t r = 0; r < wanted.size(); ++r) {
      const SignalAndNoise power = pairs.error(wanted[r], &got[r]);
      if (power.noise == 0) continue;
      confidence.noise += square(wanted[r].box.score) * power.noise / (power.signal + power.noise);
    }
  }
}

void weigh_matched_rows(const DetectionHead& head, const Candidates& all_wanted,
                        const Candidates& all_got, std::span<const Tensor> expected,
                        std::span<const Tensor> actual, MatchedDetections& result) {
  // A box crosses a threshold on the slightest change, so one that is lost counts for only so much.
  constexpr double kUnmatched = 0.05;
  const Candidates wanted = best_of(all_wanted, 0), got = best_of(all_got, 0);
  const std::vector<const Candidate*> twins = match(wanted, got);
  SignalAndNoise& confidence = result.tally.confidence;
  for (size_t i = 0; i < wanted.size(); ++i) {
    const double weight = square(wanted[i].box.score);
    confidence.add(twins[i] ? pair_error(wanted[i].box, twins[i]->box)
                            : SignalAndNoise{weight, kUnmatched * weight});
  }
  for (const Candidate& candidate : got) {
    if (std::ranges::count(twins, &candidate) > 0) continue;
    confidence.noise += kUnmatched * square(candidate.box.score);
  }
  for (const Columns& part : head.parts()) {
    const RowPairs pairs(part, expected, all_wanted.size(), actual, all_got.size());
    SignalAndNoise& power = result.power[part.output];
    for (size_t i = 0; i < wanted.size(); ++i) power.add(pairs.error(wanted[i], twins[i]));
  }
}

}  // namespace

MatchedDetections tally_detections(std::span<const DetectionHead> heads, InputSize image,
                                   std::span<const Tensor> expected,
                                   std::span<const Tensor> actual) {
  MatchedDetections result;
  Tally& tally = result.tally;
  Candidates wanted, got;
  for (const DetectionHead& head : heads) {
    const Candidates before = decode(head, image, expected), after = decode(head, image, actual);
    if (head.ranked || before.size() != after.size()) {
      weigh_matched_rows(head, before, after, expected, actual, result);
    } else {
      weigh_rows_in_order(head, before, after, expected, actual, tally.confidence);
    }
    wanted.insert(wanted.end(), before.begin(), before.end());
    got.insert(got.end(), after.begin(), after.end());
  }
  wanted = suppress(wanted);
  got = suppress(got);
  const std::vector<const Candidate*> twins = match(wanted, got);
  for (size_t i = 0; i < wanted.size(); ++i) {
    if (!twins[i]) continue;
    ++tally.agreeing;
    tally.overlap += iou(wanted[i].box, twins[i]->box);
  }
  tally.reference_found = static_cast<double>(wanted.size());
  tally.quantized_found = static_cast<double>(got.size());
  tally.rows = tally.extent = tally.reference_found + tally.quantized_found - tally.agreeing;
  if (heads.front().coding == BoxCoding::Indices) return result;  // They have no place to show.
  for (const Candidate& candidate : wanted) result.reference.push_back(candidate.box);
  for (const Candidate& candidate : got) result.quantized.push_back(candidate.box);
  return result;
}

}  // namespace octet::quant
