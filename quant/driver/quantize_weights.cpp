// The kinds of quantization that store weights and fix no ranges.

#include <octet/quantize.h>

#include <algorithm>
#include <bit>

#include "quant/driver/job.h"
#include "quant/driver/sample_pool.h"
#include "quant/driver/statistics.h"
#include "quant/emit/blocks.h"
#include "quant/emit/writers.h"
#include "runtime/decoder_feeds.h"
#include "runtime/fail.h"
#include "runtime/platform/float_mode.h"

namespace octet {

using namespace quant;

namespace {

/// Errors are fed back among so many columns at most. Time and memory grow in proportion.
constexpr size_t kFeedbackColumns = 768;
/// A matrix that adds more noise than this in 4 bits always gets 8. Normal weights add 0.006.
constexpr double kMostNoise = 0.03;
/// Further matrices get 8 bits until they have added this share to the bytes of those in 4.
constexpr double kSpareBytes = 0.05;

int64_t size_of(const BlockMatrix& matrix) { return matrix.matrix.tensor.shape().elements(); }

/// Rounds the matrices of one model.
class WeightRounder {
 public:
  WeightRounder(const std::vector<BlockMatrix>& matrices, const octet::WeightFormat& format,
                const EngineFactory& engines)
      : matrices_(matrices), format_(format), engines_(engines) {}

  /// Gathers the moments of what the matrices multiply.
  void study(const Graph& graph, const Samples& samples) {
    SamplePool pool;
    BatchSplitter splitter(graph, engines_);
    read_samples(samples, engines_, "reading samples", [&](size_t /*index*/, const Feeds& feeds) {
      for (const Tensors& item : splitter.split(feeds)) pool.offer(item);
    });
    const std::vector<Tensors> items = pool.items();

    std::multimap<std::string, InputMoments*> readers;
    for (const BlockMatrix& matrix : matrices_) {
      // Errors that cancel in a product would not in a row that is looked up.
      if (matrix.looked_up || !matrix.layer) continue;
      const auto [entry, is_new] = moments_.try_emplace(
          key_of(matrix), *matrix.layer, items.size() * matrix.inputs.size(), kFeedbackColumns);
      if (!is_new) continue;
      for (const std::string& input : matrix.inputs) readers.emplace(input, &entry->second);
    }
    const Node product{"MatMul", {}, {}};
    const auto observe = [&](const std::string& value, const Tensor& tensor) {
      for (auto [reader, end] = readers.equal_range(value); reader != end; ++reader) {
        // Two bodies may each have a value of this name.
        const bool fits = tensor.type() == DataType::Float32 && !tensor.shape().empty() &&
                          static_cast<size_t>(tensor.shape().back()) == reader->second->width();
        if (fits) reader->second->add(product, tensor, engines_.pool());
      }
    };
    const auto wants = [&](const std::string& value) { return readers.contains(value); };
    engines_.watch("studying layers", graph, items, {wants, observe});
    std::erase_if(moments_, [](const auto& entry) { return entry.second.patches() == 0; });
  }

  std::vector<BlockWeights> round() const {
    int64_t total = 0;
    for (const BlockMatrix& matrix : matrices_) total += size_of(matrix);
    std::vector<BlockWeights> weights;
    for (const BlockMatrix& matrix : matrices_) {
      weights.push_back(round(matrix, is_known_to_be_sensitive(matrix, total) ? 8 : format_.bits));
      engines_.report("rounding weights", weights.size(), matrices_.size());
    }
    const std::vector<size_t> wider = noisiest(weights);
    for (size_t i = 0; i < wider.size(); ++i) {
      weights[wider[i]] = round(matrices_[wider[i]], 8);
      engines_.report("widening weights", i + 1, wider.size());
    }
    return weights;
  }

  bool has_feedback() const { return !moments_.empty(); }

 private:
  /// Matrices that multiply the same values, as attention's three do, share their moments.
  using Key = std::pair<std::set<std::string>, int64_t>;
  static Key key_of(const BlockMatrix& matrix) { return {matrix.inputs, matrix.matrix.columns()}; }

  /// No later layer averages out the errors of a vocabulary's scores, and a small table, such as
  /// one of positions, costs little. `total` counts the weights of all the matrices.
  static bool is_known_to_be_sensitive(const BlockMatrix& m, int64_t total) {
    if (m.looked_up) return m.layer || 20 * size_of(m) < total;
    return m.ends_graph && size_of(m) < total && m.matrix.rows() > 8 * m.matrix.columns();
  }

  /// The matrices in 4 bits that are worth 8: those that lose most for their size.
  std::vector<size_t> noisiest(const std::vector<BlockWeights>& weights) const {
    std::vector<size_t> narrow;
    double spare = 0;
    for (size_t i = 0; i < weights.size(); ++i) {
      if (weights[i].bits == 8) continue;
      narrow.push_back(i);
      spare += kSpareBytes *
               static_cast<double>(weights[i].codes.size_bytes() + weights[i].scales.size_bytes());
    }
    const auto growth = [&](size_t i) {
      return static_cast<double>(weights[i].codes.size_bytes());
    };
    std::stable_sort(narrow.begin(), narrow.end(), [&](size_t a, size_t b) {
      return weights[a].noise / growth(a) > weights[b].noise / growth(b);
    });
    std::vector<size_t> chosen;
    for (const size_t i : narrow) {
      if (weights[i].noise <= kMostNoise && (growth(i) > spare || weights[i].noise == 0)) continue;
      spare -= growth(i);
      chosen.push_back(i);
    }
    return chosen;
  }

  BlockWeights round(const BlockMatrix& matrix, int bits) const {
    const auto entry = matrix.looked_up ? moments_.end() : moments_.find(key_of(matrix));
    try {
      return round_in_blocks(matrix.matrix, bits, format_.block_size,
                             entry == moments_.end() ? nullptr : &entry->second, engines_.pool());
    } catch (const Error& error) {
      fail_within(matrix.reader, error);
    }
  }

  const std::vector<BlockMatrix>& matrices_;
  octet::WeightFormat format_;
  const EngineFactory& engines_;
  std::map<Key, InputMoments> moments_;
};

/// The samples, with what a decoder needs besides a prompt's tokens.
Samples with_implied_inputs(const Graph& graph, const Samples& samples) {
  std::vector<TensorSpec> inputs;
  for (const ValueId id : graph.inputs)
    inputs.push_back({graph[id].name, graph[id].type, graph[id].shape, {}});
  const auto read = [inputs, samples](size_t index) {
    Feeds feeds = samples.read(index);
    complete_decoder_feeds(inputs, feeds);
    return feeds;
  };
  return {samples.size(), read, [samples](size_t index) { return samples.name(index); }};
}

void check_request(const octet::WeightFormat& format, const QuantizeOptions& options) {
  if (format.bits != 4 && format.bits != 8) {
    fail(ErrorCode::InvalidArgument, "weights in blocks have 4 or 8 bits, not {}", format.bits);
  }
  const int block = format.block_size;
  if (block < 16 || block > 256 || !std::has_single_bit(static_cast<unsigned>(block))) {
    fail(ErrorCode::InvalidArgument, "a block has 16, 32, 64, 128 or 256 weights, not {}", block);
  }
  const char* refused = has_budget(options)                         ? "accuracy budget"
                        : options.format != QuantizedFormat::Qdq    ? "format"
                        : options.method != CalibrationMethod::Auto ? "method for ranges"
                        : options.equalize.value_or(false)          ? "equalization"
                        : options.correct_bias.value_or(false)      ? "bias correction"
                                                                    : nullptr;
  if (refused) fail(ErrorCode::InvalidArgument, "weights in blocks take no {}", refused);
}

/// The quantized graph, and the record of how it was made.
std::pair<Graph, Record> store_in_blocks(Job& job, const octet::WeightFormat& format,
                                         const Samples& samples) {
  const BlockMatrices matrices(job.graph(), job.target(), format.block_size);
  job.result().quantized_layers = matrices.readers();
  job.result().float_layers = matrices.float_layers();
  WeightRounder rounder(matrices.all(), format, job.engines());
  if (samples.size() > 0) rounder.study(job.graph(), samples);
  const std::vector<BlockWeights> weights = rounder.round();

  std::string recipe =
      fmt::format("{}-bit weights in blocks of {}", format.bits, format.block_size);
  if (rounder.has_feedback()) recipe += ", error feedback";
  if (const auto wide = std::ranges::count(weights, 8, &BlockWeights::bits);
      wide > 0 && format.bits < 8) {
    recipe += fmt::format(", {} of {} matrices in 8 bits", wide, weights.size());
  }
  return {write_blocks(job.graph(), matrices, weights), Record{recipe}};
}

}  // namespace

QuantizeResult quantize_dynamic(const std::filesystem::path& model,
                                const std::filesystem::path& output,
                                const QuantizeOptions& options) {
  const KernelFloatMode mode;
  refuse_corrections(options);
  if (has_budget(options)) {
    fail(ErrorCode::InvalidArgument, "dynamic quantization takes no accuracy budget");
  }
  Job job(model, output, options);
  return job.finish(write_dynamic(job.graph(), job.target(), job.result()), {"dynamic"}, {}, {});
}

QuantizeResult quantize_weights(const std::filesystem::path& model,
                                const octet::WeightFormat& format, const Samples& calibration,
                                const std::filesystem::path& output,
                                const QuantizeOptions& options) {
  const KernelFloatMode mode;
  check_request(format, options);
  if (calibration.size() == 0) refuse_corrections(options);
  QuantizeOptions own = options;
  Job job(model, output, own);
  note_samples(calibration);
  own.validation = with_implied_inputs(job.graph(), options.validation);
  const Samples samples = with_implied_inputs(job.graph(), calibration);
  auto [graph, record] =
      store_in_blocks(job, format, options.error_feedback.value_or(true) ? samples : Samples());
  return job.finish(std::move(graph), std::move(record), {}, samples);
}

}  // namespace octet
