#pragma once

// Each command is a struct of its options and a function, in a file of its own.
// A command reports failure by throwing.

#include <octet/quantize.h>

#include <string>
#include <vector>

#include "options.h"

namespace octet::cli {

struct ClassifyCommand {
  std::string model;
  std::vector<std::string> images;
  std::string labels;
  int top = 5;
  PreprocessingOptions preprocessing;
};
void execute(const ClassifyCommand& command, const CommonOptions& common);

struct EvalCommand {
  std::string model;
  std::string data;
  std::string labels;
  PreprocessingOptions preprocessing;
};
void execute(const EvalCommand& command, const CommonOptions& common);

struct PreprocessCommand {
  std::string model;
  std::string image;
  std::string output;
  PreprocessingOptions preprocessing;
};
void execute(const PreprocessCommand& command, const CommonOptions& common);

struct RunCommand {
  std::string model;
  std::vector<std::string> inputs;
  std::string output_dir;
  bool reference = false;
};
void execute(const RunCommand& command, const CommonOptions& common);

struct BenchCommand {
  std::string model;
  std::vector<std::string> shapes;
  std::vector<std::string> inputs;
  int runs = 0;  ///< 0 runs for about a second.
  bool profile = false;
  std::string trace;
};
void execute(const BenchCommand& command, const CommonOptions& common);

struct InspectCommand {
  std::string model;
  std::vector<std::string> shapes;
};
void execute(const InspectCommand& command, const CommonOptions& common);

struct QuantizeCommand {
  std::string model;
  std::string output;
  std::string calibration;
  std::vector<std::string> statistics;
  bool dynamic = false;
  std::optional<int> weight_bits;
  std::optional<int> block_size;
  std::string validation;
  std::string labels;
  std::string config;
  QuantizeOptions options;
  PreprocessingOptions preprocessing;
};
void execute(const QuantizeCommand& command, const CommonOptions& common);

struct CalibrateCommand {
  std::string model;
  std::string output;
  std::string calibration;
  std::vector<std::string> statistics;
  PreprocessingOptions preprocessing;
};
void execute(const CalibrateCommand& command, const CommonOptions& common);

struct UnquantizeCommand {
  std::string model;
  std::string output;
  std::vector<NodeSelector> nodes;
};
void execute(const UnquantizeCommand& command, const CommonOptions& common);

struct CompareCommand {
  std::string reference;
  std::string quantized;
  std::string data;
  std::string labels;
  std::string report;
  int layer_samples = 8;
  OutputKinds output_kinds;
  PreprocessingOptions preprocessing;
};
void execute(const CompareCommand& command, const CommonOptions& common);

}  // namespace octet::cli
