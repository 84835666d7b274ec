#pragma once

// Turning a float model into an int8 one. docs/quantizing.md is the manual.
//
//     octet::QuantizeResult result = octet::quantize("model.onnx", samples, "model.int8.onnx");
//     double agreement = result.check.top1_agreement;

#include <octet/compare.h>
#include <octet/export.h>
#include <octet/isa.h>
#include <octet/limits.h>
#include <octet/observer.h>
#include <octet/samples.h>

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace octet {

/// How a quantized model is written.
enum class QuantizedFormat {
  Qdq,        ///< Float operators between QuantizeLinear and DequantizeLinear.
  QOperator,  ///< QLinearConv and its kin, where an operator has such a form.
};

/// How the ranges of activations are chosen.
enum class CalibrationMethod {
  Auto,        ///< Whichever of the others, and of the corrections, measures best on the outputs.
  MinMax,      ///< The extremes.
  Percentile,  ///< All but the rarest values at each end.
  Entropy,     ///< The range that changes the histogram least.
  Mse,         ///< The range with the least squared error.
};

/// Picks the nodes that meet every condition given. Picking none is an error.
struct NodeSelector {
  std::string name = {};     ///< The node's name, or its first output's.
  std::string pattern = {};  ///< An ECMAScript regular expression found within the name.
  std::string op_type = {};
  /// Such as {"kernel_shape", "3,3"}. A layer also has "output_channels".
  std::map<std::string, std::string> attributes = {};
  /// The first so many convolutions on each path from an input.
  size_t first_convolutions = 0;
  /// Names of which a node must have one. Those that the model lacks are passed over.
  std::vector<std::string> among = {};
  /// Names of which it must have none. With these, picking no node is not an error.
  std::vector<std::string> other_than = {};
};

struct NodeOverride {
  NodeSelector nodes;
  std::optional<bool> per_channel = std::nullopt;        ///< Of the weights.
  std::optional<ValueRange> input_range = std::nullopt;  ///< In place of the calibrated one.
};

/// Layers go back to float, those that buy most accuracy for their time first, until every limit
/// given holds on the validation samples.
struct AccuracyBudget {
  std::optional<double> max_kl = std::nullopt;
  std::optional<double> min_agreement = std::nullopt;  ///< 0 to 1.
  std::optional<double> max_drop = std::nullopt;       ///< In top-1 accuracy, 0 to 1. Needs labels.
  std::optional<double> min_cosine = std::nullopt;     ///< The mean, of embeddings.
  std::optional<double> min_iou = std::nullopt;        ///< Of masks and detections, 0 to 1.
  std::optional<double> min_sqnr = std::nullopt;       ///< In decibels, of the worst output.
};

struct QuantizeOptions {
  QuantizedFormat format = QuantizedFormat::Qdq;
  CalibrationMethod method = CalibrationMethod::Auto;
  double percentile = 99.999;

  /// The corrections. One that is left unset is measured by `Auto`, and is otherwise off.
  std::optional<bool> equalize = std::nullopt;
  std::optional<bool> error_feedback = std::nullopt;
  std::optional<bool> correct_bias = std::nullopt;

  /// "cpu", "onnxruntime", "tensorrt" or the path of a JSON file. Empty means "cpu", or
  /// "onnxruntime" for the QOperator format.
  std::string profile = {};
  std::vector<NodeSelector> ignore = {};  ///< Nodes to leave in float.
  std::vector<NodeOverride> overrides = {};

  AccuracyBudget budget = {};
  /// What the budget and the final check are measured on, if not on calibration samples.
  Samples validation = {};
  std::vector<int64_t> labels = {};  ///< The class of each validation sample.

  /// Stored in the new model, over the entries of the source.
  std::map<std::string, std::string> metadata = {};
  /// As in `SessionOptions`.
  int threads = 0;
  std::optional<Isa> isa = std::nullopt;
  Limits limits = {};
  Progress progress = nullptr;

  OutputKinds output_kinds = {};
  /// Keeps every layer in int8, even where `Auto` would spend some speed to reach its quality
  /// floor.
  bool all_int8 = false;
};

/// How `quantize_weights` stores a matrix.
struct WeightFormat {
  int bits = 4;         ///< 4 or 8. Matrices that lose too much in 4 bits get 8.
  int block_size = 32;  ///< Weights that share a scale: a power of two from 16 to 256.
};

struct QuantizeResult {
  /// The written file, loaded again and compared with the source. With no samples to run, only
  /// the sizes are filled in.
  Comparison check;
  bool collapsed = false;  ///< Whether the check was so bad that the model is of no use.
  std::string recipe;      ///< The method and corrections used, for people to read.
  size_t quantized_layers = 0;
  std::map<std::string, std::string> float_layers;  ///< By name, with the reason.
  std::vector<std::string> warnings;
};

/// The range and histogram of every float tensor of one model. As the observer of a session, it
/// calibrates on whatever the application runs. Any number of threads may use it at once.
class OCTET_API CalibrationStatistics : public Observer {
 public:
  CalibrationStatistics();
  /// Reads what `save` wrote.
  explicit CalibrationStatistics(const std::filesystem::path& file);
  CalibrationStatistics(CalibrationStatistics&&) noexcept;
  CalibrationStatistics& operator=(CalibrationStatistics&&) noexcept;
  ~CalibrationStatistics() override;

  bool wants(const std::string& value) override;
  void observe(const std::string& value, const Tensor& tensor) override;

  /// Gives exactly what observing both sets of samples would have.
  void merge(const CalibrationStatistics& other);
  void save(const std::filesystem::path& file) const;

 private:
  friend struct StatisticsAccess;
  struct State;
  std::unique_ptr<State> state_;
};

/// Calibrates a float model on typical inputs, and writes its int8 form atomically. Without a
/// budget, the file does not depend on the threads, or on the order or batching of the samples.
OCTET_API QuantizeResult quantize(const std::filesystem::path& model, const Samples& calibration,
                                  const std::filesystem::path& output,
                                  const QuantizeOptions& options = {});

/// Runs the model on the samples. Of the options, it uses the threads, ISA, limits and progress.
OCTET_API CalibrationStatistics calibrate(const std::filesystem::path& model,
                                          const Samples& calibration,
                                          const QuantizeOptions& options = {});

/// Quantizes from statistics. Corrections need samples, so there are none, and `Auto` means `Mse`.
OCTET_API QuantizeResult quantize(const std::filesystem::path& model,
                                  const CalibrationStatistics& statistics,
                                  const std::filesystem::path& output,
                                  const QuantizeOptions& options = {});

/// Quantizes the weights of matrix products, embeddings and recurrent cells, with no calibration:
/// each run finds the ranges of its own activations.
OCTET_API QuantizeResult quantize_dynamic(const std::filesystem::path& model,
                                          const std::filesystem::path& output,
                                          const QuantizeOptions& options = {});

/// Stores the weights of matrix products and embeddings in blocks with a scale each. `calibration`
/// may be empty; with samples, weights are rounded so that their errors cancel.
OCTET_API QuantizeResult quantize_weights(const std::filesystem::path& model,
                                          const WeightFormat& format, const Samples& calibration,
                                          const std::filesystem::path& output,
                                          const QuantizeOptions& options = {});

/// Writes a copy of a model of the QDQ format in which these nodes compute in float.
OCTET_API void remove_quantizers(const std::filesystem::path& model,
                                 const std::vector<NodeSelector>& nodes,
                                 const std::filesystem::path& output, const Limits& limits = {});

}  // namespace octet
