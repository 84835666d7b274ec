#pragma once

#include <octet/export.h>
#include <octet/isa.h>
#include <octet/samples.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace octet {

struct CompareOptions {
  /// As in `SessionOptions`.
  int threads = 0;
  std::optional<Isa> isa = std::nullopt;
  Progress progress = nullptr;
};

/// The cost of one of the two models.
struct ModelCost {
  double milliseconds = 0;  ///< The median time of a run on the first sample.
  uint64_t file_bytes = 0;
};

/// How closely one model follows another.
struct Comparison {
  size_t samples = 0;
  /// The share of rows of the first output whose largest element is in the same place, 0 to 1.
  double top1_agreement = 0;
  /// The mean KL divergence, in nats, from the reference's softmax over those rows. Rows that are
  /// already probabilities are taken as they are.
  double mean_kl = 0;
  /// Signal to noise in decibels, of the worst output; at most 200, which means no error.
  double sqnr_db = 0;
  ModelCost reference;
  ModelCost quantized;

  double speedup() const { return reference.milliseconds / quantized.milliseconds; }
};

/// Runs both models on every sample. They must have the same inputs and outputs.
OCTET_API Comparison compare(const std::filesystem::path& reference,
                             const std::filesystem::path& quantized, const Samples& data,
                             const CompareOptions& options = {});

}  // namespace octet
