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

/// As the program spells it, such as "classes".
OCTET_API std::string to_string(OutputKind kind);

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
  uint64_t file_bytes = 0;  ///< Of the model's file and its external data.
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

  /// Its share, 0 to 1, of the error in the model's outputs, judged with only this layer quantized.
  double effect = 0;
};

/// Orders layers by their effect, and then by their own rounding.
inline bool does_more_harm(const LayerComparison& a, const LayerComparison& b) {
  return a.effect != b.effect ? a.effect > b.effect : a.alone_sqnr_db < b.alone_sqnr_db;
}

/// A sample for which the two models' top-1 classes differ, in the first output that has classes,
/// tokens or a sole decision; of several rows, the first such.
struct ChangedSample {
  size_t index = 0;
  int64_t reference_class = 0;
  int64_t quantized_class = 0;
};

/// How closely one output follows the reference's. A figure that its kind lacks is absent.
struct OutputFigures {
  /// The share, 0 to 1, of top classes or decisions that are the same; or of the boxes that either
  /// model found, those that both did.
  std::optional<double> agreement = std::nullopt;
  std::optional<double> mean_kl = std::nullopt;  ///< In nats.
  /// Of the positive decisions; or the mean over boxes, where one without a match counts 0. Absent
  /// too if neither model found anything.
  std::optional<double> iou = std::nullopt;
  std::optional<double> mean_cosine = std::nullopt;
  std::optional<double> worst_cosine = std::nullopt;
  double sqnr_db = 0;          ///< At most 200, which means no error.
  size_t reference_found = 0;  ///< Boxes, or positive decisions.
  size_t quantized_found = 0;
};

/// A detection, in shares of the width and height of the model's input.
struct Box {
  float left = 0;
  float top = 0;
  float right = 0;
  float bottom = 0;
  float score = 0;
  int64_t label = 0;
};

/// A sample on which an output is far off; in a batch, its worst item.
struct WorstSample {
  size_t index = 0;
  OutputFigures figures = {};
  std::vector<Box> reference_boxes = {};
  std::vector<Box> quantized_boxes = {};
  /// Defined for a map: uint8, height by width. Of decisions, it is 1 where only the reference's
  /// are positive, 2 where only the other's, and 3 where both. Of classes, 1 where they differ.
  Tensor mask = {};
};

/// One output, judged by its kind. The outputs of a detector share all figures but the SQNR.
struct OutputComparison {
  std::string name;
  OutputKind kind = OutputKind::Signal;
  OutputFigures figures;
  std::string shortfall;           ///< How it misses the quality floor of its kind, if it does.
  std::vector<WorstSample> worst;  ///< A few, the worst first.
};

/// How closely one model follows another.
struct Comparison {
  size_t samples = 0;
  /// Each of these two is that of the first output that has such a figure, or NaN if none has.
  double top1_agreement = 0;
  double mean_kl = 0;
  /// Signal to noise in decibels, of the worst output; at most 200, which means no error.
  double sqnr_db = 0;
  ModelCost reference;
  ModelCost quantized;
  std::vector<ChangedSample> changed;
  std::vector<LayerComparison> layers;    ///< In the model's order.
  std::vector<OutputComparison> outputs;  ///< In the model's order.
  bool made_up = false;                   ///< Whether `quantize`, given no samples, made some up.

  double speedup() const { return reference.milliseconds / quantized.milliseconds; }
};

/// Runs both models on every sample. They must have the same inputs and outputs.
OCTET_API Comparison compare(const std::filesystem::path& reference,
                             const std::filesystem::path& quantized, const Samples& data,
                             const CompareOptions& options = {});

}  // namespace octet
