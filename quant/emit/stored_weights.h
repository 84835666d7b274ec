#pragma once

// Writing integer weights into a graph, for static and dynamic quantization alike.

#include <map>

#include "ops/passes/editor.h"
#include "quant/correct/weights.h"

namespace octet::quant {

Tensor transposed(const Tensor& matrix);

class WeightWriter {
 public:
  explicit WeightWriter(Editor& editor) : editor_(editor) {}

  /// A constant with the codes. Nodes that share weights share this too, if they round alike.
  ValueId codes(ValueId weights, const Tensor& codes);

  /// The codes of a product whose columns are the rows of a table, stored as that table is.
  ValueId tied_codes(ValueId weights, const Tensor& by_column);

  /// A constant with the scales: a scalar if there is only one.
  ValueId scales(ValueId base, const std::vector<float>& scales);

  /// Adds DequantizeLinear with a zero point of zero, and returns its output.
  ValueId dequantize(ValueId base, ValueId codes, DataType type, const std::vector<float>& scales,
                     int axis);

  /// Replaces a Gather with one from a table that has a scale for each row. The node must be the
  /// float graph's, not the editor's.
  void look_up_rows(const Node& node, const WeightFormat& format);

  /// Gives Gather, or a recurrent node, integer weights, and leaves all else in float.
  void store_as_integers(Node& node, const WeightFormat& format);

 private:
  Editor& editor_;
  std::multimap<ValueId, ValueId> written_;
};

}  // namespace octet::quant
