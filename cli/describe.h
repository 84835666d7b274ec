#pragma once

// A model's inputs, outputs and steps, as text and as JSON.

#include <octet/session.h>

#include <string>
#include <vector>

#include "json.h"

namespace octet::cli {

/// Such as "batch x 3 x 224 x 224".
std::string describe_shape(const TensorSpec& spec);

/// Such as "Conv+Relu", without the quantization operators around them.
std::string describe_ops(const StepInfo& step);

/// The kernel's name, indented by how deep the step lies inside others.
std::string describe_kernel(const StepInfo& step);

/// The shape of a step's output, or "?".
std::string describe_output(const StepInfo& step);

Json to_json(const TensorSpec& spec);
Json to_json(const StepInfo& step);

struct TensorFile {
  std::string name;
  Tensor tensor;
  std::string file;
};

/// Writes each tensor to its .npy file and prints what went where; as JSON, under `key`.
void save_and_report(const std::string& key, const std::vector<TensorFile>& tensors, bool json);

}  // namespace octet::cli
