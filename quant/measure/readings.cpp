#include "quant/measure/readings.h"

#include <algorithm>

#include "runtime/fail.h"

namespace octet::quant {
namespace {

using Kind = OutputKind;

bool is_real(DataType type) {
  return type == DataType::Float32 || type == DataType::Float16 || type == DataType::BFloat16 ||
         type == DataType::Float64;
}

bool has_log_distributions(const Table& table) {
  for (int64_t r = 0; r < table.rows(); ++r) {
    const std::vector<double> row = table.row(r);
    if (std::abs(log_softmax(row)[0] - row[0]) > 1e-3) return false;
  }
  return table.rows() > 0 && table.columns() > 1;
}

bool has_unit_rows(const Table& table) {
  for (int64_t r = 0; r < table.rows(); ++r) {
    double squares = 0;
    for (const double x : table.row(r)) squares += x * x;
    if (std::abs(squares - 1) > 2e-3) return false;
  }
  return table.rows() > 0 && table.columns() > 1;
}

/// Designers choose round widths for features, while the number of classes is what it happens to
/// be. Nothing else tells a projection from a classifier's last layer.
bool is_feature_width(int64_t width) { return width % 64 == 0; }

/// The evidence about one output.
class Witness {
 public:
  Witness(const Tensor& output, const Origin& origin, std::span<const Tensor> inputs,
          int64_t vocabulary)
      : output_(output),
        shape_(output.shape()),
        rank_(static_cast<int>(shape_.size())),
        origin_(origin),
        inputs_(inputs),
        vocabulary_(vocabulary) {
    for (const int axis : {rank_ - 1, 1, 2, 0}) {
      if (axis < 0 || axis >= rank_ || distribution_ || !is_real(output.type())) continue;
      const Table table(output, axis);
      probabilities_ = has_distributions(table);
      if (probabilities_ || (origin.activated && has_log_distributions(table)))
        distribution_ = axis;
    }
  }

  /// Whether the model itself has turned it into probabilities.
  bool states_probabilities() const { return distribution_ || origin_.squashed; }

  /// Beside probabilities, a narrow linear output is a regression, as of a box or of landmarks.
  Kind infer(bool beside_probabilities) const {
    if (output_.type() == DataType::Bool) return Kind::Decisions;
    if (!is_real(output_.type())) return origin_.picked ? Kind::Classes : Kind::Signal;
    if (output_.size() == 0) return Kind::Signal;
    const int64_t width = rank_ == 0 ? 1 : shape_[axis()];
    if (distribution_) return is_vocabulary(width) ? Kind::Tokens : Kind::Classes;
    if (origin_.squashed) return is_picture() ? Kind::Signal : Kind::Decisions;
    if (origin_.linear() && width == origin_.channels && is_vocabulary(width)) return Kind::Tokens;
    if (is_embedding(width)) return Kind::Embeddings;
    if (beside_probabilities || !origin_.layer) return Kind::Signal;
    if (origin_.linear() && is_logit()) return Kind::Decisions;
    return is_scores(width) ? Kind::Classes : Kind::Signal;
  }

  void describe(Reading& reading) const {
    constexpr size_t kShortestSpeech = 2048;
    reading.speech = reading.kind == Kind::Signal && origin_.performed && long_axes() == 1 &&
                     output_.size() >= kShortestSpeech;
    reading.axis = axis();
    if (!is_real(output_.type())) {
      reading.scale = Scale::Picked;
    } else if (reading.kind == Kind::Decisions) {
      const bool shares = origin_.squashed || (!origin_.linear() && are_shares(elements()));
      reading.scale = shares ? Scale::Probabilities : Scale::Logits;
    } else if (probabilities_) {
      reading.scale = Scale::Probabilities;
    }
  }

 private:
  std::vector<double> elements() const { return Table(output_, Table::kNoAxis).column(0); }

  /// The axes longer than 1, the batch apart.
  int64_t long_axes() const {
    return std::count_if(shape_.begin() + (rank_ > 1), shape_.end(),
                         [](int64_t n) { return n > 1; });
  }

  /// That of the distributions, or of the last layer's channels; or else the usual one.
  int axis() const {
    if (distribution_) return *distribution_;
    const int usual = rank_ >= 4 ? 1 : rank_ - 1;
    for (const int axis : {usual, rank_ - 1, 1}) {
      if (axis >= 0 && axis < rank_ && shape_[axis] == origin_.channels) return axis;
    }
    return usual;
  }

  bool is_vocabulary(int64_t width) const {
    constexpr int64_t kSurelyWords = 8000;
    const bool as_the_table = vocabulary_ > 0 && width >= vocabulary_ && width < vocabulary_ + 128;
    return axis() == rank_ - 1 && (as_the_table || (rank_ == 3 && width >= kSurelyWords));
  }

  /// In colour, or with the channels of an input: what a denoiser or an enlarger gives.
  bool is_picture() const {
    if (rank_ != 4 || long_axes() < 2) return false;
    const auto is_alike = [&](const Tensor& input) {
      return input.shape().size() == 4 && input.shape()[axis()] == shape_[axis()];
    };
    return shape_[axis()] == 3 || (!origin_.squashed && std::ranges::any_of(inputs_, is_alike));
  }

  bool is_embedding(int64_t width) const {
    constexpr int64_t kNarrowest = 8, kWidest = 8192;
    if (width < kNarrowest || width > kWidest || long_axes() > 2 ||
        (rank_ > 3 && long_axes() > 1)) {
      return false;
    }
    if (origin_.normalized || has_unit_rows(Table(output_, axis()))) return true;
    const bool one_vector = long_axes() == 1 && width == origin_.channels;
    return is_feature_width(width) && (one_vector || (vocabulary_ > 0 && axis() == rank_ - 1));
  }

  /// One for each item, token or pixel; but neither a waveform nor a map of depths.
  bool is_logit() const {
    if (origin_.channels != 1 || is_picture()) return false;
    if (long_axes() == 0) return true;
    const bool placed = rank_ >= 4 || shape_.back() == 1 || long_axes() > 1 || vocabulary_ > 0;
    return placed && std::ranges::min(elements()) < 0;
  }

  bool is_scores(int64_t width) const {
    if (width < 2 || origin_.mixed || origin_.normalized) return false;
    if (long_axes() == 1) {
      return (origin_.linear() || origin_.pooled) &&
             (width == origin_.channels || origin_.channels == 0);
    }
    return origin_.linear() && width == origin_.channels && !is_picture() &&
           !is_feature_width(axis() == rank_ - 1 ? width : 2 * width);
  }

  const Tensor& output_;
  const Shape& shape_;
  const int rank_;
  const Origin& origin_;
  const std::span<const Tensor> inputs_;
  const int64_t vocabulary_;
  std::optional<int> distribution_;  ///< The axis along which it is one, or the logarithm of one.
  bool probabilities_ = false;
};

/// The rows of the largest table that an input indexes, or 0.
int64_t vocabulary_of(const Graph& graph) {
  const std::vector<int64_t> rows = indexed_rows(graph);
  int64_t most = 0;
  for (const ValueId input : graph.inputs) most = std::max(most, rows[index_of(input)]);
  return most;
}

std::optional<Kind> given_kind(const OutputKinds& kinds, const std::string& name) {
  const auto entry = kinds.find(kinds.contains(name) ? name : "");
  return entry == kinds.end() ? std::nullopt : std::optional(entry->second);
}

}  // namespace

void require_outputs(const Graph& graph, const OutputKinds& kinds) {
  OutputKinds unknown = kinds;
  unknown.erase("");
  std::string names;
  for (const ValueId output : graph.outputs) {
    unknown.erase(graph[output].name);
    names += fmt::format("{}'{}'", names.empty() ? "" : ", ", graph[output].name);
  }
  if (unknown.empty()) return;
  fail(ErrorCode::InvalidArgument,
       "a kind is given for output '{}', but the model's outputs are {}", unknown.begin()->first,
       names);
}

Readings read_outputs(const Graph& graph, std::span<const Tensor> inputs,
                      std::span<const Tensor> outputs, const OutputKinds& kinds) {
  require_outputs(graph, kinds);
  const std::vector<Origin> origins = trace_outputs(graph);
  const int64_t vocabulary = vocabulary_of(graph);
  std::vector<Witness> witnesses;
  std::vector<std::optional<Kind>> known;
  std::vector<bool> usable;
  for (size_t i = 0; i < outputs.size(); ++i) {
    witnesses.emplace_back(outputs[i], origins[i], inputs, vocabulary);
    known.push_back(given_kind(kinds, graph[graph.outputs[i]].name));
    usable.push_back(known[i].value_or(Kind::Detections) == Kind::Detections);
  }

  Readings readings;
  const Example example{inputs, outputs, origins};
  readings.heads = find_heads(example, usable, false);
  if (readings.heads.empty() && std::ranges::count(known, Kind::Detections) > 0) {
    readings.heads = find_heads(example, usable, true);
    if (readings.heads.empty()) {
      fail(ErrorCode::InvalidArgument,
           "the outputs cannot be judged as detections: none has rows of four coordinates with "
           "scores beside them");
    }
  }
  for (const DetectionHead& head : readings.heads) {
    for (const Columns& part : head.parts()) known[part.output] = Kind::Detections;
  }

  const bool probabilities = std::ranges::any_of(witnesses, &Witness::states_probabilities);
  for (size_t i = 0; i < outputs.size(); ++i) {
    // Such as the number of boxes.
    if (!known[i] && origins[i].suppressed && !readings.heads.empty()) known[i] = Kind::Detections;
    Reading& reading = readings.outputs.emplace_back();
    reading.name = graph[graph.outputs[i]].name;
    reading.kind = known[i] ? *known[i] : witnesses[i].infer(probabilities);
    witnesses[i].describe(reading);
  }
  if (std::ranges::count(readings.outputs, Kind::Tokens, &Reading::kind) == 0) return readings;
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (known[i] || outputs[i].shape().size() < 4) continue;
    readings.outputs[i].kind = Kind::Signal;
    readings.outputs[i].state = true;
  }
  return readings;
}

}  // namespace octet::quant
