#pragma once

#include <octet/export.h>
#include <octet/isa.h>
#include <octet/limits.h>
#include <octet/samples.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace octet {

/// The real numbers from `low` to `high`.
struct ValueRange {
  float low = 0;
  float high = 0;
};

/// What an output means, which decides how it is judged.
enum class OutputKind {
  Classes,     ///< Scores, on whichever axis: agreement and KL.
  Decisions,   ///< One logit, or a mask: agreement and IoU.
  Embeddings,  ///< Mean and worst cosine.
  Detections,  ///< Boxes matched by IoU, whatever their order and number.
  Tokens,      ///< Next-token logits: KL and agreement.
  Signal,      ///< Anything else: SQNR.
};

/// By output name, or under the empty name for every other output. One left out is inferred.
using OutputKinds = std::map<std::string, OutputKind>;

struct CompareOptions {
  /// As in `SessionOptions`.
  int threads = 0;
  std::optional<Isa> isa = std::nullopt;
  Limits limits = {};
  Progress progress = nullptr;
  /// On how many of the samples to compare layer by layer; 0 leaves `Comparison::layers` empty.
  size_t layer_samples = 0;
  OutputKinds output_kinds = {};
};

/// The cost of one of the two models.
struct ModelCost {
  double milliseconds = 0;  ///< The fastest of some runs on the first sample.
  uint64_t file_bytes = 0;  ///< Of the model's file, without any external data.
};

/// One Conv, ConvTranspose, Gemm or MatMul of the quantized model, against its float self.
struct LayerComparison {
  std::string name;
  std::string op_type;
  /// Of its output, with the errors of all the layers before it.
  double sqnr_db = 0;
  /// Of its output when it is given the float model's input: its own rounding alone.
  double alone_sqnr_db = 0;

  /// Of the step that runs it, as in `StepInfo`.
  std::string provider;
  std::string kernel;
  double milliseconds = 0;
  std::string reason;  ///< Why it does not run in int8, if it does not.

  std::string input;  ///< The name of the tensor that the rest describes.
  ValueRange seen;
  std::vector<uint64_t> histogram;      ///< Equal bins over `seen`.
  std::optional<ValueRange> quantized;  ///< What its quantizer covers, if it has a fixed one.
};

/// A sample for which the two models' top-1 classes differ; in a batch, the first such row's.
struct ChangedSample {
  size_t index = 0;
  int64_t reference_class = 0;
  int64_t quantized_class = 0;
};

/// How closely one model follows another.
struct Comparison {
  size_t samples = 0;
  /// The share of rows of the first output whose largest element is in the same place, 0 to 1.
  /// A row is the last axis, or axis 1 from rank 4 up.
  double top1_agreement = 0;
  /// The mean KL divergence, in nats, from the reference's softmax over those rows. Rows that are
  /// already probabilities are taken as they are.
  double mean_kl = 0;
  /// Signal to noise in decibels, of the worst output; at most 200, which means no error.
  double sqnr_db = 0;
  ModelCost reference;
  ModelCost quantized;
  std::vector<ChangedSample> changed;
  std::vector<LayerComparison> layers;  ///< In the model's order.

  double speedup() const { return reference.milliseconds / quantized.milliseconds; }
};

/// Runs both models on every sample. They must have the same inputs and outputs.
OCTET_API Comparison compare(const std::filesystem::path& reference,
                             const std::filesystem::path& quantized, const Samples& data,
                             const CompareOptions& options = {});

}  // namespace octet
