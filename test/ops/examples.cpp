// The corners that ONNX's own node tests leave out.

#include "test/ops/one_node.h"

namespace octet::test {
namespace {

using Ints = std::vector<int64_t>;

const std::string kMatrix = "float32 2x3: 1 2 3 4 5 6";
const std::string kBytes = "uint8 2x3: 1 2 3 4 5 6";
const std::string kImage = "float32 1x1x3x3: 1 2 3 4 5 6 7 8 9";
const std::string kLowest = "-9223372036854775808";
const std::string kHighest = "9223372036854775807";

std::vector<Example> elementwise() {
  return {
      // Integers keep all 64 bits, and wrap.
      {{"Add", {"int64 2: 9007199254740993 " + kHighest, "int64: 1"}},
       "int64 2: 9007199254740994 " + kLowest},
      {{"Sub", {"uint8 2x1: 1 200", "uint8 2: 2 100"}}, "uint8 2x2: 255 157 198 100"},
      {{"Mul", {"float16 2: 1.5 60000", "float16: 2"}}, "float16 2: 3 inf"},
      {{"Div", {"int64 3: -7 7 " + kLowest, "int64 3: 2 -2 -1"}}, "int64 3: -3 -3 " + kLowest},
      {{"Mod", {"int64 3: -7 7 " + kLowest, "int64 3: 3 -3 -1"}}, "int64 3: 2 -2 0"},
      {{"Mod", {"int32 2: -7 7", "int32 2: 3 -3"}, {{"fmod", 1}}}, "int32 2: -1 1"},
      {{"Pow", {"int64 3: 3 -1 2", "int32 3: 39 -3 -1"}}, "int64 3: 4052555153018976267 -1 0"},
      {{"Greater", {"uint64 2: 18446744073709551615 1", "uint64: 2"}}, "bool 2: 1 0"},
      {{"Max", {"float32 2: nan 1", "float32 2: 1 nan", "float32 2x1: 0 5"}},
       "float32 2x2: nan nan nan nan"},
      {{"Mean", {"float32: 3", "float32 2: 0 3", "float32 2x1: 0 3"}}, "float32 2x2: 1 2 2 3"},
      {{"BitShift", {"uint8 2: 129 1", "uint8 2: 1 200"}, {{"direction", "LEFT"}}}, "uint8 2: 2 0"},
      {{"BitShift", {"int8 3: -8 -8 8", "int8 3: 1 -1 9"}, {{"direction", "RIGHT"}}},
       "int8 3: -4 -1 0"},
      {{"Expm1-29", {"float32 2: 1e-10 -inf"}}, "float32 2: 1e-10 -1"},
      {{"Log1p-29", {"float32 2: 1e-10 -1"}}, "float32 2: 1e-10 -inf"},
      {{"LogCumSumExp-29", {"float32 4: -inf 1000 1000 inf"}}, "float32 4: -inf 1000 1000.7 inf"},
      {{"PRelu", {"float32 2x2: -1 2 -3 -4", "float32 2x1: 0.5 2"}}, "float32 2x2: -0.5 2 -6 -8"},
      {{"Where", {"bool 2x1: 1 0", "int16 2: 1 2", "int16: 9"}}, "int16 2x2: 1 2 9 9"},
      {{"Abs", {"int64 2: -9007199254740993 " + kLowest}}, "int64 2: 9007199254740993 " + kLowest},
      {{"Relu", {"float32 3: -1 nan 2"}}, "float32 3: 0 nan 2"},
      {{"Softplus", {"float32 2: -1000 1000"}}, "float32 2: 0 1000"},
      {{"Sigmoid", {"float32 3: -1000 0 1000"}}, "float32 3: 0 0.5 1"},
      {{"Clip", {"uint8 2: 5 200", "", "uint8: 127"}}, "uint8 2: 5 127"},
      {{"Clip-6", {"float32 3: -1 3 7"}, {{"min", 0.0F}, {"max", 6.0F}}}, "float32 3: 0 3 6"},
      {{"Cast", {"float32 5: -1.9 1.9 nan inf -1e30"}, {{"to", 6}}},
       "int32 5: -1 1 0 2147483647 -2147483648"},
      {{"Cast", {"int32 3: 300 -1 0"}, {{"to", 2}}}, "uint8 3: 44 255 0"},
      {{"Cast", {"float32 3: 0.1 0 nan"}, {{"to", 9}}}, "bool 3: 1 0 1"},
      {{"BitCast", {"float32 1: 1"}, {{"to", 6}}}, "int32 1: 1065353216"},
  };
}

std::vector<Example> movement() {
  return {
      {{"Reshape", {kBytes, "int64 3: 0 -1 1"}}, "uint8 2x3x1: 1 2 3 4 5 6"},
      {{"Flatten", {kBytes}, {{"axis", 2}}}, "uint8 6x1: 1 2 3 4 5 6"},
      {{"Squeeze", {"int8 1x2x1: 1 2", "int64 1: -1"}}, "int8 1x2: 1 2"},
      {{"Unsqueeze-11", {"int8 2: 1 2"}, {{"axes", Ints{-1, 0}}}}, "int8 1x2x1: 1 2"},
      {{"Shape", {kBytes}, {{"start", -1}}}, "int64 1: 3"},
      {{"Dropout", {"float32 2: 1 2"}, {}, 2}, "float32 2: 1 2; bool 2: 1 1"},
      {{"Dropout-11", {"float32 2: 1 2"}}, "float32 2: 1 2"},
      {{"OptionalGetElement", {kBytes}}, kBytes},
      {{"OptionalHasElement", {kBytes}}, "bool: 1"},
      {{"Pack-29", {"uint8 2x3: 1 2 3 31 0 16"}, {{"bits", 5}}}, "uint8 2x2: 65 12 31 64"},
      {{"Unpack-29",
        {"uint8 1x2: 102 7", "int64: 2"},
        {{"axis", 0}, {"radix", 3}, {"group_size", 5}}},
       "uint8 2x2: 0 1 1 2"},
      {{"ScatterND",
        {"int8 3: -1 127 5", "int64 3x1: 0 1 1", "int8 3: -2 127 126"},
        {{"reduction", "mean"}}},
       "int8 3: -2 126 5"},
      {{"GroupedMatMul-29",
        {"float32 1x2: 1 2", "float32 2x2x1: 1 2 3 4", "int32 1x2: 1 0", "float32 2x1: 10 20"}},
       "float32 1x2x1: 31 15"},
      {{"Transpose", {kBytes}}, "uint8 3x2: 1 4 2 5 3 6"},
      {{"Concat", {kBytes, "uint8 2x0", "uint8 2x1: 7 8"}, {{"axis", -1}}},
       "uint8 2x4: 1 2 3 7 4 5 6 8"},
      {{"Split", {kBytes}, {{"axis", 1}, {"num_outputs", 2}}, 2},
       "uint8 2x2: 1 2 4 5; uint8 2x1: 3 6"},
      {{"Split", {kBytes, "int64 2: 0 2"}, {}, 2}, "uint8 0x3:; uint8 2x3: 1 2 3 4 5 6"},
      {{"Slice",
        {kBytes, "int64 1: " + kHighest, "int64 1: " + kLowest, "int64 1: 1", "int64 1: -2"}},
       "uint8 2x2: 3 1 6 4"},
      {{"Slice", {kBytes, "int32 1: -1", "int32 1: -9", "", "int64 1: " + kLowest}},
       "uint8 1x3: 4 5 6"},
      {{"Slice-9", {kBytes}, {{"starts", Ints{1, 1}}, {"ends", Ints{9, -1}}}}, "uint8 1x1: 5"},
      {{"Pad", {kBytes, "int64 4: 0 -1 1 1", "uint8: 9"}}, "uint8 3x3: 2 3 9 5 6 9 9 9 9"},
      {{"Pad", {"int8 3: 1 2 3", "int64 2: 5 1"}, {{"mode", "reflect"}}},
       "int8 9: 2 1 2 3 2 1 2 3 2"},
      {{"Pad", {kBytes, "int64 2: 1 -1", "", "int64 1: -1"}, {{"mode", "wrap"}}},
       "uint8 2x3: 2 1 2 5 4 5"},
      {{"Pad-2", {"float32 1: 1"}, {{"pads", Ints{1, 0}}, {"value", 7.0F}}}, "float32 2: 7 1"},
      {{"Expand", {"int4 2x1: -8 7", "int64 3: 1 1 2"}}, "int4 1x2x2: -8 -8 7 7"},
      {{"Tile", {"bool 2x1: 1 0", "int64 2: 2 2"}}, "bool 4x2: 1 1 0 0 1 1 0 0"},
      {{"Trilu", {kBytes, "int64: " + kLowest}}, "uint8 2x3: 1 2 3 4 5 6"},
      {{"DepthToSpace", {"uint8 1x4x1x2: 1 2 3 4 5 6 7 8"}, {{"blocksize", 2}}},
       "uint8 1x1x2x4: 1 3 2 4 5 7 6 8"},
      {{"SpaceToDepth", {"uint8 1x1x2x4: 1 3 2 4 5 7 6 8"}, {{"blocksize", 2}}},
       "uint8 1x4x1x2: 1 2 3 4 5 6 7 8"},
      {{"Gather", {kBytes, "int32: -1"}, {{"axis", 1}}}, "uint8 2: 3 6"},
      {{"GatherElements", {kBytes, "int64 1x2: 1 -2"}}, "uint8 1x2: 4 2"},
      {{"GatherND", {kBytes, "int64 2x1: 2 0"}, {{"batch_dims", 1}}}, "uint8 2: 3 4"},
      {{"ScatterElements", {kBytes, "int64 2x1: 1 1", "uint8 2x1: 10 20"}, {{"reduction", "add"}}},
       "uint8 2x3: 1 2 3 34 5 6"},
      {{"ScatterND", {kBytes, "int64 1x1: -1", "uint8 1x3: 7 8 9"}}, "uint8 2x3: 1 2 3 7 8 9"},
      {{"Scatter-9", {kBytes, "int64 1x1: 1", "uint8 1x1: 9"}}, "uint8 2x3: 1 2 3 9 5 6"},
      {{"NonZero", {"float32 2x2: 0 nan 0.5 0"}}, "int64 2x2: 0 1 1 0"},
      {{"OneHot", {"int64 3: -1 0 5", "int64: 2", "int8 2: 3 4"}}, "int8 3x2: 3 4 4 3 3 3"},
      {{"Range", {"int64: 5", "int64: 0", "int64: -2"}}, "int64 3: 5 3 1"},
      {{"Range", {"float32: 1", "float32: 0", "float32: 1"}}, "float32 0:"},
      {{"ConstantOfShape", {"int64 0"}}, "float32: 0"},
      {{"Constant", {}, {{"value_ints", Ints{4, 5}}}}, "int64 2: 4 5"},
  };
}

std::vector<Example> reductions() {
  return {
      {{"ReduceSum", {"int64 2: 9007199254740993 2"}, {{"keepdims", 0}}},
       "int64: 9007199254740995"},
      {{"ReduceSum", {"float32 3: 1e8 1 -1e8"}}, "float32 1: 1"},
      {{"ReduceMean-13", {"float32 2x2x2: 1 2 3 4 5 6 7 8"}, {{"axes", Ints{0, -1}}}},
       "float32 1x2x1: 3.5 5.5"},
      {{"ReduceMax", {"int8 2x0", "int64 1: 1"}}, "int8 2x1: -128 -128"},
      {{"ReduceL1", {"int32 2: -3 4"}, {{"noop_with_empty_axes", 1}}}, "int32 2: 3 4"},
      {{"ReduceLogSumExp", {"float32 2x2: 1000 1000 -inf -inf", "int64 1: 1"}},
       "float32 2x1: 1000.7 -inf"},
      {{"GlobalMaxPool", {"uint8 1x2x2: 1 9 4 3"}}, "uint8 1x2x1: 9 4"},
      {{"GlobalLpPool", {"float32 1x1x2: 3 -4"}}, "float32 1x1x1: 5"},
      {{"ArgMin", {"float32 2x3: 2 1 1 0 nan -1"}, {{"axis", 1}}}, "int64 2x1: 1 1"},
      {{"TopK", {"float32 6: -2 0 -0 nan 3 -1", "int64 1: 5"}, {}, 2},
       "float32 5: nan 3 0 0 -1; int64 5: 3 4 1 2 5"},
      {{"TopK-9", {kBytes}, {{"k", 1}, {"axis", 0}}, 2}, "uint8 1x3: 4 5 6; int64 1x3: 1 1 1"},
      {{"CumSum", {kMatrix, "int32: -1"}, {{"exclusive", 1}, {"reverse", 1}}},
       "float32 2x3: 5 3 0 11 6 0"},
      {{"CumProd", {kMatrix, "int64: 1"}}, "float32 2x3: 1 2 6 4 20 120"},
      {{"GlobalAveragePool", {kImage}}, "float32 1x1x1x1: 5"},
      {{"LogSoftmax", {"float32 3: 1000 1000 -inf"}}, "float32 3: -0.69315 -0.69315 -inf"},
      {{"Hardmax-11", {"float32 1x2x2: 1 2 4 4"}}, "float32 1x2x2: 0 0 1 0"},
  };
}

std::vector<Example> layers() {
  const std::string ones = "float32 2: 1";
  const std::string zeros = "float32 2: 0";
  return {
      {{"Conv",
        {"float32 1x2x4: 1 2 3 4 5 6 7 8", "float32 2x1x2: 1 10 1 -1", "float32 2: 0 100"},
        {{"group", 2}, {"dilations", Ints{2}}, {"strides", Ints{2}}, {"pads", Ints{1, 0}}}},
       "float32 1x2x2: 20 42 94 98"},
      {{"Conv", {kImage, "float32 1x1x2x2: 1"}, {{"auto_pad", "SAME_LOWER"}}},
       "float32 1x1x3x3: 1 3 5 5 12 16 11 24 28"},
      {{"ConvInteger", {"uint8 1x1x2: 3 5", "int8 2x1x2: 1 2 3 4", "uint8: 1", "int8 2: 0 3"}},
       "int32 1x2x1: 10 4"},
      {{"MatMul", {"float32 2: 1 10", "float32 2x2x1: 1 2 3 4"}}, "float32 2x1: 21 43"},
      {{"octet.UnpackPanels",
        {"float32 8: 1 2 4 5 3 0 6 0"},
        {{"depth", 2}, {"columns", 3}, {"width", 2}, {"lanes", 2}}},
       "float32 2x3: 1 2 3 4 5 6"},
      {{"octet.UnpackPanels",
        {"float32 8: 1 5 3 7 2 6 4 8"},
        {{"depth", 4}, {"columns", 2}, {"width", 2}, {"transposed", 1}, {"taps", 2}}},
       "float32 2x2x2: 1 2 3 4 5 6 7 8"},
      {{"octet.UnpackPanels",
        {"uint8 8: 129 130 131 132 133 0 134 0"},
        {{"depth", 3},
         {"columns", 2},
         {"width", 2},
         {"group", 2},
         {"flip", 128},
         {"transposed", 1}}},
       "uint8 2x3: 1 2 5 3 4 6"},
      {{"MatMul", {"float32 1x0", "float32 0x2"}}, "float32 1x2: 0 0"},
      {{"MatMulInteger",
        {"uint8 2x2: 1 2 3 4", "int8 2x2: 1 2 3 4", "uint8 2: 1 2", "int8 2: 0 1"}},
       "int32 2x2: 3 3 7 7"},
      {{"Gemm", {kMatrix, kMatrix, "float32 2x1: 1 2"}, {{"transB", 1}, {"beta", 100.0F}}},
       "float32 2x2: 114 132 232 277"},
      {{"Gemm", {"int32 1x1: 3", "int32 1x1: 4", "int32: 5"}, {{"alpha", -1.0F}}}, "int32 1x1: -7"},
      {{"MaxPool", {kImage}, {{"kernel_shape", Ints{2, 3}}, {"storage_order", 1}}, 2},
       "float32 1x1x2x1: 6 9; int64 1x1x2x1: 7 8"},
      {{"MaxPool", {"int8 1x1x2: -128 -5"}, {{"kernel_shape", Ints{2}}, {"pads", Ints{1, 1}}}},
       "int8 1x1x3: -128 -5 -5"},
      // The divisor counts declared padding, but not what `ceil_mode` adds past it.
      {{"AveragePool",
        {"float32 1x1x3: 3 6 12"},
        {{"kernel_shape", Ints{3}},
         {"strides", Ints{2}},
         {"pads", Ints{1, 0}},
         {"ceil_mode", 1},
         {"count_include_pad", 1}}},
       "float32 1x1x2: 3 9"},
      {{"LpPool", {"float32 1x1x3: 3 9 -4"}, {{"kernel_shape", Ints{2}}, {"dilations", Ints{2}}}},
       "float32 1x1x1: 5"},
      {{"BatchNormalization",
        {"float32 1x2: 3 5", ones, ones, ones, "float32 2: 4"},
        {{"epsilon", 0.0F}}},
       "float32 1x2: 2 3"},
      // A large mean must not swamp the variance.
      {{"LayerNormalization",
        {"float32 1x2: 1000000 1000002", "float32: 2", ones},
        {{"epsilon", 0.0F}},
        3},
       "float32 1x2: -1 3; float32 1x1: 1e+06; float32 1x1: 1"},
      {{"RMSNormalization", {"float32 2: 1 7", ones}, {{"epsilon", 0.0F}}}, "float32 2: 0.2 1.4"},
      {{"InstanceNormalization", {"float32 1x2x2: 1 3 8 0", ones, zeros}, {{"epsilon", 0.0F}}},
       "float32 1x2x2: -1 1 1 -1"},
      {{"GroupNormalization-18",
        {"float32 1x4: 1 3 8 0", "float32 2: 1 5", zeros},
        {{"num_groups", 2}, {"epsilon", 0.0F}}},
       "float32 1x4: -1 1 5 -5"},
      {{"MeanVarianceNormalization", {"float32 2x2: 1 8 3 0"}, {{"axes", Ints{0}}}},
       "float32 2x2: -1 1 1 -1"},
      {{"LpNormalization", {"float32 2x2: 3 4 0 0"}}, "float32 2x2: 0.6 0.8 0 0"},
      {{"LRN", {"float32 1x2x1: 1 2"}, {{"size", 2}, {"alpha", 2.0F}, {"beta", 1.0F}}},
       "float32 1x2x1: 0.16667 0.4"},
  };
}

std::vector<Example> quantization() {
  return {
      {{"QuantizeLinear", {"float32 4: nan inf -inf 1e10", "float32 1: 1", "int8: 0"}},
       "int8 4: -128 127 -128 127"},
      {{"QuantizeLinear", {"float32 5: -6e6 -1.3e7 -3e7 6e6 3e7", "float32: 1", "int16: 1"}},
       "int16 5: -32768 -32768 -32768 32767 32767"},
      // In float the first quotient is exactly 2.5; in double it is above.
      {{"QuantizeLinear", {"float32 2: 1.75 2.1", "float32: 0.7"}}, "uint8 2: 2 3"},
      {{"QuantizeLinear", {kMatrix, "float32 2: 0.5 2", "int4 2: 2 -8"}, {{"axis", -2}}},
       "int4 2x3: 4 6 7 -6 -6 -5"},
      {{"QuantizeLinear",
        {kMatrix, "float32 2x2: 1 0.5 0.25 0.0001"},
        {{"block_size", 2}, {"output_dtype", 5}}},
       "int16 2x3: 1 2 6 16 20 32767"},
      {{"com.microsoft.QuantizeLinear", {"float32 2: -1 70000", "float32: 1", "uint16: 300"}},
       "uint16 2: 299 65535"},
      {{"DequantizeLinear",
        {"uint4 3x2: 1 2 3 4 5 6", "float16 2x2: 1 2 3 4", "uint4 2x2: 0 1 2 15"},
        {{"axis", 0}, {"block_size", 2}}},
       "float16 3x2: 1 2 3 6 9 -36"},
      {{"DequantizeLinear",
        {"int32 2: -2147483648 7", "float32 2: 1 2", "int32 2: 1 3"},
        {{"axis", 0}}},
       "float32 2: -2.1475e+09 8"},
      // Each scale is 0x3f3f3f3f, and the codes are 15 3.
      {{"octet.UnpackBlocks",
        {"uint8 768: 63"},
        {{"depth", 2}, {"columns", 1}, {"bits", 4}, {"block", 16}}},
       "float32 2x1: 5.2294 -3.7353"},
      // The codes are 1 2 15, and 8 9 0.
      {{"com.microsoft.MatMulNBits",
        {"float32 1x3: 1 10 100", "uint8 2x1x8: 33 15 0 0 0 0 0 0 152 0 0 0 0 0 0 0",
         "float32 2: 1 -2"},
        {{"K", 3}, {"N", 2}, {"block_size", 16}}},
       "float32 1x2: 633 1580"},
      {{"com.microsoft.MatMulNBits",
        {"float16 17: 1", "uint8 1x2x4: 255", "float16 2: 1 10", "uint8 1: 9",
         "int32 17: 1 1 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0", "float16 1: 0.5"},
        {{"K", 17}, {"N", 1}, {"bits", 2}, {"block_size", 16}}},
       "float16 1: 50.5"},
      {{"com.microsoft.MatMulBnb4",
        {"float32 1x3: 1 10 100", "uint8 3: 53 176 125", "float32 1: 4"},
        {{"K", 3}, {"N", 2}, {"block_size", 16}, {"quant_type", 0}}},
       "float32 1x2: -376 -190"},
      {{"com.microsoft.GatherBlockQuantized",
        {"uint8 2x1: 33 240", "int64 2: -1 0", "float32 2x1: 1 2"}},
       "float32 2x2: -16 14 -7 -6"},
      {{"com.microsoft.GatherBlockQuantized",
        {"int4 2x2: -8 7 1 2", "int32: 1", "float32 1x2: 1 2", "int4 1x2: 1 -1"},
        {{"gather_axis", 1}, {"quantize_axis", 0}}},
       "float32 2: 16 6"},
      {{"DynamicQuantizeLinear", {"float32 3: -10 0 500"}, {}, 3},
       "uint8 3: 0 5 255; float32: 2; uint8: 5"},
      {{"DynamicQuantizeLinear", {"float32 2: 0"}, {}, 3}, "uint8 2: 0 0; float32: 1; uint8: 0"},
  };
}

}  // namespace

const std::vector<Example>& examples() {
  static const std::vector<Example> all = [] {
    std::vector<Example> result;
    for (const auto family :
         {layer_examples, elementwise, movement, reductions, layers, quantization}) {
      for (Example& example : family()) result.push_back(std::move(example));
    }
    return result;
  }();
  return all;
}

}  // namespace octet::test
