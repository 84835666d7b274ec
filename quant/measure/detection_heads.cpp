#include "quant/measure/detection_heads.h"

#include <algorithm>

namespace octet::quant {
namespace {

/// Fewer rows than this are more likely a batch or a short sequence than a detector's candidates.
constexpr int64_t kFewestCandidates = 16;

bool are_whole(const std::vector<double>& values) {
  return std::ranges::all_of(values, [](double x) { return x == std::floor(x); });
}

/// The values of several columns together.
std::vector<double> gather(const Table& table, int64_t first, int64_t count) {
  std::vector<double> values;
  for (int64_t r = 0; r < table.rows(); ++r) {
    for (int64_t c = first; c < first + count; ++c) values.push_back(table.at(r, c));
  }
  return values;
}

/// Corners or centres, if nearly every row is a box in that coding.
std::optional<BoxCoding> decoded_coding(const Table& table, int64_t first) {
  int64_t ordered = 0, sized = 0;
  for (int64_t r = 0; r < table.rows(); ++r) {
    const double c = table.at(r, first + 2), d = table.at(r, first + 3);
    ordered += c >= table.at(r, first) && d >= table.at(r, first + 1);
    sized += c >= 0 && d >= 0;
  }
  const int64_t enough = table.rows() - table.rows() / 20;
  if (ordered >= enough) return BoxCoding::Corners;
  return sized >= enough ? std::optional(BoxCoding::Centres) : std::nullopt;
}

/// Whether the values grow from left to right with the cells, as decoded coordinates do.
bool follows_cells(const std::vector<double>& values, const std::vector<Cell>& grid) {
  std::vector<double> places;
  for (size_t i = 0; i < values.size(); ++i) {
    places.push_back(grid[i % grid.size()].x * grid[i % grid.size()].stride);
  }
  const double value_mean = mean(values), place_mean = mean(places);
  double product = 0, first = 0, second = 0;
  for (size_t i = 0; i < values.size(); ++i) {
    const double a = values[i] - value_mean, b = places[i] - place_mean;
    product += a * b;
    first += a * a;
    second += b * b;
  }
  return product > 0.9 * std::sqrt(first * second);
}

class HeadFinder {
 public:
  HeadFinder(const Example& example, std::vector<bool> usable, bool insist)
      : example_(example),
        image_(image_size(example.inputs)),
        usable_(std::move(usable)),
        insist_(insist) {}

  std::vector<DetectionHead> find() {
    std::vector<DetectionHead> heads;
    for (const auto form :
         {&HeadFinder::apart, &HeadFinder::listed, &HeadFinder::packed, &HeadFinder::indices}) {
      for (size_t output = 0; output < usable_.size(); ++output) {
        if (!usable_[output] || shape(output).size() < 2) continue;
        if (form == &HeadFinder::indices && !heads.empty()) break;
        const std::optional<DetectionHead> head = (this->*form)(output);
        if (!head) continue;
        for (const Columns& part : head->parts()) usable_[part.output] = false;
        heads.push_back(*head);
      }
    }
    return heads;
  }

 private:
  const Shape& shape(size_t output) const { return example_.outputs[output].shape(); }
  const Origin& origin(size_t output) const { return example_.origins[output]; }
  int64_t size(size_t output) const { return shape(output).elements(); }
  int64_t rows(const DetectionHead& head) const { return size(head.boxes.output) / head.width; }
  Table table(const Columns& columns, const DetectionHead& head) const {
    return *columns.table(example_.outputs, rows(head));
  }

  DetectionHead start(size_t output, bool transposed) const {
    return {.boxes = {output, transposed, 0, 4},
            .width = transposed ? shape(output)[1] : shape(output).back(),
            .suppressed = origin(output).suppressed,
            .ranked = origin(output).ranked};
  }

  /// Whether the rows could be a detector's candidates: one long axis, for an image.
  bool has_candidates(const DetectionHead& head) const {
    if (insist_ || head.suppressed) return true;
    const Shape& dims = shape(head.boxes.output);
    const auto long_axes =
        std::count_if(dims.begin() + 1, dims.end(), [](int64_t n) { return n > 1; });
    const auto is_batch = [&](const Tensor& input) {
      return input.shape().size() == 4 && input.shape()[0] == dims[0];
    };
    if (dims.size() == 2 && std::ranges::any_of(example_.inputs, is_batch)) return false;
    return image_.width > 0 && long_axes <= 2 &&
           rows_per_image(dims, rows(head)) >= kFewestCandidates;
  }

  /// Fails for offsets from anchors that the graph does not hold.
  bool read_coding(DetectionHead& head) const {
    const Table boxes = table(head.boxes, head);
    const int64_t first = head.boxes.first;
    const Origin& from = origin(head.boxes.output);
    const Shape& dims = shape(head.boxes.output);
    const double x = mean(boxes.column(first)), y = mean(boxes.column(first + 1));
    const bool raw = from.layer && !from.mixed && !from.saturated && !from.ranked;
    const std::vector<Cell> grid = grid_cells(image_, rows_per_image(dims, rows(head)));
    if (raw && !grid.empty() && !follows_cells(boxes.column(first), grid)) {
      // A centre lies within its cell, and an object reaches beyond it.
      head.coding = x > 1 && y > 1 ? BoxCoding::CellDistances : BoxCoding::CellOffsets;
      return true;
    }
    const std::optional<BoxCoding> coding = decoded_coding(boxes, first);
    head.coding = coding.value_or(BoxCoding::Corners);
    head.in_pixels = std::ranges::any_of(gather(boxes, first, 4), [](double v) { return v > 4; });
    return coding || insist_ || head.suppressed;
  }

  /// The other outputs that have a row for each box.
  std::vector<Columns> partners(const DetectionHead& head) const {
    std::vector<Columns> found;
    const int64_t count = rows(head);
    for (size_t output = 0; output < usable_.size(); ++output) {
      if (!usable_[output] || output == head.boxes.output || origin(output).normalized ||
          origin(output).suppressed != head.suppressed) {
        continue;
      }
      const Shape& dims = shape(output);
      // The boxes of the next coarser grid have as many elements as this one has rows.
      if (std::ranges::count(dims, rows_per_image(shape(head.boxes.output), count)) == 0) continue;
      bool leading = false;
      int64_t product = 1;
      for (const int64_t dim : dims) leading |= (product *= dim) == count;
      if (leading) {
        found.push_back({output, false, 0, count == 0 ? 1 : size(output) / count});
      } else if (dims.size() == 3 && dims[0] * dims[2] == count) {
        found.push_back({output, true, 0, dims[1]});
      }
    }
    std::erase_if(found, [](const Columns& columns) { return columns.count == 0; });
    return found;
  }

  /// The first or the last class of a softmax, whichever is the likelier.
  void read_background(DetectionHead& head) const {
    const Table scores = table(*head.scores, head);
    const int64_t last = scores.columns() - 1;
    head.background = mean(scores.column(0)) > mean(scores.column(last)) ? 0 : last;
  }

  /// Most candidates are no object: each has a background class, or else no positive logit.
  void read_logits(DetectionHead& head) const {
    const Table scores = table(*head.scores, head);
    int64_t positive = 0;
    for (int64_t r = 0; r < scores.rows(); ++r) positive += std::ranges::max(scores.row(r)) > 0;
    const bool softmax = scores.columns() > 1 && 2 * positive > scores.rows();
    head.score_coding = softmax ? ScoreCoding::SoftmaxLogits : ScoreCoding::SigmoidLogits;
    if (softmax) read_background(head);
  }

  /// Boxes in one output, and scores and labels in others.
  std::optional<DetectionHead> apart(size_t output) const {
    const bool transposed = shape(output).back() != 4 && shape(output).size() == 3;
    DetectionHead head = start(output, transposed);
    if (head.width != 4 || !has_candidates(head) || has_distributions(table(head.boxes, head)) ||
        !read_coding(head)) {
      return std::nullopt;
    }
    for (const Columns& partner : partners(head)) {
      const std::vector<double> values = gather(table(partner, head), 0, partner.count);
      const Origin& from = origin(partner.output);
      const bool integers = example_.outputs[partner.output].type() == DataType::Int64 ||
                            (!values.empty() && !from.saturated && are_whole(values));
      const bool shares = are_shares(values) && (from.saturated || head.ranked);
      if (integers && partner.count == 1 && !head.labels) {
        head.labels = partner;
      } else if (shares && !head.scores) {
        head.scores = partner;
      } else if (shares && !head.objectness && !head.suppressed &&
                 std::min(partner.count, head.scores->count) == 1) {
        head.objectness = partner;
        if (partner.count > 1) std::swap(head.objectness, head.scores);
      } else {
        head.extras.push_back(partner);
      }
    }
    if (head.scores) {
      if (has_distributions(table(*head.scores, head))) read_background(head);
    } else if (!head.suppressed) {
      if (head.extras.empty()) return std::nullopt;
      head.scores = head.extras.front();
      head.extras.erase(head.extras.begin());
      read_logits(head);
    }
    return head;
  }

  /// A chosen box in each row, with its score and label, in any order.
  std::optional<DetectionHead> listed(size_t output) const {
    DetectionHead head = start(output, false);
    if (!(head.ranked || insist_) || head.width < 5 || !has_candidates(head)) return std::nullopt;
    const Table all = table(head.boxes, head);
    const int64_t used = std::min<int64_t>(head.width, head.width == 7 ? 7 : 6);
    for (int64_t first = 0; first + 4 <= used; ++first) {
      if (decoded_coding(all, first) != BoxCoding::Corners) continue;
      head.scores = head.labels = std::nullopt;
      int64_t unexplained = 0;
      for (int64_t c = 0; c < used; ++c) {
        if (c >= first && c < first + 4) continue;
        const std::vector<double> values = all.column(c);
        // With no row to go by, the usual order is taken.
        if (!head.scores && are_shares(values) && (values.empty() || !are_whole(values))) {
          head.scores = {output, false, c, 1};
        } else if (are_whole(values)) {
          head.labels = {output, false, c, 1};
        } else {
          ++unexplained;
        }
      }
      const bool landmarks_follow = head.suppressed && first == 0 && head.width > used;
      if (!head.scores || (unexplained > 0 && !landmarks_follow)) continue;
      head.boxes.first = first;
      read_coding(head);
      head.extras = partners(head);
      return head;
    }
    return std::nullopt;
  }

  /// A box in each row, then perhaps its objectness, then a probability for each class.
  std::optional<DetectionHead> packed(size_t output) const {
    const Shape& dims = shape(output);
    const Origin& from = origin(output);
    if (dims.size() != 3 || !(from.joined || from.ranked || insist_)) return std::nullopt;
    const bool transposed = dims[1] < dims[2] && dims[1] > 4;
    DetectionHead head = start(output, transposed);
    if (head.width < 5 || !has_candidates(head)) return std::nullopt;
    const Table all = table(head.boxes, head);
    int64_t count = 0;
    while (4 + count < head.width && are_shares(all.column(4 + count))) ++count;
    const bool all_scores = from.squashed && !from.ranked && are_shares(gather(all, 0, 4));
    if (count == 0 || (all_scores && !insist_ && from.channels != 4) || has_distributions(all) ||
        !read_coding(head)) {
      return std::nullopt;
    }
    head.scores = {output, transposed, 4, count};
    // Where an objectness tells the background, nothing has taught the classes to be low there.
    std::vector<double> best;
    for (int64_t r = 0; r < all.rows() && count > 1; ++r) {
      const std::vector<double> row = all.row(r);
      best.push_back(*std::max_element(row.begin() + 5, row.begin() + 4 + count));
    }
    if (mean(best) > std::max(0.1, 2 * mean(all.column(4)))) {
      head.objectness = {output, transposed, 4, 1};
      head.scores = {output, transposed, 5, count - 1};
    }
    return head;
  }

  std::optional<DetectionHead> indices(size_t output) const {
    DetectionHead head = start(output, false);
    if (!head.suppressed || head.width != 3 || example_.outputs[output].type() != DataType::Int64) {
      return std::nullopt;
    }
    head.boxes.count = 3;
    head.coding = BoxCoding::Indices;
    head.labels = {output, false, 1, 1};
    return head;
  }

  const Example& example_;
  const InputSize image_;
  std::vector<bool> usable_;
  const bool insist_;
};

}  // namespace

InputSize image_size(std::span<const Tensor> inputs) {
  constexpr int64_t kMostChannels = 4;
  for (const Tensor& input : inputs) {
    const Shape& shape = input.shape();
    if (shape.size() != 3 && shape.size() != 4) continue;
    const int64_t* last = shape.end() - 3;
    if (shape.size() == 3 && last[0] != 3 && last[2] != 3) continue;
    if (last[0] > kMostChannels && last[2] <= kMostChannels) return {last[0], last[1]};
    return {last[1], last[2]};
  }
  return {};
}

std::optional<Table> Columns::table(std::span<const Tensor> outputs, int64_t rows) const {
  const Tensor& tensor = outputs[output];
  const int64_t size = tensor.shape().elements();
  if (rows == 0) return Table(Tensor(DataType::Float32, {0, first + count}), 1);
  if (size % rows != 0 || size / rows < first + count) return std::nullopt;
  const Table table(transposed ? tensor : tensor.reshaped({rows, size / rows}), 1);
  return table.rows() == rows ? std::optional(table) : std::nullopt;
}

int64_t rows_per_image(const Shape& boxes, int64_t rows) {
  return boxes.size() > 2 && boxes[0] > 0 ? rows / boxes[0] : rows;
}

std::vector<Cell> grid_cells(InputSize image, int64_t rows) {
  const std::vector<std::vector<int64_t>> pyramids = {{4},  {8},   {16},        {32},
                                                      {64}, {128}, {8, 16, 32}, {8, 16, 32, 64}};
  const auto cells = [](int64_t side, int64_t stride) { return (side + stride - 1) / stride; };
  for (const int64_t anchors : {1, 2}) {
    for (const std::vector<int64_t>& strides : pyramids) {
      int64_t total = 0;
      for (const int64_t s : strides) total += cells(image.height, s) * cells(image.width, s);
      // Several anchors on several levels come with sizes that only the application knows.
      if (total * anchors != rows || (anchors > 1 && strides.size() > 1)) continue;
      std::vector<Cell> grid;
      for (const int64_t stride : strides) {
        for (int64_t y = 0; y < cells(image.height, stride); ++y) {
          for (int64_t x = 0; x < cells(image.width, stride); ++x) {
            grid.insert(grid.end(), static_cast<size_t>(anchors),
                        {static_cast<float>(x), static_cast<float>(y), static_cast<float>(stride)});
          }
        }
      }
      return grid;
    }
  }
  return {};
}

std::vector<Columns> DetectionHead::parts() const {
  std::vector<Columns> all = extras;
  all.push_back(boxes);
  for (const std::optional<Columns>& part : {scores, objectness, labels}) {
    if (part && part->output != boxes.output) all.push_back(*part);
  }
  return all;
}

std::vector<DetectionHead> find_heads(const Example& example, std::vector<bool> usable,
                                      bool insist) {
  return HeadFinder(example, std::move(usable), insist).find();
}

}  // namespace octet::quant
