// The kinds of quantization that store weights and fix no ranges.

#include <octet/quantize.h>

#include "quant/driver/job.h"
#include "quant/emit/writers.h"
#include "runtime/fail.h"
#include "runtime/platform/float_mode.h"

namespace octet {

using namespace quant;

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

QuantizeResult quantize_weights(const std::filesystem::path& /*model*/,
                                const octet::WeightFormat& /*format*/, const Samples& /*calibration*/,
                                const std::filesystem::path& /*output*/,
                                const QuantizeOptions& /*options*/) {
  fail(ErrorCode::InvalidArgument, "block-quantized weights cannot be written yet");
}

}  // namespace octet
