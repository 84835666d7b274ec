#include "quant/measure/tally.h"

#include "quant/measure/speech.h"

namespace octet::quant {
namespace {

using Kind = OutputKind;

/// With fewer, the divergence of a few dozen samples says too little to search by.
constexpr int64_t kManyClasses = 10;

double divergence(const std::vector<double>& a, const std::vector<double>& b, double temperature) {
  const std::vector<double> p = log_softmax(a, temperature);
  const std::vector<double> q = log_softmax(b, temperature);
  double sum = 0;
  for (size_t c = 0; c < p.size(); ++c) sum += std::exp(p[c]) * (p[c] - q[c]);
  return std::max(sum, 0.0);
}

std::vector<double> logits_of(const Reading& reading, const Table& scores, int64_t row) {
  std::vector<double> values = scores.row(row);
  if (reading.scale == Scale::Probabilities) {
    for (double& p : values) p = std::log(std::max(p, 1e-12));
  }
  return values;
}

void tally_scores(const Reading& reading, const Table& wanted, const Table& got, Tally& tally) {
  tally.softened = wanted.rows() == 1 && wanted.columns() >= kManyClasses;
  for (int64_t r = 0; r < wanted.rows(); ++r) {
    const std::vector<double> a = logits_of(reading, wanted, r), b = logits_of(reading, got, r);
    tally.agreeing += top_index(a) == top_index(b);
    tally.divergence += divergence(a, b, 1);
    if (tally.softened) tally.softened_divergence += divergence(a, b, 2);
  }
}

bool is_positive(const Reading& reading, double value) {
  return value > (reading.scale == Scale::Logits ? 0 : 0.5);
}

void tally_decisions(const Reading& reading, const Table& wanted, const Table& got, Tally& tally) {
  const auto probability = [&](double x) {
    constexpr double kLeast = 1e-7;
    return std::clamp(reading.scale == Scale::Logits ? sigmoid(x) : x, kLeast, 1 - kLeast);
  };
  for (int64_t r = 0; r < wanted.rows(); ++r) {
    const double a = wanted.at(r), b = got.at(r);
    const bool before = is_positive(reading, a), after = is_positive(reading, b);
    tally.agreeing += before == after;
    tally.overlap += before && after;
    tally.extent += before || after;
    tally.reference_found += before;
    tally.quantized_found += after;
    const double p = probability(a), q = probability(b);
    if (p != q) tally.divergence += p * std::log(p / q) + (1 - p) * std::log((1 - p) / (1 - q));
  }
}

void tally_vectors(const Table& wanted, const Table& got, Tally& tally) {
  for (int64_t r = 0; r < wanted.rows(); ++r) {
    const std::vector<double> a = wanted.row(r), b = got.row(r);
    double product = 0, first = 0, second = 0;
    for (size_t c = 0; c < a.size(); ++c) {
      product += a[c] * b[c];
      first += a[c] * a[c];
      second += b[c] * b[c];
    }
    const double norms = std::sqrt(first * second);
    const double cosine = norms > 0 ? std::min(product / norms, 1.0) : first == second;
    tally.cosines += cosine;
    tally.worst_cosine = std::min(tally.worst_cosine, cosine);
  }
}

Table table_of(const Reading& reading, const Tensor& tensor) {
  const bool by_element = reading.kind == Kind::Decisions || reading.scale == Scale::Picked;
  return {tensor, by_element && reading.kind != Kind::Embeddings ? Table::kNoAxis : reading.axis};
}

}  // namespace

void SignalAndNoise::add(const Tensor& expected, const Tensor& actual) {
  const Tensor wanted = as_floats(expected);
  const Tensor got = expected.shape() == actual.shape()
                         ? as_floats(actual)
                         : Tensor(DataType::Float32, expected.shape());
  const std::span<const float> x = wanted.values<float>();
  const std::span<const float> y = got.values<float>();
  for (size_t i = 0; i < x.size(); ++i) {
    if (!std::isfinite(x[i])) continue;
    const double error = std::isfinite(y[i]) ? double{y[i]} - x[i] : x[i];
    signal += double{x[i]} * x[i];
    noise += error * error;
  }
}

void SignalAndNoise::add(const SignalAndNoise& other) {
  signal += other.signal;
  noise += other.noise;
}

double SignalAndNoise::decibels() const {
  constexpr double kLimit = 200;
  return noise == 0 ? kLimit : std::clamp(10 * std::log10(signal / noise), -kLimit, kLimit);
}

void Tally::add(const Tally& other) {
  power.add(other.power);
  confidence.add(other.confidence);
  softened = other.softened && (softened || rows == 0);
  worst_cosine = std::min(worst_cosine, other.worst_cosine);
  for (double Tally::*sum : {&Tally::rows, &Tally::agreeing, &Tally::divergence,
                             &Tally::softened_divergence, &Tally::cosines, &Tally::overlap,
                             &Tally::extent, &Tally::reference_found, &Tally::quantized_found}) {
    this->*sum += other.*sum;
  }
}

OutputFigures Tally::figures(const Reading& reading) const {
  OutputFigures figures;
  figures.sqnr_db = power.decibels();
  figures.reference_found = static_cast<size_t>(reference_found);
  figures.quantized_found = static_cast<size_t>(quantized_found);
  if (rows == 0 || reading.kind == Kind::Signal) return figures;
  if (reading.kind == Kind::Embeddings) {
    figures.mean_cosine = cosines / rows;
    figures.worst_cosine = worst_cosine;
    return figures;
  }
  figures.agreement = agreeing / rows;
  if (extent > 0) figures.iou = overlap / extent;
  if (reading.kind != Kind::Detections && reading.scale != Scale::Picked) {
    figures.mean_kl = std::max(divergence / rows, 0.0);
  }
  return figures;
}

double Tally::loss(const Reading& reading) const {
  constexpr double kNoise = 0.01, kOther = 0.05;
  const double error = power.ratio();
  if (reading.kind == Kind::Detections) return confidence.ratio() / kNoise;
  if (rows == 0 || reading.kind == Kind::Signal) return error / kNoise;
  if (reading.kind == Kind::Embeddings) return (1 - cosines / rows) / kNoise;
  if (reading.scale == Scale::Picked) return (1 - agreeing / rows) / kOther;
  // The logits of a language model share an offset that means nothing, and there are many rows.
  if (reading.kind == Kind::Tokens) return divergence / rows / kOther;
  if (!softened) return error / kNoise;
  // The divergence is what a classifier's users feel, but on a few dozen samples it is noisy, so
  // the squared error steadies it.
  return std::sqrt(error * (softened_divergence / rows + 1e-3 * error)) / kNoise;
}

Tally tally_output(const Reading& reading, const Tensor& expected, const Tensor& actual) {
  if (reading.speech) return Tally{.power = compare_speech(expected, actual)};
  Tally tally;
  tally.power.add(expected, actual);
  if (reading.kind == Kind::Signal || reading.kind == Kind::Detections) return tally;
  const bool alike = expected.shape() == actual.shape();
  const Table wanted = table_of(reading, expected);
  const Table got = table_of(reading, alike ? actual : Tensor(DataType::Float32, expected.shape()));
  tally.rows = static_cast<double>(wanted.rows());
  if (reading.kind == Kind::Embeddings) {
    tally_vectors(wanted, got, tally);
  } else if (reading.kind == Kind::Decisions) {
    tally_decisions(reading, wanted, got, tally);
  } else if (reading.scale == Scale::Picked) {
    for (int64_t r = 0; r < wanted.rows(); ++r) tally.agreeing += wanted.at(r) == got.at(r);
  } else {
    tally_scores(reading, wanted, got, tally);
  }
  if (!alike) tally.agreeing = 0;
  return tally;
}

std::vector<int64_t> top_classes(const Reading& reading, const Tensor& scores) {
  const Table table = table_of(reading, scores);
  std::vector<int64_t> classes;
  for (int64_t r = 0; r < table.rows(); ++r) {
    classes.push_back(reading.kind == Kind::Decisions ? is_positive(reading, table.at(r))
                      : reading.scale == Scale::Picked
                          ? static_cast<int64_t>(std::clamp(table.at(r), -1e18, 1e18))
                          : top_index(table.row(r)));
  }
  return classes;
}

Tensor draw_mask(const Reading& reading, const Tensor& expected, const Tensor& actual) {
  const Shape& shape = expected.shape();
  const bool decides = reading.kind == Kind::Decisions;
  const bool has_channels = shape.size() == 4;
  if ((!decides && reading.kind != Kind::Classes) || shape != actual.shape() ||
      expected.size() == 0 || (!has_channels && shape.size() != 3)) {
    return {};
  }
  if (!has_channels && !decides && reading.scale != Scale::Picked) return {};
  const int64_t* sides = shape.end() - (has_channels && reading.axis == 3 ? 3 : 2);
  if (sides[0] < 2 || sides[1] < 2 || (has_channels && reading.axis % 2 == 0)) return {};
  const int axis = has_channels ? reading.axis : Table::kNoAxis;
  const Table wanted(expected, axis), got(actual, axis);
  Tensor mask(DataType::UInt8, {sides[0], sides[1]});
  const std::span<uint8_t> pixels = mask.values<uint8_t>();
  for (int64_t i = 0; i < std::ssize(pixels); ++i) {
    const std::vector<double> a = wanted.row(i), b = got.row(i);
    if (decides) {
      pixels[i] = static_cast<uint8_t>(is_positive(reading, std::ranges::max(a)) +
                                       2 * is_positive(reading, std::ranges::max(b)));
    } else {
      pixels[i] = reading.scale == Scale::Picked ? a != b : top_index(a) != top_index(b);
    }
  }
  return mask;
}

}  // namespace octet::quant
