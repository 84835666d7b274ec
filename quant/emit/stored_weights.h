#pragma once

// Writing integer weights into a graph, for static and dynamic quantization alike.

#include <map>

#include "quant/common/rewriter.h"
#include "quant/correct/weights.h"

namespace octet::quant {

class WeightWriter {
 public:
  WeightWriter(Graph& graph, Rewriter& rewriter) : graph_(graph), rewriter_(rewriter) {}

  /// A constant with the codes. Nodes that share weights share this too, if they round alike.
  ValueId codes(ValueId weights, const Tensor& codes);

  /// A constant with the scales: a scalar if there is only one.
  ValueId scales(ValueId base, const std::vector<float>& scales);

  /// Appends DequantizeLinear with a zero point of zero, and returns its output.
  ValueId dequantize(ValueId base, ValueId codes, DataType type, const std::vector<float>& scales,
                     int axis);

  /// Appends Gather, or a recurrent node, with its weights as integers and all else in float.
  void keep_with_integer_weights(Node node, const WeightFormat& format);

 private:
  Graph& graph_;
  Rewriter& rewriter_;
  std::multimap<ValueId, ValueId> written_;
};

}  // namespace octet::quant
