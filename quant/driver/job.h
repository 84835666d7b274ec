#pragma once

// What every kind of quantization does first and last.

#include <octet/quantize.h>

#include "quant/common/record.h"
#include "quant/driver/engine_factory.h"
#include "quant/place/placement.h"
#include "runtime/platform/file_guard.h"

namespace octet::quant {

bool has_budget(const QuantizeOptions& options);

/// For the kinds of quantization that have no samples to fit corrections to.
void refuse_corrections(const QuantizeOptions& options);

class Job {
 public:
  /// Loads and prepares the model, and checks the options, which must outlive the job.
  Job(std::filesystem::path source, std::filesystem::path output, const QuantizeOptions& options);

  const Graph& graph() const { return model_.graph; }
  const EngineFactory& engines() const { return engines_; }
  Target& target() { return target_; }
  QuantizeResult& result() { return result_; }

  /// Counts the layers that will be quantized, notes those that will not, and warns of tensors
  /// that calibration saw overflow.
  void survey(const StatisticsTable& statistics);

  /// Saves the graph in the model's place, loads it again, and compares it with the source on the
  /// validation samples, or else on `samples`, or else on made-up ones. Only then does the file
  /// replace what was at its path.
  QuantizeResult finish(Graph quantized, Record record, const StatisticsTable& statistics,
                        const Samples& samples);

 private:
  void check(const std::filesystem::path& written, const Samples& samples, bool made_up);

  std::filesystem::path source_;
  std::filesystem::path output_;
  FileGuard guard_;
  const QuantizeOptions& options_;
  EngineFactory engines_;
  Model model_;
  Target target_;
  QuantizeResult result_;
  bool fixes_ranges_ = false;
};

}  // namespace octet::quant
