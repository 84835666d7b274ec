#pragma once

// Dynamic quantization with a range for each row, which in a transformer is a token.
//
// ONNX has no operator that finds such ranges, and ONNX Runtime's MatMulInteger takes only one zero
// point. So a file spells out the first, and subtracts the zero points' share after the product.

#include "ops/passes/editor.h"

namespace octet {

/// As the outputs of DynamicQuantizeRows.
struct QuantizedRows {
  ValueId codes = ValueId::None;
  ValueId scales = ValueId::None;
  ValueId zero_points = ValueId::None;
};

/// Adds the nodes that quantize each row of float32 `x`, as opset 13 spells them.
QuantizedRows spell_row_quantization(Editor& editor, ValueId x);

/// Adds the nodes that give the int32 product of the rows, less their zero points, and `weights`.
/// Those are the int8 `matrix`, and have no zero points. The product's node is called `name`.
ValueId spell_row_product(Editor& editor, const QuantizedRows& rows, ValueId weights,
                          const Tensor& matrix, const std::string& name);

/// A rule for `rewrite` that turns those two spellings into DynamicQuantizeRows, and a
/// MatMulInteger with a zero point for each row.
void fuse_row_quantization(Editor& editor, Node& node);

}  // namespace octet
