#pragma once

#include <octet/compare.h>
#include <octet/export.h>
#include <octet/isa.h>
#include <octet/samples.h>

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace octet {

/// How a quantized model is written.
enum class QuantizedFormat {
  Qdq,        ///< Float operators between QuantizeLinear and DequantizeLinear.
  QOperator,  ///< QLinearConv and its kin, where an operator has such a form.
};

/// How ranges are chosen.
enum class CalibrationMethod {
  Auto,    ///< Whatever measures best on the model's outputs.
  MinMax,  ///< The extremes, with no corrections: the quickest.
};

struct QuantizeOptions {
  QuantizedFormat format = QuantizedFormat::Qdq;
  CalibrationMethod method = CalibrationMethod::Auto;
  /// Stored in the new model, over the entries of the source.
  std::map<std::string, std::string> metadata = {};
  /// As in `SessionOptions`.
  int threads = 0;
  std::optional<Isa> isa = std::nullopt;
  Progress progress = nullptr;
};

struct QuantizeResult {
  /// The written file, loaded again and compared with the source on calibration samples.
  Comparison check;
  std::vector<std::string> warnings;
};

/// Calibrates a float model on typical inputs, and writes its int8 form atomically.
///
///     octet::quantize("model.onnx", samples, "model.int8.onnx");
OCTET_API QuantizeResult quantize(const std::filesystem::path& model, const Samples& calibration,
                                  const std::filesystem::path& output,
                                  const QuantizeOptions& options = {});

}  // namespace octet
