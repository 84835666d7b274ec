#pragma once

// Writing a graph in each quantized form: QDQ, QOperator and dynamic.

#include <octet/quantize.h>

#include <set>
#include <span>

#include "quant/correct/tuning.h"

namespace octet::quant {

/// The quantized graph, bodies included. Every value keeps its id.
Graph write_qdq(const Graph& graph, const StatisticsTable& statistics, const Target& target,
                const Tuning& tuning);

/// Adds `shift` to the bias that `node` takes as input `input`, be it float or quantized.
void shift_bias(Graph& graph, const Uses& uses, NodeId node, size_t input,
                std::span<const float> shift);

/// Makes the nodes with these keys read float inputs and weights and write float outputs, in a
/// graph of the QDQ form. A quantizer stays wherever another node needs it. Returns whether
/// anything changed.
bool strip_quantizers(Graph& graph, const std::set<std::string>& keys);

/// Replaces each operator between DequantizeLinear and QuantizeLinear with its integer form, where
/// ONNX or ONNX Runtime defines one. The model must have been through `upgrade_opset`.
void lower_to_qoperator(Model& model);

/// Quantizes weights now, and leaves the ranges of activations to be found in each run.
/// Counts the quantized layers in `result`, and notes the others there.
Graph write_dynamic(const Graph& graph, const Target& target, QuantizeResult& result);

}  // namespace octet::quant
